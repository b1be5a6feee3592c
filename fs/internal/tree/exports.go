package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

// exports is the .export/ folder: the model in each format that can be laid out
// without writing it, and the files that come with it.
type exports struct {
	files  *listing.Files
	models map[string]*export
	cache  *mmapio.Cache
}

type export struct {
	format    *model.Format
	container func() *model.Container
	lay       func() (mmapio.Source, error)
}

func newExports(s *stage, cache *mmapio.Cache) *exports {
	c := s.files.Container
	files := c.Files
	if c.Exports != nil {
		files = slices.Concat(c.Exports(c), files)
	}
	e := &exports{files: listing.NewFiles(".", files), models: map[string]*export{}, cache: cache}
	for _, format := range formats.All() {
		if format.Lay == nil {
			continue
		}
		x := &export{format: format, container: func() *model.Container { return c }}
		if format.Name == "gguf" {
			x.container = s.forGGUF
		}
		x.lay = sync.OnceValues(func() (mmapio.Source, error) {
			if err := x.check(x.container()); err != nil {
				return nil, err
			}
			return format.Lay(x.container())
		})
		e.models["model"+format.Extensions[0]] = x
	}
	return e
}

func (x *export) check(c *model.Container) error {
	var findings model.Findings
	if x.format.Check(c, model.Options{}, &findings); len(findings.Problems) > 0 {
		return errors.New(findings.Problems[0])
	}
	return nil
}

// Find implements [listing.Dir].
func (e *exports) Find(path string) (mmapio.Source, bool) {
	if x := e.models[path]; x != nil {
		if data, err := x.lay(); err == nil {
			return data, true
		}
	}
	return e.files.Find(path)
}

// List implements [listing.Dir].
func (e *exports) List(dir string) []string {
	names := slices.Clone(e.files.List(dir))
	for _, name := range slices.Sorted(maps.Keys(e.models)) {
		if dir == "." && !slices.Contains(names, name) {
			if _, exists := e.Find(name); exists {
				names = append(names, name)
			}
		}
	}
	return names
}

// explain says why the folder lacks name, and which view would have it.
func (e *exports) explain(fullPath, name string) error {
	x := e.models[name]
	if x == nil {
		return fs.ErrNotExist
	}
	_, cause := x.lay()
	widen := func(c *model.Container) *model.Container { return step.As(c, convert.Float32, step.AsOptions{}) }
	dense := step.Dense(x.container(), e.cache)
	for _, remedy := range []struct {
		views string
		c     *model.Container
	}{
		{denseDir, dense},
		{asDir + "/float32", widen(x.container())},
		{denseDir + "/" + asDir + "/float32", widen(dense)},
	} {
		if x.check(remedy.c) == nil {
			other := path.Join(fullPath, "../..", remedy.views, exportDir, name)
			return &AbsentError{fullPath, fmt.Errorf("%w (%s would do)", cause, other)}
		}
	}
	return &AbsentError{fullPath, cause}
}
