package fusefs

import (
	"errors"
	"path"
	"syscall"

	"ztfs/fs/internal/tree"
	"ztfs/mmapio"
)

// backing is a file that the kernel reads and maps in place of an inode's. It lasts until the
// kernel forgets the inode, which is the only sign that the last mapping has gone.
type backing struct {
	id int32
	// check fails once the source has changed.
	check func() error
	// preloaded is the memory that it takes, or 0 for one of the source's own files.
	preloaded int64
}

// startPassthrough finds out whether the kernel takes backing files, and tells a user who counts on that if not.
func (f *filesystem) startPassthrough(options Options) {
	err := errors.New("--no-passthrough was given")
	if !options.NoPassthrough {
		err = probePassthrough(f.server)
	}
	f.passthrough = err == nil
	if !options.Preload {
		return
	}
	if err == nil {
		f.preloader, err = newPreloader(options, f.tree.Log)
	}
	if err != nil {
		f.tree.Log.Printf("--preload does nothing, and files are served as usual: %v", err)
	} else if f.tree.Access == tree.ReadWrite {
		f.tree.Log.Print("the root takes writes, so --preload applies to the views alone")
	}
}

func (f *filesystem) OnUnmount() {
	if f.preloader != nil {
		f.preloader.memory.Close()
	}
}

// backingOf returns nil if n is to be served by us. The kernel demands that all
// who have an inode open are served alike. The caller holds n.opening.
func (f *filesystem) backingOf(n *inode) (*backing, error) {
	b := n.backing.Load()
	if b == nil && n.opens.Load() == 0 && f.passthrough && n.Fixed() != nil {
		var err error
		if b, err = f.backWithSource(n.Fixed()); errors.Is(err, mmapio.ErrChanged) {
			return nil, err
		} else if b == nil && f.preloader != nil {
			b = f.backWithCopy(n)
		}
		n.backing.Store(b)
	}
	if b == nil {
		return nil, nil
	}
	return b, b.check()
}

// backWithSource takes a shared lock, by which a patch in place knows that it would be seen.
// The kernel holds on to the open file, and with it the lock, so no descriptor is kept here.
func (f *filesystem) backWithSource(data mmapio.Source) (*backing, error) {
	open := mmapio.WholeFile(data)
	if open == nil {
		return nil, nil
	}
	file, err := open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); err != nil {
		return nil, err
	}
	id, err := registerBacking(f.server, file) // The kernel refuses a file of another FUSE mount.
	if err != nil {
		return nil, err
	}
	return &backing{id: id, check: func() error {
		file, err := open()
		if err != nil {
			return err
		}
		return file.Close()
	}}, nil
}

// unlockWhenUnmapped drops the name of a closed file from the kernel's cache, so
// that the inode is forgotten as soon as nothing maps it.
func (f *filesystem) unlockWhenUnmapped(n *inode) {
	if b := n.backing.Load(); b == nil || b.preloaded > 0 {
		return
	}
	if parent := f.inodes.find(tree.FolderKey(path.Dir(n.name))); parent != nil {
		go f.server.EntryNotify(parent.id, path.Base(n.name))
	}
}

func (f *filesystem) dropBacking(n *inode) {
	b := n.backing.Load()
	if b == nil {
		return
	}
	unregisterBacking(f.server, b.id)
	if b.preloaded > 0 {
		f.preloader.release(b.preloaded)
	}
}
