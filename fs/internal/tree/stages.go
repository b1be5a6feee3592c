package tree

import (
	"slices"
	"sync"

	"ztfs/fs/internal/listing"
)

// keptStages bounds the memory of views, each of which is as large as the index.
const keptStages = 16

// viewCache holds the stages of the present version of the files.
type viewCache struct {
	mu      sync.Mutex
	current *stages
}

// stages is the views of one version of the files.
type stages struct {
	version uint64
	root    *stage

	mu     sync.Mutex
	recent []cachedStage // the most recently used comes last
}

type cachedStage struct {
	path string
	get  func() (*stage, error)
}

func (t *Tree) stages() *stages {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	if t.views.current == nil || t.views.current.version != t.Area.Version() {
		changes, version := t.Area.Changes()
		root := newStage(t.Steps, t.Base)
		if c, _ := t.Base.Apply(changes); c != t.Base.Container { // The pack reports the problems.
			root = newStage(t.Steps.Restart(c), listing.New(c))
		}
		t.views.current = &stages{version: version, root: root}
	}
	return t.views.current
}

// get returns the stage at path. Concurrent callers share one call of build.
func (s *stages) get(path string, build func() (*stage, error)) (*stage, error) {
	s.mu.Lock()
	var found cachedStage
	if i := slices.IndexFunc(s.recent, func(c cachedStage) bool { return c.path == path }); i >= 0 {
		found = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	} else {
		found = cachedStage{path, sync.OnceValues(build)}
		s.recent = slices.Delete(s.recent, 0, max(len(s.recent)+1-keptStages, 0))
	}
	s.recent = append(s.recent, found)
	s.mu.Unlock()
	return found.get()
}
