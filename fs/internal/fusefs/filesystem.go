// Package fusefs serves a [tree.Tree] to the kernel. It alone imports go-fuse, and
// uses its raw interface: the tree already has identities and a hierarchy.
package fusefs

import (
	"errors"
	"io/fs"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"ztfs/fs/internal/draft"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/tree"
	"ztfs/mmapio"
)

const (
	// forever is how long the kernel may keep what changes only by its own doing.
	forever = 365 * 24 * time.Hour
	// writerChecksIn is how often a program whose writes the kernel caches asks us for the file's attributes.
	// Only by that does it learn that its writes fail, or that this process has died.
	writerChecksIn = 2 * time.Second
	maxFileName    = 255
)

// filesystem answers the requests that it has methods for. The rest get ENOSYS,
// on which the kernel stops asking and does the sensible thing itself.
type filesystem struct {
	fuse.RawFileSystem

	tree    *tree.Tree
	owner   fuse.Owner
	inodes  *inodes
	writers writers
	server  *fuse.Server

	remote      bool       // a read may wait for a network
	passthrough bool       // the kernel takes backing files from this process
	preloader   *preloader // nil without --preload

	openFolders            sync.Map     // the names in each open folder, by handle
	reads                  atomic.Int64 // that are being answered
	handles                atomic.Uint64
	viewPruner, rootPruner pruner
}

func (f *filesystem) Init(server *fuse.Server) { f.server, f.tree.Kernel = server, f }

// status chooses an errno, once, and logs whatever the errno alone would hide.
// It is for requests on names; a failed read is always EIO.
func (f *filesystem) status(operation, name string, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, bare := err.(syscall.Errno); bare { //nolint:errorlint // A wrapped one has more to say.
		return fuse.Status(errno)
	}
	if err == fs.ErrNotExist { //nolint:errorlint // Likewise.
		return fuse.ENOENT
	}
	f.tree.Log.Printf("%s %q: %v", operation, name, err)
	var absent *tree.AbsentError
	switch {
	case errors.As(err, &absent):
		return fuse.ENOENT
	case errors.Is(err, staging.ErrBusy), errors.Is(err, staging.ErrPending), errors.Is(err, staging.ErrForeign):
		return fuse.EBUSY
	case errors.Is(err, draft.ErrUnfit):
		return fuse.EINVAL
	case errors.Is(err, mmapio.ErrTemporary):
		return fuse.EAGAIN
	case errors.Is(err, errors.ErrUnsupported):
		return fuse.ENOTSUP
	case errors.Is(err, mmapio.ErrCorrupt), errors.Is(err, mmapio.ErrChanged):
		return fuse.EIO
	}
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EROFS, syscall.EACCES} {
		if errors.Is(err, errno) {
			return fuse.Status(errno)
		}
	}
	return fuse.EIO
}

func (f *filesystem) child(parent uint64, name string) string {
	return path.Join(f.inodes.get(parent).Key.Path(), name)
}

func (f *filesystem) Lookup(interrupt <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if len(name) > maxFileName {
		return fuse.Status(syscall.ENAMETOOLONG)
	}
	name = strings.Clone(f.child(in.NodeId, name))
	if !tree.InView(name) {
		return f.lookup(name, out)
	}
	var entry fuse.EntryOut
	status := f.await(interrupt, in.Pid,
		func() fuse.Status {
			f.tree.SettleMapped()
			return f.lookup(name, &entry)
		},
		func() { f.Forget(entry.NodeId, 1) })
	if status.Ok() {
		*out = entry
	}
	return status
}

func (f *filesystem) lookup(name string, out *fuse.EntryOut) fuse.Status {
	version := f.tree.Area.Version()
	node, err := f.tree.Lookup(name)
	if err == nil {
		f.enter(node, name, version, out)
	}
	return f.status("lookup", name, err)
}

// enter tells the kernel of a node, which was looked up at the given version of the area.
func (f *filesystem) enter(node tree.Node, name string, version uint64, out *fuse.EntryOut) *inode {
	n, first := f.inodes.remember(node, name)
	if first && tree.InView(name) {
		f.prune(f.viewPruner.add(n.id, keptInViews))
	} else if first {
		f.prune(f.rootPruner.add(n.id, keptInRoot))
	}
	out.NodeId = n.id
	out.SetAttrTimeout(f.describe(n, &out.Attr))
	// A change that came meanwhile could not find the inode, so it has not told the kernel.
	if !node.Volatile && f.tree.Area.Version() == version {
		out.SetEntryTimeout(forever)
	}
	return n
}

func (f *filesystem) Forget(id, lookups uint64) {
	if n := f.inodes.forget(id, lookups); n != nil {
		f.dropBacking(n)
	}
}

// describe fills out, and returns how long that holds.
func (f *filesystem) describe(n *inode, out *fuse.Attr) time.Duration {
	attr := n.Attr()
	*out = fuse.Attr{Ino: attr.Number, Size: uint64(attr.Size), Nlink: 1, Owner: f.owner}
	out.Mode = uint32(attr.Mode.Perm()) | syscall.S_IFREG
	if attr.Mode.IsDir() {
		out.Mode ^= syscall.S_IFREG | syscall.S_IFDIR
	}
	// With no blocks, tar --sparse would take the file for one hole.
	out.Blocks, out.Blksize = (out.Size+511)/512, preferredIO
	out.SetTimes(&attr.ModTime, &attr.ModTime, &attr.ModTime)
	switch takesWrites := n.Writable() && n.Data != nil; {
	case attr.Volatile, takesWrites && f.writers.trusted(n):
		return 0
	case takesWrites:
		return writerChecksIn
	}
	return forever
}

func (f *filesystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.inodes.get(in.NodeId)
	// The kernel does not repeat an fstat, and does not say whether this is one.
	if n.opens.Load() == 0 && n.displaced.sendsBack(in.Pid) {
		return statusStale
	}
	f.writers.doubt(in.Fh(), true) // The kernel names a handle before it caches a write to it.
	if failure := f.writers.takeFailure(in.Fh()); !failure.Ok() {
		return failure
	}
	timeout := f.describe(n, &out.Attr)
	if !n.displaced.pending() {
		out.SetTimeout(timeout)
	}
	return fuse.OK
}

func (f *filesystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	f.tree.Area.Reclaim()
	var disk syscall.Statfs_t
	if syscall.Statfs(f.tree.SpaceDir, &disk) == nil {
		out.FromStatfsT(&disk)
	}
	out.NameLen = maxFileName
	return fuse.OK
}
