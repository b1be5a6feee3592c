package fusefs

import (
	"slices"
	"sync"
)

// The inodes that the kernel is left to keep. Their cached pages go with them.
const (
	keptInViews = 16 << 10
	keptInRoot  = 128 << 10
)

// pruner chooses old inodes for the kernel to forget. There is no end to the views, a model may
// have millions of files, and it would otherwise keep them until the whole machine is short of memory.
type pruner struct {
	mu           sync.Mutex
	older, newer []uint64
}

// add returns the inodes that have become old, if any.
func (p *pruner) add(id uint64, kept int) (old []uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.newer = append(p.newer, id); len(p.newer) >= kept/2 {
		old, p.older, p.newer = p.older, p.newer, nil
	}
	return old
}

// prune spares preloaded files. The kernel skips those in use; before Linux 6.18 it skips all.
func (f *filesystem) prune(ids []uint64) {
	if len(ids) == 0 {
		return
	}
	slices.Reverse(ids) // Files before their folders.
	go f.server.PruneNotify(slices.DeleteFunc(ids, func(id uint64) bool {
		n := f.inodes.get(id)
		return n == nil || n.backing.Load() != nil
	}))
}
