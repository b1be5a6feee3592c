package fusefs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// directHandle marks an open file whose writes go round the kernel's cache.
const directHandle = 1

func forWriting(flags uint32) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

func (f *filesystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if forWriting(in.Flags) && !f.mayWrite(&in.InHeader) {
		return fuse.EACCES
	}
	n := f.inodes.retain(in.NodeId)
	if n == nil {
		return fuse.EINTR
	}
	err := f.open(n, in.Flags, out)
	if err != nil {
		f.Forget(n.id, 1)
	}
	return f.status("open", n.name, err)
}

func (f *filesystem) open(n *inode, flags uint32, out *fuse.OpenOut) error {
	if err := n.Open(forWriting(flags)); err != nil {
		return err
	}
	n.opening.Lock()
	defer n.opening.Unlock()
	b, err := f.backingOf(n)
	switch {
	case err != nil:
		n.Close()
		return err
	case b != nil:
		out.OpenFlags, out.BackingID = fuse.FOPEN_PASSTHROUGH|fuse.FOPEN_NOFLUSH, b.id
	case flags&syscall.O_ACCMODE == syscall.O_WRONLY && !n.cached.Load() && mixesDirectWrites(f.server):
		// This handle cannot be mapped, and a copy of its writes in the kernel's cache would only cost time.
		out.OpenFlags, out.Fh = fuse.FOPEN_DIRECT_IO, directHandle
	default:
		n.cached.Store(true)
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
		if !forWriting(flags) {
			// For a writer, close must wait for the pages that it dirtied through a mapping.
			out.OpenFlags |= fuse.FOPEN_NOFLUSH
			f.prime(n)
		}
	}
	n.opens++
	return nil
}

func (f *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	n := f.inodes.get(in.NodeId)
	n.Close()
	n.opening.Lock()
	if n.opens--; n.opens == 0 {
		f.unlockWhenUnmapped(n)
	}
	n.opening.Unlock()
	f.Forget(n.id, 1)
}
