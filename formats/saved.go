package formats

import (
	"context"
	"errors"
	"strings"

	"ztfs/formats/internal/locate"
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
	// IsTrainerState and IsAdapter go by its name.
	IsTrainerState, IsAdapter bool
}

// ReadSaved reads the containers among files, which it finds as it would in a folder. A file
// that is named like one, but cannot be read as one, has its cause in failures.
func ReadSaved(files []model.File, cache *mmapio.Cache) (saved []Saved, failures map[string]error) {
	store := mmapio.Sources{}
	for _, file := range files {
		store[file.Name] = file.Data
	}
	finder := locate.NewFinder(context.Background(), store, table)
	failures = map[string]error{}
	taken := map[string]bool{}
	for _, c := range finder.Containers(".") {
		if taken[c.Name] {
			continue
		}
		m, err := openIn(finder, "", c, cache)
		if err != nil {
			failures[c.Name] = errors.Unwrap(err) // The caller names the file.
			continue
		}
		if doubt, sure := locate.DoubtsOfShards(c.Name, len(m.Objects)); sure && m.Format.First == nil {
			m.Origin.Incomplete = append(m.Origin.Incomplete, doubt)
		}
		s := Saved{
			Container:      &m.Container,
			IsTrainerState: locate.IsTrainerState(c.Name),
			IsAdapter:      strings.HasPrefix(c.Name, "adapter_model."),
		}
		for _, part := range m.siblings.opened() {
			s.Files, taken[part.name] = append(s.Files, part.name), true
			delete(failures, part.name)
		}
		saved = append(saved, s)
	}
	return saved, failures
}
