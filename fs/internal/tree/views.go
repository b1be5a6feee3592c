package tree

import (
	"cmp"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

const (
	arraysDir   = ".npy"
	picturesDir = ".png"
	exportDir   = ".export"
)

// fileViews show a model as other files than NAME.bin and NAME.json. No step can follow one.
var fileViews = map[string]func(*stage) listing.Dir{
	arraysDir:   newArrays,
	picturesDir: newPictures,
	exportDir:   newExports,
}

// FileViews returns the paths of the views that are no steps.
func FileViews() (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(fileViews)) {
		paths = append(paths, name+"/")
	}
	return paths
}

// InView reports whether path is computed from the root's files.
func InView(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return strings.HasPrefix(first, ".") && (fileViews[first] != nil || step.ByView(first) != nil)
}

// viewPath is a path in a view, taken apart.
type viewPath struct {
	steps    []viewStep
	fileView string
	// choosing is set if the path ends between a view and its argument.
	choosing *step.Step
	// folder is the part of the path that names views, and name is the rest.
	folder, name string
}

type viewStep struct {
	*step.Step
	arguments []string
	folder    string // that shows the result
}

func parseView(path string) (p viewPath) {
	rest := path
	for InView(rest) && p.fileView == "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := viewStep{Step: step.ByView(name)}
		switch {
		case next.Step == nil:
			p.fileView = name
		case next.Argument != "" && rest == "":
			p.choosing = next.Step
		case next.Argument != "":
			next.arguments = make([]string, 1)
			next.arguments[0], rest, _ = strings.Cut(rest, "/")
		}
		p.folder = strings.TrimSuffix(path[:len(path)-len(rest)], "/")
		if next.folder = p.folder; next.Step != nil && p.choosing == nil {
			p.steps = append(p.steps, next)
		}
	}
	p.name = cmp.Or(rest, ".")
	return p
}

// stage is the container as seen after some views, and the folders that show it.
type stage struct {
	source    *formats.Opened
	chain     step.Chain
	files     *listing.Listing
	fileViews map[string]func() listing.Dir
	metadata  func() (mmapio.Source, error)
	hasScales func() bool
}

func newStage(source *formats.Opened, chain step.Chain, files *listing.Listing) *stage {
	s := &stage{source: source, chain: chain, files: files, fileViews: map[string]func() listing.Dir{}}
	s.metadata = mmapio.Once(func() (mmapio.Source, error) {
		only := model.New(model.Container{Metadata: chain.Model.Metadata})
		return newRebuilt(func() (mmapio.Source, error) {
			data, _ := listing.New(only).Find(listing.MetadataFile)
			return data, nil
		})
	})
	s.hasScales = sync.OnceValue(func() bool { return step.DetectQuantization(chain.Model).Method != "" })
	for name, build := range fileViews {
		s.fileViews[name] = sync.OnceValue(func() listing.Dir { return build(s) })
	}
	return s
}

func (s *stage) then(next viewStep) (*stage, error) {
	chain, err := s.chain.Then(next.Step, next.arguments...)
	if err != nil {
		return nil, absent(next.folder, err)
	}
	return newStage(s.source, chain, listing.New(chain.Model)), nil
}

// narrow returns the stage with no tensor but the one that file is named after.
func (s *stage) narrow(file string) *stage {
	var tensors []*model.Tensor
	if t := s.files.Owner(file); t != nil {
		tensors = append(tensors, t)
	}
	c := s.chain.Model.WithTensors(tensors)
	return newStage(s.source, s.chain.Restart(c), listing.New(c))
}

// folder returns the files that the last view of p shows of the stage.
func (s *stage) folder(p viewPath) listing.Dir {
	switch {
	case p.choosing != nil:
		return choices{p.choosing, s.chain.Model}
	case p.fileView != "":
		return s.fileViews[p.fileView]()
	}
	return s
}

// List implements [listing.Dir].
func (s *stage) List(dir string) []string { return s.files.List(dir) }

// Find implements [listing.Dir].
func (s *stage) Find(path string) (mmapio.Source, bool) {
	if path == listing.MetadataFile {
		data, _ := s.metadata()
		return data, true
	}
	return s.files.Find(path)
}

// choices is the folder between a view and its argument.
type choices struct {
	step  *step.Step
	model *model.Model
}

func (choices) Find(string) (mmapio.Source, bool) { return nil, true }

func (c choices) List(string) []string { return c.step.ChoicesFor(c.model) }

// resolveView returns the whole folder that the views in path lead to, and the rest of the path.
func (t *Tree) resolveView(path string) (dir listing.Dir, rest string, err error) {
	p := parseView(path)
	s, err := t.snapshotFor(p, wholeFolder).whole(p.steps)
	if err != nil {
		return nil, "", err
	}
	return s.folder(p), p.name, nil
}

func (t *Tree) lookupView(path string) (Node, error) {
	p := parseView(path)
	snapshot := t.snapshotFor(p, oneEntry)
	if file := t.halfCopied(p); file != nil {
		return t.viewNode(path, file), nil
	}
	s, err := snapshot.enoughFor(p)
	if err != nil {
		return Node{}, err
	}
	dir := s.folder(p)
	data, exists := dir.Find(p.name)
	switch e, isExports := dir.(*exports); {
	case !exists && isExports:
		return Node{}, e.explain(t, path, p.name)
	case !exists:
		return Node{}, fs.ErrNotExist
	case data == nil:
		return Node{tree: t, Key: Key{path: path}, Volatile: t.Access != ReadOnly && p.name != "."}, nil
	}
	file := &viewFile{edition: snapshot.edition, folder: p.folder, name: p.name, data: data}
	file.exported = p.fileView == exportDir
	tensor := s.files.Owner(p.name)
	if p.fileView == "" && t.Access != ReadOnly && redescribes(snapshot.root.files.Owner(p.name), tensor) {
		file.redescribed = tensor
	}
	node := t.viewNode(path, file)
	if e := t.editableAt(p, snapshot, s, data); e != nil {
		node.Data, node.editable, node.writable = e, e, true
	}
	return node, nil
}

func (t *Tree) viewNode(path string, file *viewFile) Node {
	key := Key{path: path, version: file.serial}
	return Node{tree: t, Key: key, Data: file.data, Volatile: t.Access != ReadOnly, view: file, version: file.version}
}
