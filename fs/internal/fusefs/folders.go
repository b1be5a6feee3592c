package fusefs

import (
	"path"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"ztfs/fs/internal/tree"
)

// openFolder is an open folder. Its names are taken when reading starts, so that offsets stay good.
type openFolder struct {
	mu    sync.Mutex
	names []string
}

func (f *filesystem) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = f.handles.Add(1)
	f.openFolders.Store(out.Fh, &openFolder{})
	return fuse.OK
}

func (f *filesystem) ReleaseDir(in *fuse.ReleaseIn) { f.openFolders.Delete(in.Fh) }

func (f *filesystem) ReadDir(interrupt <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.readDir(interrupt, in, func(entry fuse.DirEntry) (*fuse.EntryOut, bool) {
		return nil, out.AddDirEntry(entry)
	})
}

func (f *filesystem) ReadDirPlus(interrupt <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.readDir(interrupt, in, func(entry fuse.DirEntry) (*fuse.EntryOut, bool) {
		lookup := out.AddDirLookupEntry(entry)
		return lookup, lookup != nil
	})
}

var dots = [...]string{".", ".."}

// addEntry puts an entry in a reply. It returns the place for the entry's lookup, if the reply has one.
type addEntry func(fuse.DirEntry) (lookup *fuse.EntryOut, fits bool)

func (f *filesystem) readDir(interrupt <-chan struct{}, in *fuse.ReadIn, add addEntry) fuse.Status {
	dir := f.inodes.get(in.NodeId).Key.Path()
	handle, _ := f.openFolders.Load(in.Fh)
	open := handle.(*openFolder)
	open.mu.Lock()
	defer open.mu.Unlock()
	if in.Offset == 0 || open.names == nil {
		var names []string
		list := func() fuse.Status {
			var err error
			names, err = f.tree.List(dir)
			return f.status("list", dir, err)
		}
		if status := f.await(interrupt, in.Pid, list, func() {}); !status.Ok() {
			return status
		}
		open.names = names
	}
	// The inodes of a huge folder would be pruned before they were used.
	huge := len(open.names) > keptInRoot
	for i := in.Offset; i < uint64(len(dots)+len(open.names)); i++ {
		entry, isDot := fuse.DirEntry{Off: i + 1}, i < uint64(len(dots))
		if isDot {
			entry.Name = dots[i]
		} else {
			entry.Name = open.names[i-uint64(len(dots))]
		}
		name := path.Join(dir, entry.Name)
		if name == ".." {
			name = "."
		}
		version := f.tree.Area.Version()
		node, err := f.describeEntry(name, huge, &entry)
		if err != nil {
			continue // It was removed meanwhile.
		}
		lookup, fits := add(entry)
		if !fits {
			break
		}
		// The kernel does not count the dots, and would look a volatile name up again anyway.
		if lookup != nil && !isDot && !huge && !node.Volatile {
			f.enter(node, name, version, lookup)
		}
	}
	return fuse.OK
}

// describeEntry fills in the number and the kind of an entry. It returns the node, except in a huge folder.
func (f *filesystem) describeEntry(name string, huge bool, entry *fuse.DirEntry) (node tree.Node, err error) {
	entry.Mode = syscall.S_IFREG
	if huge {
		var untouched bool
		if entry.Ino, untouched = f.tree.UntouchedNumber(name); untouched {
			return node, nil
		}
	}
	if node, err = f.tree.Lookup(name); err != nil {
		return node, err
	}
	if entry.Ino = node.Attr().Number; node.Data == nil {
		entry.Mode = syscall.S_IFDIR
	}
	return node, nil
}
