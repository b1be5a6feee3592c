package listing

import (
	"maps"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// takeSaved finds the containers that were copied or saved among the changes. If
// there are any, it takes their files, and those saved with them, out of the way
// of the rules for tensors. strays are the files that no tensor could be made from.
func (l *Listing) takeSaved(strays []model.File, edits map[string]*tensorEdit, result *Edit) []formats.Saved {
	candidates := slices.Clone(strays)
	for _, stem := range slices.Sorted(maps.Keys(edits)) {
		candidates = append(candidates, edits[stem].unexplained()...)
	}
	saved, failures := formats.ReadSaved(candidates, l.Cache)
	imports := l.weightsAmong(saved)
	// A trainer's state and an adapter are files of the model, even if nothing else was saved.
	isSave := len(imports) > 0 || slices.ContainsFunc(saved, func(s formats.Saved) bool {
		return s.IsTrainerState || s.IsAdapter
	})
	imported := map[string]bool{}
	for _, s := range imports {
		for _, name := range s.Files {
			imported[name] = true
		}
	}
	for i, file := range candidates {
		stem, suffix := splitName(file.Name)
		switch failure, isStray := failures[file.Name], i < len(strays); {
		case imported[file.Name]:
		case !isStray && (!isSave || failure != nil && suffix == dataSuffix):
			if failure != nil && suffix == sidecarSuffix {
				result.Problemf("%s cannot be imported: %v", file.Name, failure)
				break
			}
			continue // The rules for tensors say what it lacks.
		case failure != nil:
			result.Problemf("%s cannot be imported: %v; to keep it as it is, move it into %s/", file.Name, failure, FilesDir)
		case !isSave:
			result.Problemf("%s is not NAME.bin, NAME.json, NAME.npy or a container in the root; remove it, or move it into %s/", file.Name, FilesDir)
		default:
			result.addFile(file)
		}
		if i >= len(strays) {
			delete(edits, stem)
		}
	}
	for _, s := range imports {
		for _, cause := range s.Container.Origin.Incomplete {
			result.Lossf(model.Incomplete, "the save is incomplete: %s; finish it, or remove %s", cause, s.Files[0])
		}
		for _, file := range s.Container.Files {
			result.addFile(file)
		}
		if len(s.Container.Origin.LeftOut) > 0 {
			result.Addf("%s holds more than tensors, such as %s, so it is also kept whole", s.Files[0], printable.Name(s.Container.Origin.LeftOut[0].Name))
			result.Aside = append(result.Aside, slices.DeleteFunc(slices.Clone(candidates), func(f model.File) bool { return !slices.Contains(s.Files, f.Name) })...)
		}
	}
	return imports
}

// weightsAmong returns the saved containers that belong in the model's weights.
func (l *Listing) weightsAmong(saved []formats.Saved) (weights []formats.Saved) {
	isOld := func(t *model.Tensor) bool { return l.tensor(Stem(t.Name)) != nil }
	// Trainers save their arguments and their scheduler as checkpoints without tensors.
	for _, s := range saved {
		if len(s.Container.Tensors) > 0 && !s.IsTrainerState && !s.IsAdapter {
			weights = append(weights, s)
		}
	}
	for _, s := range saved {
		isFirst := len(weights)+len(l.Model.Tensors) == 0 && len(s.Container.Tensors) > 0
		if s.IsAdapter && (isFirst || slices.ContainsFunc(s.Container.Tensors, isOld)) {
			weights = append(weights, s)
		}
	}
	return weights
}

// isWholeModel reports whether the imports were saved with their config, as save_pretrained does.
func isWholeModel(imports []formats.Saved, changes []Change) bool {
	config := model.ConfigFile
	if imports[0].IsAdapter {
		config = "adapter_config.json"
	}
	return slices.ContainsFunc(changes, func(c Change) bool { return c.Path == config && c.Data != nil })
}

// dropReplaced removes the tensors that a whole saved model does not have, unless the user wrote them.
func dropReplaced(c *model.Model, imports []formats.Saved, edits map[string]*tensorEdit) {
	isSaved := map[string]bool{}
	for _, s := range imports {
		for _, t := range s.Container.Tensors {
			isSaved[t.Name] = true
		}
	}
	c.Tensors = slices.DeleteFunc(c.Tensors, func(t *model.Tensor) bool {
		return !isSaved[t.Name] && edits[Stem(t.Name)] == nil
	})
}

// checkRemovals refuses to guess whether a tensor was removed before or after a container brought it again.
// Removing all of them can only have been to make room.
func (l *Listing) checkRemovals(imports []formats.Saved, edits map[string]*tensorEdit, report *model.Report) {
	isRemoved := func(t *model.Tensor) bool {
		edit := edits[Stem(t.Name)]
		return edit != nil && edit.old != nil && len(edit.data) == 0 && edit.array == nil
	}
	if !slices.ContainsFunc(l.Model.Tensors, func(t *model.Tensor) bool { return !isRemoved(t) }) {
		return
	}
	for _, s := range imports {
		var removed []string
		for _, t := range s.Container.Tensors {
			if isRemoved(t) {
				removed = append(removed, t.Name)
			}
		}
		if len(removed) > 0 {
			report.Problemf("%s has tensors that were removed: %s; to drop them, replace it by a copy made with "+
				"`ztfs convert --exclude`; to have them, move it out, pack, and copy it in again",
				s.Files[0], printable.Some(removed))
		}
	}
}

// unexplained returns the edit's one file if that is new, and no half of a tensor by itself:
// NAME.bin without a description, or NAME.json that is no sidecar and has no data.
func (e *tensorEdit) unexplained() []model.File {
	switch {
	case e.old != nil || e.array != nil:
	case len(e.data) == 1 && e.sidecar == nil && e.origin() == nil:
		name := e.dataFiles()[0]
		return []model.File{{Name: name, Data: e.data[name].Data}}
	case len(e.data) == 0 && e.hasNewSidecar():
		if _, err := parseSidecar(e.sidecar.Data); err != nil {
			return []model.File{{Name: e.sidecar.Path, Data: e.sidecar.Data}}
		}
	}
	return nil
}

// addFile puts a file that came with an import into __files__/.
func (e *Edit) addFile(file model.File) {
	if other := e.Files[file.Name]; other == nil {
		e.Files[file.Name] = file.Data
	} else if same, _ := mmapio.Equal(other, file.Data); !same {
		e.Problemf("%s was saved with a model, and differs from the changed %s/%[1]s; remove one of them", file.Name, FilesDir)
	}
}

// importTensors adds the saved tensors to c, or puts them in the place of their namesakes.
func importTensors(c *model.Model, imports []formats.Saved, edits map[string]*tensorEdit, report *model.Report) {
	places := make(map[string]int, len(c.Tensors))
	for i, t := range c.Tensors {
		places[t.Name] = i
	}
	givenBy := map[string]string{}
	for _, edit := range edits {
		if edit.dataChanged || edit.array != nil {
			givenBy[edit.stem] = "the file that was written for it"
		}
	}
	for _, s := range imports {
		conflicts := map[string][]string{}
		for _, t := range s.Container.Tensors {
			t = detached(t)
			i, exists := places[t.Name]
			switch other := givenBy[Stem(t.Name)]; {
			case !exists:
				places[t.Name], c.Tensors = len(c.Tensors), append(c.Tensors, t)
			case other == "":
				c.Tensors[i] = t
			case !SameValues(c.Tensors[i], t):
				conflicts[other] = append(conflicts[other], t.Name)
				continue
			}
			givenBy[Stem(t.Name)] = s.Files[0]
		}
		for _, other := range slices.Sorted(maps.Keys(conflicts)) {
			report.Problemf("%s gives other values than %s to: %s; remove one of the two", s.Files[0], other, printable.Some(conflicts[other]))
		}
	}
}

// detached returns t without its place in a file that the pack will not keep.
func detached(t *model.Tensor) *model.Tensor {
	copied := *t
	copied.Parts = slices.Clone(t.Parts)
	for i := range copied.Parts {
		copied.Parts[i].Stored = nil
	}
	return &copied
}

// importMetadata adds the saved keys to m. They replace its own, unless the user has edited those.
func importMetadata(m model.Metadata, imports []formats.Saved, edited bool) model.Metadata {
	for _, s := range imports {
		for _, entry := range s.Container.Metadata {
			if _, exists := m.Find(entry.Key); !exists || !edited {
				m = m.With(entry)
			}
		}
	}
	return m
}

// SameValues reports whether two tensors have the same description and bytes. One that cannot be read differs.
func SameValues(a, b *model.Tensor) bool {
	return Describe(a).Equal(Describe(b)) && slices.EqualFunc(a.Parts, b.Parts, func(x, y model.Part) bool {
		if x.Stored != nil && x.Stored == y.Stored {
			return true
		}
		same, _ := mmapio.Equal(x.Data, y.Data)
		return same
	})
}

func isTensorFile(path string) bool {
	_, suffix := splitName(path)
	return !strings.Contains(path, "/") && (suffix == dataSuffix || suffix == sidecarSuffix || suffix == ArraySuffix)
}
