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
	// A failure of a cached write shows late and without its cause, so a program that can only be writing is told now.
	if in.Flags&syscall.O_ACCMODE == syscall.O_WRONLY {
		if err := f.tree.CheckWritable(); err != nil {
			return f.status("open", f.inodes.get(in.NodeId).name, err)
		}
	}
	var opened fuse.OpenOut
	n, flags := f.inodes.retain(in.NodeId), in.Flags
	open := func() fuse.Status {
		f.tree.SettleMapped()
		err := f.open(n, flags, &opened)
		if err != nil {
			f.Forget(n.id, 1)
		}
		return f.status("open", n.name, err)
	}
	status := f.await(interrupt, in.Pid, open, func() { f.release(n, opened.Fh) })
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
	case forWriting(flags):
		// Every write goes through the kernel's cache. One that went round it would be undone by a mapping of its page.
		out.OpenFlags, out.Fh = fuse.FOPEN_KEEP_CACHE, f.handles.Add(1)
		f.writers.add(out.Fh, n, flags&syscall.O_ACCMODE == syscall.O_RDWR)
	default:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH
		f.prime(n)
	}
	n.opens.Add(1)
	return nil
}

func (f *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f.release(f.inodes.get(in.NodeId), in.Fh)
}

func (f *filesystem) release(n *inode, handle uint64) {
	n.Close()
	f.writers.release(handle)
	n.opening.Lock()
	if n.opens.Add(-1) == 0 {
		f.unlockWhenUnmapped(n)
	}
	n.opening.Unlock()
	f.Forget(n.id, 1)
}
