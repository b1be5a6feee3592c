package fusefs

import (
	"path"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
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

func (f *filesystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.readDir(in, func(entry fuse.DirEntry) (*fuse.EntryOut, bool) { return nil, out.AddDirEntry(entry) })
}

func (f *filesystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.readDir(in, func(entry fuse.DirEntry) (*fuse.EntryOut, bool) {
		lookup := out.AddDirLookupEntry(entry)
		return lookup, lookup != nil
	})
}

func (f *filesystem) readDir(in *fuse.ReadIn, add func(fuse.DirEntry) (lookup *fuse.EntryOut, fits bool)) fuse.Status {
	dir := f.inodes.get(in.NodeId).Key.Path()
	handle, _ := f.openFolders.Load(in.Fh)
	open := handle.(*openFolder)
	open.mu.Lock()
	defer open.mu.Unlock()
	if in.Offset == 0 || open.names == nil {
		names, err := f.tree.List(dir)
		if err != nil {
			return f.status("list", dir, err)
		}
		open.names = append([]string{".", ".."}, names...)
	}
	for i := in.Offset; i < uint64(len(open.names)); i++ {
		name := path.Join(dir, open.names[i])
		if name == ".." {
			name = "."
		}
		node, err := f.tree.Lookup(name)
		if err != nil {
			continue // It was removed meanwhile.
		}
		entry := fuse.DirEntry{Name: open.names[i], Ino: node.Attr().Number, Mode: syscall.S_IFREG, Off: i + 1}
		if node.Data == nil {
			entry.Mode = syscall.S_IFDIR
		}
		lookup, fits := add(entry)
		if !fits {
			break
		}
		// The kernel does not count the dots, and would look a volatile name up again anyway.
		// The inodes of a huge folder would be pruned before they were used.
		if lookup != nil && i >= 2 && i < keptInRoot && !node.Volatile {
			f.enter(node, name, lookup)
		}
	}
	return fuse.OK
}
