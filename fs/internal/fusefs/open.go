package fusefs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func forWriting(flags uint32) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

func (f *filesystem) Open(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if forWriting(in.Flags) && !f.mayWrite(&in.InHeader) {
		return fuse.EACCES
	}
	if f.inodes.get(in.NodeId).displaced.sendsBack(in.Pid) {
		return statusStale
	}
	var opened fuse.OpenOut
	n, flags := f.inodes.retain(in.NodeId), in.Flags
	open := func() fuse.Status {
		err := f.open(n, flags, &opened)
		if err != nil {
			f.Forget(n.id, 1)
		}
		return f.status("open", n.name, err)
	}
	status := f.await(interrupt, in.Pid, open, func() { f.release(n) })
	if status.Ok() {
		*out = opened
	}
	return status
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
	default:
		// Every write goes through the kernel's cache. One that went round it would be undone by a mapping of its page.
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
		if !forWriting(flags) {
			// For a writer, close must wait for the pages that it dirtied through a mapping.
			out.OpenFlags |= fuse.FOPEN_NOFLUSH
			f.prime(n)
		}
	}
	n.opens.Add(1)
	return nil
}

func (f *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f.release(f.inodes.get(in.NodeId))
}

func (f *filesystem) release(n *inode) {
	n.Close()
	n.opening.Lock()
	if n.opens.Add(-1) == 0 {
		f.unlockWhenUnmapped(n)
	}
	n.opening.Unlock()
	f.Forget(n.id, 1)
}
