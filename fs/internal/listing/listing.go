package listing

import (
	"sync"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Listing is a container as a [Dir]. It does its work when first asked, so that
// mounting costs no more than parsing the index.
type Listing struct {
	Model *model.Model
	// Cache serves the containers that [Listing.Apply] finds among the changes.
	Cache *mmapio.Cache
	// Allowed says whether an array that is converted to its sidecar's type may be clamped.
	Allowed model.Allowed

	files    *Files
	byStem   func() map[string]int // index into Model.Tensors
	names    func() []string
	metadata func() mmapio.Source
}

// New returns the files of c.
func New(c *model.Model) *Listing {
	l := &Listing{Model: c, files: NewFiles(FilesDir, c.Files)}
	l.metadata = sync.OnceValue(func() mmapio.Source { return mmapio.Bytes(encodeMetadata(c.Metadata)) })
	l.byStem = sync.OnceValue(func() map[string]int {
		byStem := make(map[string]int, len(c.Tensors))
		for i, t := range c.Tensors {
			byStem[Stem(t.Name)] = i
		}
		return byStem
	})
	l.names = sync.OnceValue(func() []string {
		names := append(make([]string, 0, 2*len(c.Tensors)+2), MetadataFile)
		names = append(names, l.files.List(".")...)
		for _, t := range c.Tensors {
			names = append(names, FileNames(t)...)
		}
		return names
	})
	return l
}

// FileNames returns the names of the files of t: one for each part, then the sidecar.
func FileNames(t *model.Tensor) []string {
	stem := Stem(t.Name)
	names := make([]string, 0, len(t.Parts)+1)
	for _, part := range t.Parts {
		names = append(names, partStem(stem, t.Plain(), part.Role)+dataSuffix)
	}
	return append(names, stem+sidecarSuffix)
}

// Find implements [Dir].
func (l *Listing) Find(path string) (mmapio.Source, bool) {
	if path == MetadataFile {
		return l.metadata(), true
	}
	if data, exists := l.files.Find(path); exists {
		return data, true
	}
	if _, part := l.partAt(path); part != nil {
		return part.Data, true
	}
	if stem, suffix := splitName(path); suffix == sidecarSuffix {
		if t := l.tensor(stem); t != nil {
			return mmapio.Bytes(encodeSidecar(t)), true
		}
	}
	return nil, false
}

// List implements [Dir].
func (l *Listing) List(dir string) []string {
	if dir == "." {
		return l.names()
	}
	return l.files.List(dir)
}

func (l *Listing) tensor(stem string) *model.Tensor {
	if i, exists := l.byStem()[stem]; exists {
		return l.Model.Tensors[i]
	}
	return nil
}

// partAt returns the part whose data file has the given name, and its tensor.
func (l *Listing) partAt(file string) (*model.Tensor, *model.Part) {
	stem, suffix := splitName(file)
	if suffix != dataSuffix {
		return nil, nil
	}
	if t := l.tensor(stem); t != nil {
		for i, part := range t.Parts {
			if partStem(stem, t.Plain(), part.Role) == file[:len(file)-len(suffix)] {
				return t, &t.Parts[i]
			}
		}
	}
	return nil, nil
}
