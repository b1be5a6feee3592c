package tree

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

// exports is the .export/ folder: the model in each format that can be laid out
// without writing it, and the files that come with it.
type exports struct {
	container *model.Model
	models    map[string]*export
	// beside needs the config, which may be far away.
	beside func() (besideModels, error)
}

type export struct {
	format *model.Format
	lay    func() (mmapio.Source, error)
}

// besideModels is the folder's other files, and the models under the names that their loaders look for too.
type besideModels struct {
	files  *listing.Files
	models map[string]*export
}

func newExports(s *stage) listing.Dir {
	e := &exports{container: s.chain.Model, models: map[string]*export{}}
	for _, format := range formats.All() {
		if format.Exported {
			lay := mmapio.Once(func() (mmapio.Source, error) { return s.layOut(format) })
			e.models["model"+format.Extensions[0]] = &export{format, lay}
		}
	}
	e.beside = mmapio.Once(e.findBeside)
	return e
}

// findBeside gives a usable result even with an error, in which the config cannot be read.
func (e *exports) findBeside() (besideModels, error) {
	c := e.container
	files, err := formats.FolderFiles(c)
	if c.Origin.Exports != nil {
		files = slices.Concat(c.Origin.Exports(&c.Container), files)
	}
	beside := besideModels{files: listing.NewFiles(".", files), models: maps.Clone(e.models)}
	for _, x := range e.models {
		beside.models[formats.WeightsName(c, x.format)] = x
	}
	return beside, err
}

func (s *stage) layOut(format *model.Format) (mmapio.Source, error) {
	c, err := s.chain.For(format)
	if err != nil {
		return nil, err
	}
	if s.source != nil && isFileOf(s.source, c, format) {
		return s.source.Objects[0], nil
	}
	return newRebuilt(func() (mmapio.Source, error) { return layOut(c, format) })
}

func layOut(c *model.Model, format *model.Format) (mmapio.Source, error) {
	var report model.Report
	if format.Check(&c.Container, model.Options{}, &report); len(report.Problems) > 0 {
		return nil, errors.New(report.Problems[0])
	}
	outputs, err := format.Layout(&c.Container, "", model.Options{})
	if err != nil {
		return nil, err
	}
	return outputs[0].Data, nil
}

// isFileOf reports whether source is one file that holds c in the current form of format. That file
// is then the export, however its writer spelled the header, so that the kernel can serve it by itself.
func isFileOf(source *formats.Opened, c *model.Model, format *model.Format) bool {
	encoded := func(t *model.Tensor) bool { return t.Parts[0].Stored == nil || t.Parts[0].Stored.Encoding != model.Raw }
	return source.Format == format && len(source.Objects) == 1 && source.Origin.Rewrite == "" &&
		slices.Equal(c.Tensors, source.Tensors) && c.Metadata.Equal(source.Metadata) && !slices.ContainsFunc(c.Tensors, encoded)
}

// Find implements [listing.Dir].
func (e *exports) Find(path string) (mmapio.Source, bool) {
	beside, _ := e.beside()
	if x := beside.models[path]; x != nil {
		if data, err := x.lay(); err == nil {
			return data, true
		}
	}
	return beside.files.Find(path)
}

// List implements [listing.Dir].
func (e *exports) List(dir string) []string {
	beside, _ := e.beside()
	names := slices.Clone(beside.files.List(dir))
	for _, name := range slices.Sorted(maps.Keys(beside.models)) {
		if dir == "." && !slices.Contains(names, name) {
			if _, exists := e.Find(name); exists {
				names = append(names, name)
			}
		}
	}
	return names
}

// explain says why the folder lacks name, and which view would have it.
func (e *exports) explain(t *Tree, fullPath, name string) error {
	beside, _ := e.beside()
	x := beside.models[name]
	if x == nil {
		return fs.ErrNotExist
	}
	_, cause := x.lay()
	if !mmapio.Lasting(cause) {
		return cmp.Or(cause, mmapio.ErrTemporary) // It has passed since the file was looked for.
	}
	for _, views := range []string{".dense", ".as/float32", ".dense/.as/float32"} {
		other := path.Join(fullPath, "../..", views, exportDir, name)
		if dir, _, err := t.resolveView(other); err == nil {
			if _, exists := dir.Find(name); exists {
				return &AbsentError{fullPath, fmt.Errorf("%w (%s would do)", cause, other)}
			}
		}
	}
	return &AbsentError{fullPath, cause}
}
