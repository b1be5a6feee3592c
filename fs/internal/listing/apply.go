package listing

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Change is a file that differs from the one that a [Listing] has at its path.
type Change struct {
	Path string
	// Data is nil if the file was removed.
	Data mmapio.Source
	// Origin is the listing's file that this one began as, if any.
	Origin string
	// Intact says that the file still has exactly the bytes of Origin.
	Intact bool
}

// Edit is what [Listing.Apply] learns besides the container.
type Edit struct {
	model.Report
	// Files are the changes to __files__/. A removed file is nil.
	Files map[string]mmapio.Source
	// Aside are files that were written but are no part of the model, such as scratch.
	Aside []model.File
}

// Apply judges changes to the listing's files and returns the container that they
// describe. If there are problems it is fit only for views: a tensor that makes no
// sense keeps its old description, and cannot be read if its data was edited.
func (l *Listing) Apply(changes []Change) (*model.Model, *Edit) {
	result := &Edit{Files: map[string]mmapio.Source{}}
	if len(changes) == 0 {
		return l.Model, result
	}
	c := *l.Model
	edits := map[string]*tensorEdit{}
	var strays []model.File
	metadataEdited := false
	for _, change := range changes {
		stem, _ := splitName(change.Path)
		inFiles, isFile := strings.CutPrefix(change.Path, FilesDir+"/")
		switch {
		case isFile:
			result.Files[inFiles] = change.Data
		case change.Path == MetadataFile:
			c.Metadata, metadataEdited = l.applyMetadata(change.Data, &result.Report), true
		case change.Data == nil && (l.tensor(stem) == nil || !isTensorFile(change.Path)):
		case Ignored(change.Path):
			result.Aside = append(result.Aside, model.File{Name: change.Path, Data: change.Data})
		case !isTensorFile(change.Path):
			strays = append(strays, model.File{Name: change.Path, Data: change.Data})
		default:
			if edits[stem] == nil {
				edits[stem] = newTensorEdit(l, stem)
			}
			edits[stem].record(change)
		}
	}
	imports := l.takeSaved(strays, edits, result)
	c.Files = applyFiles(c.Files, maps.Clone(result.Files))
	c.Tensors = l.applyTensors(edits, result)
	if len(imports) > 0 {
		l.checkRemovals(imports, edits, &result.Report)
		if isWholeModel(imports, changes) {
			dropReplaced(&c, imports, edits)
		}
		importTensors(&c, imports, edits, &result.Report)
		c.Metadata = importMetadata(c.Metadata, imports, metadataEdited)
	}
	return &c, result
}

func (l *Listing) applyMetadata(data mmapio.Source, report *model.Report) model.Metadata {
	if data == nil {
		return nil
	}
	m, err := parseMetadata(data)
	if err != nil {
		report.Problemf("%s: %v", MetadataFile, err)
		return l.Model.Metadata
	}
	return m
}

func applyFiles(old []model.File, changed map[string]mmapio.Source) []model.File {
	var files []model.File
	for _, file := range old {
		if data, isChanged := changed[file.Name]; isChanged {
			file.Data = data
			delete(changed, file.Name)
		}
		files = append(files, file)
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		files = append(files, model.File{Name: name, Data: changed[name]})
	}
	return slices.DeleteFunc(files, func(f model.File) bool { return f.Data == nil })
}

// applyTensors keeps existing and renamed tensors in their places. New ones follow in natural order.
func (l *Listing) applyTensors(edits map[string]*tensorEdit, result *Edit) []*model.Tensor {
	type newcomer struct {
		*model.Tensor
		place int
	}
	var newcomers []newcomer
	tensors := slices.Clone(l.Model.Tensors)
	for _, stem := range slices.SortedFunc(maps.Keys(edits), CompareNatural) {
		edit := edits[stem]
		t, err := edit.tensor(result)
		if err != nil {
			result.Problemf("%v", err)
			t = edit.fallback(err)
		}
		if i, exists := l.byStem()[stem]; exists {
			tensors[i] = t
		} else if origin := edit.origin(); t != nil && origin != nil {
			newcomers = append(newcomers, newcomer{t, l.byStem()[Stem(origin.Name)]})
		} else if t != nil {
			newcomers = append(newcomers, newcomer{t, math.MaxInt})
		}
	}
	slices.SortStableFunc(newcomers, func(a, b newcomer) int { return cmp.Or(cmp.Compare(a.place, b.place), CompareNatural(a.Name, b.Name)) })
	for _, t := range newcomers {
		if t.place < len(l.Model.Tensors) && tensors[t.place] == nil {
			tensors[t.place] = t.Tensor
		} else {
			tensors = append(tensors, t.Tensor)
		}
	}
	return slices.DeleteFunc(tensors, func(t *model.Tensor) bool { return t == nil })
}
