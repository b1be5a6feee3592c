package fusefs

import (
	"path"
	"slices"
	"sync"
	"time"

	"ztfs/fs/internal/tree"
)

// notifyPatience is how long a request waits for its notification. That needs a
// folder's lock, which someone who is waiting for this very request may hold.
// Then the notification goes through just after the reply.
const notifyPatience = 100 * time.Millisecond

// refreshMirror makes the kernel look again at the entry in the root that a change in .staging/ has altered.
func (f *filesystem) refreshMirror(name string) {
	mirror, ok := f.tree.Mirror(name)
	parent := f.inodes.find(tree.FolderKey(path.Dir(mirror)))
	if !ok || parent == nil {
		return
	}
	started, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		close(started)
		f.server.EntryNotify(parent.id, path.Base(mirror))
	}()
	<-started // On a busy machine, the wait for a processor must not use up the patience.
	select {
	case <-done:
	case <-time.After(notifyPatience):
	}
}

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
