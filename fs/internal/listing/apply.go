package listing

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/internal/printable"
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

// Apply judges changes to the listing's files and returns the container that they
// describe. If there are problems it is fit only for views: a tensor that makes no
// sense keeps its old description, and cannot be read if its data was edited.
func (l *Listing) Apply(changes []Change) (*model.Container, model.Findings) {
	var findings model.Findings
	if len(changes) == 0 {
		return l.Container, findings
	}
	c := *l.Container
	edits := map[string]*tensorEdit{}
	files := map[string]mmapio.Source{}
	var scratch []string
	for _, change := range changes {
		stem, suffix := splitName(change.Path)
		inFiles, isFile := strings.CutPrefix(change.Path, FilesDir+"/")
		switch {
		case isFile:
			files[inFiles] = change.Data
		case change.Path == MetadataFile:
			c.Metadata = l.applyMetadata(change.Data, &findings)
		case change.Data == nil && l.tensor(stem) == nil:
		case isScratch(change.Path):
			scratch = append(scratch, change.Path)
		case strings.Contains(change.Path, "/") || suffix != dataSuffix && suffix != sidecarSuffix && suffix != ArraySuffix:
			findings.Problemf("%s is not NAME.bin, NAME.json or NAME.npy; remove it, or move it into %s/", change.Path, FilesDir)
		default:
			if edits[stem] == nil {
				edits[stem] = newTensorEdit(l, stem)
			}
			edits[stem].record(change)
		}
	}
	if len(scratch) > 0 {
		findings.Warnf("scratch files are left out: %s", printable.Some(scratch))
	}
	c.Files = applyFiles(c.Files, files)
	c.Tensors = l.applyTensors(edits, &findings)
	return &c, findings
}

func (l *Listing) applyMetadata(data mmapio.Source, findings *model.Findings) model.Metadata {
	if data == nil {
		return nil
	}
	m, err := parseMetadata(data)
	if err != nil {
		findings.Problemf("%s: %v", MetadataFile, err)
		return l.Container.Metadata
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
func (l *Listing) applyTensors(edits map[string]*tensorEdit, findings *model.Findings) []*model.Tensor {
	type newcomer struct {
		*model.Tensor
		place int
	}
	var newcomers []newcomer
	tensors := slices.Clone(l.Container.Tensors)
	for _, stem := range slices.SortedFunc(maps.Keys(edits), compareNatural) {
		edit := edits[stem]
		t, err := edit.tensor(findings)
		if err != nil {
			findings.Problemf("%v", err)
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
	slices.SortStableFunc(newcomers, func(a, b newcomer) int { return cmp.Or(cmp.Compare(a.place, b.place), compareNatural(a.Name, b.Name)) })
	for _, t := range newcomers {
		if t.place < len(l.Container.Tensors) && tensors[t.place] == nil {
			tensors[t.place] = t.Tensor
		} else {
			tensors = append(tensors, t.Tensor)
		}
	}
	return slices.DeleteFunc(tensors, func(t *model.Tensor) bool { return t == nil })
}
