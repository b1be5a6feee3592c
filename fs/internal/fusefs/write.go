package fusefs

import (
	"errors"
	"io/fs"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"ztfs/fs/internal/tree"
)

// renameNoReplace is RENAME_NOREPLACE, which the kernel has checked already.
const renameNoReplace = 1

// mayWrite admits only whoever mounted the container, and root, whatever modes
// the files have been given: others may be unable to write the container itself.
func (f *filesystem) mayWrite(in *fuse.InHeader) bool { return in.Uid == f.owner.Uid || in.Uid == 0 }

// change applies an edit to the entry at name, and keeps the kernel's view of its mirror true.
func (f *filesystem) change(in *fuse.InHeader, operation, name string, edit func(name string) error) fuse.Status {
	if !f.mayWrite(in) {
		return fuse.EACCES
	}
	defer f.watchMirror(name)()
	err := edit(name)
	return f.status(operation, name, err)
}

func (f *filesystem) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	n, status := f.create(&in.InHeader, name, in.Mode, &out.EntryOut)
	if !status.Ok() {
		return status
	}
	return f.Open(cancel, &fuse.OpenIn{InHeader: fuse.InHeader{NodeId: n.id, Caller: in.Caller}, Flags: in.Flags}, &out.OpenOut)
}

func (f *filesystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	if in.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return fuse.EPERM
	}
	_, status := f.create(&in.InHeader, name, in.Mode, out)
	return status
}

func (f *filesystem) create(in *fuse.InHeader, name string, mode uint32, out *fuse.EntryOut) (n *inode, status fuse.Status) {
	status = f.change(in, "create", f.child(in.NodeId, name), func(name string) error {
		if err := f.tree.Create(name); err != nil {
			return err
		}
		node, err := f.tree.Lookup(name)
		if err == nil {
			node.SetMode(fs.FileMode(mode))
			n = f.enter(node, name, f.tree.Area.Version(), out)
		}
		return err
	})
	return n, status
}

func (f *filesystem) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	if status := f.change(&in.InHeader, "mkdir", f.child(in.NodeId, name), f.tree.Mkdir); !status.Ok() {
		return status
	}
	return f.Lookup(cancel, &in.InHeader, name, out)
}

func (f *filesystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.change(in, "remove", f.child(in.NodeId, name), f.tree.Remove)
}

func (f *filesystem) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	status := f.Unlink(cancel, in, name)
	if status.Ok() {
		f.inodes.retire(tree.FolderKey(f.child(in.NodeId, name)))
	}
	return status
}

func (f *filesystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	if in.Flags&^renameNoReplace != 0 {
		return fuse.EINVAL
	}
	from, to = f.child(in.NodeId, from), f.child(in.Newdir, to)
	defer f.watchMirror(to)()
	status := f.change(&in.InHeader, "rename", from, func(from string) error { return f.tree.Rename(from, to) })
	if mirror, _ := f.tree.Mirror(to); status.Ok() && mirror == from {
		// Nothing has moved, but the kernel thinks so. It holds both folders' locks until it has the reply.
		go f.server.EntryNotify(in.Newdir, path.Base(to))
	}
	return status
}

// A container has no place for links, so they are refused as FAT refuses them.

func (f *filesystem) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (f *filesystem) Symlink(<-chan struct{}, *fuse.InHeader, string, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

// SetAttr accepts modes, owners and times, as cp -a demands. Only the size is staged.
func (f *filesystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.inodes.get(in.NodeId)
	if !f.mayWrite(&in.InHeader) {
		return fuse.EACCES
	}
	if in.Valid&fuse.FATTR_FH == 0 && n.opens.Load() == 0 && n.displaced.sendsBack(in.Pid) {
		return statusStale
	}
	if !n.Writable() {
		return fuse.EROFS
	}
	var err error
	if size, given := in.GetSize(); given {
		err = n.Truncate(int64(size))
	}
	if mode, given := in.GetMode(); given {
		n.SetMode(fs.FileMode(mode))
	}
	if modTime, given := in.GetMTime(); given {
		n.SetModTime(modTime)
	}
	out.SetTimeout(f.describe(n, &out.Attr))
	return f.status("setattr", n.name, err)
}

func (f *filesystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	n := f.inodes.get(in.NodeId)
	f.writers.wrote(in.Fh)
	status := f.status("write", n.name, n.Write(data, int64(in.Offset)))
	if !status.Ok() && in.WriteFlags&fuse.WRITE_CACHE != 0 {
		// The kernel marks the pages clean, and tells only close and fsync. A program that writes until the
		// disk is full would never end. But a write asks for expired attributes first, and that can fail.
		n.Lose(int64(in.Offset), int64(len(data)))
		f.writers.fail(n, status)
		f.server.InodeNotify(n.id, -1, 0)
	}
	return uint32(len(data)), status
}

// Fallocate only extends a file. The staging folder takes space as bytes are written.
func (f *filesystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if in.Mode != 0 {
		return fuse.ENOTSUP
	}
	n := f.inodes.get(in.NodeId)
	var err error
	if end := int64(in.Offset + in.Length); end > n.Data.Size() {
		err = n.Truncate(end)
	}
	return f.status("fallocate", n.name, err)
}

func (f *filesystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	n := f.inodes.get(in.NodeId)
	err := n.Acknowledge()
	f.writers.takeFailure(in.Fh) // The kernel has reported it.
	// After a power cut, the file is whole as of this checkpoint.
	f.writers.doubt(in.Fh, false)
	defer f.writers.doubt(in.Fh, true)
	return f.status("sync", n.name, errors.Join(err, f.tree.Area.Sync()))
}

// Flush is a close. The kernel has sent the file's dirty pages before it.
func (f *filesystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	n := f.inodes.get(in.NodeId)
	err := n.Acknowledge()
	f.writers.close(in.Fh)
	// A write through another descriptor of the handle must now ask for attributes, and so tell us of itself.
	f.server.InodeNotify(n.id, -1, 0)
	return f.status("close", n.name, err)
}

func (f *filesystem) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.Fsync(cancel, in)
}
