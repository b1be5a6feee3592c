package formats

import (
	"io/fs"
	"slices"
	"strings"
	"sync"

	"ztfs/formats/internal/numpy"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ReadArray reads a .npy file as the tensor with the given name.
func ReadArray(name string, src mmapio.Source) (*model.Tensor, error) {
	return numpy.ReadArray(name, src)
}

// Saved is a container among the files that a program has saved.
type Saved struct {
	// Files are the names of the files that make it up, its own first.
	Files     []string
	Container *model.Container
}

// ReadSaved reads the containers among files, which it finds by their names. A file
// that is named like one, but cannot be read as one, has its cause in failures.
func ReadSaved(files []model.File, cache *mmapio.Cache) (saved []Saved, failures map[string]error) {
	folder := &savedFolder{files: map[string]mmapio.Source{}}
	var indexes, others []string
	for _, file := range files {
		folder.files[file.Name] = file.Data
		switch {
		case strings.Contains(file.Name, "/"):
		case strings.HasSuffix(file.Name, ".index.json"):
			indexes = append(indexes, file.Name)
		case ownerOfExtension(file.Name) != nil:
			others = append(others, file.Name)
		}
	}
	slices.Sort(others) // The first part of a split file reads the rest.
	failures = map[string]error{}
	taken := map[string]bool{}
	for _, name := range slices.Concat(indexes, others) {
		if taken[name] {
			continue
		}
		c, err := folder.read(name, cache)
		if err != nil {
			failures[name] = err
			continue
		}
		for _, part := range folder.opened {
			taken[part] = true
			delete(failures, part)
		}
		saved = append(saved, Saved{folder.opened, c})
	}
	return saved, failures
}

// savedFolder is a [model.Folder] that notes which files a format opens.
type savedFolder struct {
	files  map[string]mmapio.Source
	mu     sync.Mutex
	opened []string
}

func (f *savedFolder) read(name string, cache *mmapio.Cache) (*model.Container, error) {
	f.opened = []string{name}
	format, err := detect(f.files[name])
	if err != nil {
		return nil, err
	}
	c, err := format.Read(model.Input{Name: name, Source: f.files[name], Folder: f, Cache: cache})
	if err != nil {
		return nil, err
	}
	return c, c.Validate()
}

func (f *savedFolder) Open(name string) (mmapio.Source, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.files[name] == nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	f.opened = append(f.opened, name)
	return f.files[name], nil
}

func (*savedFolder) Expect([]string) {}
