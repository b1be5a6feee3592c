package fusefs

import (
	"path"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"ztfs/fs/internal/tree"
)

// A change in .staging/ gives a name in the root another file, and the kernel must be told to look that name
// up again. It needs the root's lock for that. Whoever holds the lock may be waiting for this very request,
// so the request cannot wait for the notification. Until that is through, the displaced inode answers
// ESTALE, on which the kernel looks the name up by itself.

const (
	statusStale = fuse.Status(syscall.ESTALE)
	// notifyPatience is how long a request waits all the same, since the lock is nearly always free.
	notifyPatience = 100 * time.Millisecond
)

// displacement is the state of an inode that the kernel may still know under a name which it has lost.
type displacement struct {
	mu            sync.Mutex
	notifications int
	// sentBack holds the threads that have had ESTALE. If one returns, it has found the inode by a true name.
	sentBack map[uint32]bool
}

func (d *displacement) count(notifications int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.notifications == 0 {
		d.sentBack = map[uint32]bool{}
	}
	d.notifications += notifications
}

func (d *displacement) pending() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.notifications > 0
}

// sendsBack reports whether the request of a thread is to fail with ESTALE.
func (d *displacement) sendsBack(thread uint32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.notifications == 0 || d.sentBack[thread] {
		return false
	}
	d.sentBack[thread] = true
	return true
}

// watchMirror is called before a change at name, and its result afterwards.
func (f *filesystem) watchMirror(name string) (refresh func()) {
	mirror, staged := f.tree.Mirror(name)
	if !staged {
		return func() {}
	}
	before, err := f.tree.Lookup(mirror)
	if err != nil || before.Volatile && !before.Writable() {
		return func() {} // The kernel remembers neither an absent name nor a changed file's mirror.
	}
	return func() {
		after, _ := f.tree.Lookup(mirror)
		if n := f.inodes.find(before.Key); n != nil && after.Key != before.Key {
			f.displace(n, mirror)
		}
	}
}

// displace makes sure that the kernel no longer takes n for the file at name.
func (f *filesystem) displace(n *inode, name string) {
	n.displaced.count(+1)
	f.server.InodeNotify(n.id, -1, 0) // Dropping its attributes takes no lock.
	f.forgetName(name, func() { n.displaced.count(-1) })
}

// forgetName makes the kernel look name up again, and then calls done. It may return before that.
func (f *filesystem) forgetName(name string, done func()) {
	notified := make(chan struct{})
	go func() {
		defer close(notified)
		defer done()
		if parent := f.inodes.find(tree.FolderKey(path.Dir(name))); parent != nil {
			f.server.EntryNotify(parent.id, path.Base(name))
		}
	}()
	select {
	case <-notified:
	case <-time.After(notifyPatience):
	}
}

// Uncache implements [tree.Kernel].
func (f *filesystem) Uncache(key tree.Key, off, size int64) {
	if n := f.inodes.find(key); n != nil {
		f.server.InodeNotify(n.id, off, size)
	}
}

// Touch implements [tree.Kernel]. A kernel that caches writes takes a file's time from us only for a new inode.
// The names still mean the same file, so nobody is sent back.
func (f *filesystem) Touch(key tree.Key, names ...string) {
	if f.inodes.find(key) != nil {
		for _, name := range names {
			f.forgetName(name, func() {})
		}
	}
}
