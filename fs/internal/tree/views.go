package tree

import (
	"cmp"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

const exportDir = ".export"

// fileViews show a model as other files than NAME.bin and NAME.json. No step can follow one.
var fileViews = map[string]func(*stage) listing.Dir{
	".npy":    newArrays,
	exportDir: newExports,
}

// FileViews returns the paths of the views that are no steps.
func FileViews() (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(fileViews)) {
		paths = append(paths, name+"/")
	}
	return paths
}

func isView(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return strings.HasPrefix(first, ".") && (fileViews[first] != nil || step.ByView(first) != nil)
}

// stage is the container as seen after some views, and the folders that show it.
type stage struct {
	chain     step.Chain
	files     *listing.Listing
	fileViews map[string]func() listing.Dir
}

func newStage(chain step.Chain, files *listing.Listing) *stage {
	s := &stage{chain: chain, files: files, fileViews: map[string]func() listing.Dir{}}
	for name, build := range fileViews {
		s.fileViews[name] = sync.OnceValue(func() listing.Dir { return build(s) })
	}
	return s
}

func (s *stage) then(next *step.Step, arguments []string) (*stage, error) {
	chain, err := s.chain.Then(next, arguments...)
	if err != nil {
		return nil, err
	}
	return newStage(chain, listing.New(chain.Container)), nil
}

// choices is the folder between a view and its argument.
type choices struct{ *step.Step }

func (choices) Find(string) (mmapio.Source, bool) { return nil, true }

func (c choices) List(string) []string {
	if c.Choices == nil {
		return nil
	}
	return c.Choices()
}

// resolveView applies the views that path starts with, left to right. It returns
// the folder that they lead to, and the rest of the path.
func (t *Tree) resolveView(path string) (dir listing.Dir, rest string, version uint64, err error) {
	stages := t.stages()
	s := stages.root
	for rest = path; isView(rest); {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if view := s.fileViews[name]; view != nil {
			return view(), cmp.Or(rest, "."), stages.version, nil
		}
		next := step.ByView(name)
		var arguments []string
		if next.Argument != "" {
			if rest == "" {
				return choices{next}, ".", stages.version, nil
			}
			arguments = make([]string, 1)
			arguments[0], rest, _ = strings.Cut(rest, "/")
		}
		prefix := strings.TrimSuffix(path[:len(path)-len(rest)], "/")
		if s, err = stages.get(prefix, func() (*stage, error) { return s.then(next, arguments) }); err != nil {
			return nil, "", 0, &AbsentError{prefix, err}
		}
	}
	return s.files, cmp.Or(rest, "."), stages.version, nil
}

func (t *Tree) lookupView(path string) (Node, error) {
	dir, rest, version, err := t.resolveView(path)
	if err != nil {
		return Node{}, err
	}
	data, exists := dir.Find(rest)
	if e, isExports := dir.(*exports); !exists && isExports {
		return Node{}, e.explain(t, path, rest)
	} else if !exists {
		return Node{}, fs.ErrNotExist
	}
	node := Node{tree: t, Key: Key{path: path}, Data: data, Volatile: t.Access != ReadOnly && rest != "."}
	if data != nil {
		node.Key.version = version + 1
	}
	return node, nil
}
