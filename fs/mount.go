package fs

import (
	"cmp"
	"fmt"
	"path/filepath"

	"ztfs/fs/internal/fusefs"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// MountOptions say how to mount a tree.
type MountOptions struct {
	// AllowOther lets other users read.
	AllowOther bool
	// NoExec and Sync are the options of mount(8).
	NoExec, Sync bool
	// NoPassthrough makes every read come to this process, which checks the source for changes.
	NoPassthrough bool
	// Preload decodes a file when it is first opened, into memory that the kernel serves by itself.
	Preload bool
	// PreloadSize bounds that memory. It is half the machine's if 0; any other value implies Preload.
	PreloadSize int64
}

// Mount serves the tree on dir, a result of [MountPoint]. It refuses to hide the model's
// files or the needed paths, since opening one would call back into the mount.
func (r *Reader) Mount(dir string, options MountOptions, needed ...string) (*Server, error) {
	return r.mount(dir, r.Source(), options, needed)
}

// Mount is [Reader.Mount]. The table of mounts names what a pack writes, so that changes can be found after a crash.
func (e *Editor) Mount(dir string, options MountOptions, needed ...string) (*Server, error) {
	return e.mount(dir, cmp.Or(e.Dest, e.Source()), options, append(needed, e.File()))
}

func (r *Reader) mount(dir, name string, options MountOptions, needed []string) (*Server, error) {
	isRemote := r.usedNetwork() != nil
	needed = append(needed, r.options.CacheDir)
	if cache, err := mmapio.DiskCache(r.options.CacheDir).Dir(); err == nil && isRemote {
		needed = append(needed, cache)
	}
	if r.Model != nil {
		for _, file := range r.Model.LocalFiles {
			needed = append(needed, file.Path(), filepath.Dir(file.Path()))
		}
	}
	for _, path := range needed {
		if filepath.IsAbs(path) && paths.Within(dir, paths.Real(path)) {
			return nil, fmt.Errorf("mounting on %s would hide %s, which ztfs needs; mount on another folder", dir, path)
		}
	}
	return fusefs.Mount(r.tree, dir, fusefs.Options{
		Source: name, MayStall: isRemote,
		AllowOther: options.AllowOther, NoExec: options.NoExec, Sync: options.Sync,
		NoPassthrough: options.NoPassthrough, Preload: options.Preload || options.PreloadSize > 0,
		PreloadSize: options.PreloadSize, Sources: r.localFiles(),
	})
}
