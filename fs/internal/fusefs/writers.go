package fusefs

import (
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// releasePatience is how long after a close the kernel gets to say that it was the file's last.
// A write call within that time is noticed at once.
const releasePatience = 100 * time.Millisecond

// writers follows the handles that are open for writing. The kernel may hold writes to them
// that we have not seen, so their files are in doubt if this process dies or is cut off.
type writers struct {
	// synchronous says that every write is acknowledged by itself.
	synchronous bool

	mu      sync.Mutex
	handles map[uint64]*writer
}

type writer struct {
	inode *inode
	// likelyMapped says that it is open for reading too, and that no write to it has arrived.
	likelyMapped bool
	// closed says that a descriptor of the handle was closed. The kernel waits for
	// that FLUSH, whereas it sends RELEASE in the background, and drops it at an unmount.
	closed  bool
	doubted bool
	// failure is that of a cached write to the file, until the handle has been told.
	failure fuse.Status
}

func (w *writers) add(handle uint64, n *inode, mappable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.handles[handle] = &writer{inode: n, likelyMapped: mappable}
	w.setDoubt(w.handles[handle], true)
}

// doubt says whether the kernel may hold writes to a handle.
func (w *writers) doubt(handle uint64, doubted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.setDoubt(w.handles[handle], doubted)
}

func (w *writers) setDoubt(h *writer, doubted bool) {
	if h != nil && h.doubted != doubted && !w.synchronous {
		h.doubted = doubted
		h.inode.Doubt(doubted)
	}
}

func (w *writers) wrote(handle uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h := w.handles[handle]; h != nil {
		h.likelyMapped = false
		w.setDoubt(h, true)
	}
}

// close takes a handle to be done with, until it proves to have another descriptor or a mapping. Nothing tells
// us of a write to a mapping, so a handle that is closed before any write, as numpy.memmap does it, stays in doubt.
func (w *writers) close(handle uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	h := w.handles[handle]
	if h == nil {
		return
	}
	h.closed = true
	if !h.likelyMapped {
		w.setDoubt(h, false)
		time.AfterFunc(releasePatience, func() { w.doubt(handle, true) })
	}
}

// trusted reports whether n has a handle that is taken to be done with.
func (w *writers) trusted(n *inode) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, h := range w.handles {
		if h.inode == n && h.closed && !h.doubted {
			return true
		}
	}
	return false
}

func (w *writers) release(handle uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.setDoubt(w.handles[handle], false)
	delete(w.handles, handle)
}

// fail notes that a cached write to n has failed.
func (w *writers) fail(n *inode, failure fuse.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, h := range w.handles {
		if h.inode == n {
			h.failure = failure
		}
	}
}

// takeFailure returns each failure once, since the disk may have room for the next write.
func (w *writers) takeFailure(handle uint64) (failure fuse.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h := w.handles[handle]; h != nil {
		failure, h.failure = h.failure, fuse.OK
	}
	return failure
}

// unreleased returns the files that may still be open for writing, and whether one surely is.
func (w *writers) unreleased() (names []string, surely bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, h := range w.handles {
		names, surely = append(names, h.inode.name), surely || !h.closed
	}
	slices.Sort(names)
	return slices.Compact(names), surely
}

// end is for when serving has ended. If the mount was cut off, the files that were open stay in doubt.
func (w *writers) end(cutOff bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, h := range w.handles {
		w.setDoubt(h, cutOff)
	}
	clear(w.handles)
}
