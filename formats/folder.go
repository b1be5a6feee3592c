package formats

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"ztfs/formats/internal/locate"
	"ztfs/mmapio"
)

// folder opens the siblings of a model's entry file, each once. Their names come
// from inside that file, so it lets none of them lead elsewhere.
type folder struct {
	finder  *locate.Finder
	dir     string
	confine func(name string) error
	// onlyShards says that a sibling must parse as a shard, so a link to it can expose nothing else.
	onlyShards bool

	mu       sync.Mutex
	byName   map[string]*sibling
	siblings []*sibling // in the order in which they were first named
	releases []func() error
}

type sibling struct {
	name   string
	once   sync.Once
	object mmapio.Object
	err    error
}

func newFolder(f *locate.Finder, entry string) *folder {
	dir := path.Dir(entry)
	return &folder{finder: f, dir: dir, confine: mmapio.Confine(f.Store, dir, entry), byName: map[string]*sibling{}}
}

// Expect implements [model.Folder].
func (f *folder) Expect(names []string) {
	for _, name := range names {
		f.sibling(name)
	}
}

func (f *folder) sibling(name string) *sibling {
	f.mu.Lock()
	defer f.mu.Unlock()
	name = path.Clean(name)
	if f.byName[name] == nil {
		f.byName[name] = &sibling{name: name}
		f.siblings = append(f.siblings, f.byName[name])
	}
	return f.byName[name]
}

// Open implements [model.Folder].
func (f *folder) Open(name string) (mmapio.Source, error) {
	if clean := path.Clean(name); path.IsAbs(clean) || strings.HasPrefix(clean+"/", "../") {
		return nil, fmt.Errorf("the path %q leads outside the model's folder, and ztfs does not follow it; "+
			"export the model again", name)
	}
	if !f.onlyShards {
		if err := f.confine(path.Join(f.dir, name)); err != nil {
			return nil, err
		}
	}
	return f.open(name)
}

// open follows any link.
func (f *folder) open(name string) (mmapio.Object, error) {
	s := f.sibling(name)
	s.once.Do(func() { s.object, s.err = f.finder.Open(path.Join(f.dir, name)) })
	return s.object, s.err
}

// join opens the pieces of a file as one.
func (f *folder) join(names []string) (_ mmapio.Source, err error) {
	pieces := make([]mmapio.Source, len(names))
	for i, name := range names {
		// Any bytes will do for a later piece, so a link to one could expose a private file.
		if pieces[i], err = f.Open(path.Base(name)); err != nil {
			return nil, err
		}
	}
	return mmapio.Join(pieces...), nil
}

// opened must not be called while the container is being read.
func (f *folder) opened() []*sibling {
	return slices.DeleteFunc(slices.Clone(f.siblings), func(s *sibling) bool { return s.object == nil })
}

func (f *folder) close() (err error) {
	for _, s := range f.opened() {
		err = errors.Join(err, s.object.Close())
	}
	for _, release := range f.releases {
		err = errors.Join(err, release())
	}
	f.siblings, f.releases = nil, nil
	return err
}
