package fusefs

import (
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// writers wraps the filesystem to notice the writes that never arrive: those that
// are refused behind the writer's back, and those that an aborted connection cuts off.
type writers struct {
	*filesystem

	mu   sync.Mutex
	open map[uint64]*writtenFile // by inode
}

// writtenFile is a file that is open for writing, as far as we have heard.
type writtenFile struct {
	name    string
	handles int
	// flushed says that a descriptor was closed after the latest open and write.
	// The kernel waits for FLUSH, whereas an unmount drops a RELEASE that is on its way.
	flushed bool
}

func (w *writers) count(id uint64, handles int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	file := w.open[id]
	if file == nil {
		file = &writtenFile{name: w.inodes.get(id).name}
		w.open[id] = file
	}
	file.flushed = file.flushed && handles < 0
	if file.handles += handles; file.handles <= 0 {
		delete(w.open, id)
	}
}

func (w *writers) setFlushed(id uint64, flushed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if file := w.open[id]; file != nil {
		file.flushed = flushed
	}
}

func (w *writers) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	status := w.filesystem.Open(cancel, in, out)
	if status.Ok() && forWriting(in.Flags) {
		w.count(in.NodeId, +1)
	}
	return status
}

func (w *writers) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := w.filesystem.Create(cancel, in, name, out)
	if status.Ok() && forWriting(in.Flags) {
		w.count(out.NodeId, +1)
	}
	return status
}

func (w *writers) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	n, status := w.filesystem.Write(cancel, in, data)
	if in.WriteFlags&fuse.WRITE_CACHE == 0 {
		w.setFlushed(in.NodeId, false)
	} else if file, _ := w.inodes.get(in.NodeId).Editable(); file != nil && !status.Ok() {
		// The kernel was writing back a mapping. It marks the pages clean, and munmap reports nothing.
		file.Lose(int64(in.Offset), int64(len(data)))
	}
	return n, status
}

func (w *writers) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	w.setFlushed(in.NodeId, true)
	return fuse.OK
}

func (w *writers) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	if forWriting(in.Flags) {
		w.count(in.NodeId, -1)
	}
	w.filesystem.Release(cancel, in)
}

// unreleased returns the files that may still be open for writing, and whether one surely is.
func (w *writers) unreleased() (names []string, surely bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, file := range w.open {
		names, surely = append(names, file.name), surely || !file.flushed
	}
	slices.Sort(names)
	return names, surely
}
