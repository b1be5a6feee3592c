package tree

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

// Each stage is as large as the index. A snapshot keeps minStages of them, and
// more while they come to no more than keptTensors.
const (
	minStages, maxStages = 16, 256
	keptTensors          = 400_000
)

// edition is what the files of one snapshot share.
type edition struct {
	// serial counts the snapshots, and version is the area's.
	serial, version uint64
	modTime         time.Time
}

// snapshot is the views of one version of the files.
type snapshot struct {
	edition
	root *stage
	// scaled reports whether a tensor of the root holds the codes or the scales of a weight.
	scaled func(*model.Tensor) bool

	mu     sync.Mutex
	recent []cachedStage // the most recently used comes last
}

type cachedStage struct {
	folder string
	get    func() (*stage, error)
}

// newSnapshot reports whether it could read all that it had to.
func (t *Tree) newSnapshot() (_ *snapshot, sound bool) {
	failures := t.Area.FailedReads()
	changes, version := t.Area.Changes()
	root := newStage(t.Source, t.Steps, t.Base)
	if c, _ := t.Base.Apply(changes); c != t.Base.Model { // The pack reports the problems.
		root = newStage(t.Source, t.Steps.Restart(c), listing.New(c))
	}
	return newSnapshotOf(t.nextEdition(version), root), t.Area.FailedReads() == failures
}

func newSnapshotOf(e edition, root *stage) *snapshot {
	names := sync.OnceValue(func() map[string]bool {
		q := step.DetectQuantization(root.chain.Model)
		for codes := range q.Codes {
			q.Weights[codes.Name] = true
		}
		for helper := range q.Helpers {
			q.Weights[helper.Name] = true
		}
		return q.Weights
	})
	return &snapshot{edition: e, root: root, scaled: func(t *model.Tensor) bool { return names()[t.Name] }}
}

// nextEdition is called with the lock of the views held.
func (t *Tree) nextEdition(version uint64) edition {
	next := edition{serial: t.views.latest.serial + 1, version: version, modTime: t.ModTime}
	if version > 0 {
		// rsync compares whole seconds, and skips a file that has the time that it had.
		previous := later(t.views.latest.modTime, t.ModTime)
		next.modTime = later(time.Now(), previous.Truncate(time.Second).Add(time.Second))
	}
	t.views.latest = next
	return next
}

func later(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

// whole returns the stage after the steps.
func (s *snapshot) whole(steps []viewStep) (*stage, error) {
	if len(steps) == 0 {
		return s.root, nil
	}
	last := steps[len(steps)-1]
	return s.cached(last.folder, func() (*stage, error) {
		before, err := s.whole(steps[:len(steps)-1])
		if err != nil {
			return nil, err
		}
		return before.then(last)
	})
}

// enoughFor returns a stage that has the file at p. There is no end to ranks and
// slices, so where they come last they are taken of the file's own tensor alone.
func (s *snapshot) enoughFor(p viewPath) (*stage, error) {
	shared := len(p.steps)
	for shared > 0 && p.steps[shared-1].TensorWise != nil && (p.fileView == "" || p.fileView == arraysDir) {
		shared--
	}
	stage, err := s.whole(p.steps[:shared])
	if err != nil || shared == len(p.steps) {
		return stage, err
	}
	if p.fileView == arraysDir && stage.hasScales() { // A weight then needs its helpers.
		return s.whole(p.steps)
	}
	stage = stage.narrow(p.name)
	for _, next := range p.steps[shared:] {
		if !next.TensorWise(stage.chain.Model.Metadata) {
			return s.whole(p.steps)
		}
		if stage, err = stage.then(next); err != nil {
			return nil, err
		}
	}
	return stage, nil
}

// cached returns the stage that folder shows. Concurrent callers share one call of build.
func (s *snapshot) cached(folder string, build func() (*stage, error)) (*stage, error) {
	s.mu.Lock()
	var found cachedStage
	if i := slices.IndexFunc(s.recent, func(c cachedStage) bool { return c.folder == folder }); i >= 0 {
		found = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	} else {
		found = cachedStage{folder, mmapio.Once(build)}
		limit := min(max(keptTensors/(len(s.root.chain.Model.Tensors)+1), minStages), maxStages)
		if len(s.recent) >= limit {
			// Evict at random: LRU thrashes on a cyclic scan.
			i := rand.IntN(limit - minStages/2)
			s.recent = slices.Delete(s.recent, i, i+1)
		}
	}
	s.recent = append(s.recent, found)
	s.mu.Unlock()
	return found.get()
}
