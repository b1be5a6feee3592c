package fs

import (
	"cmp"
	"fmt"
	"path/filepath"

	"ztfs/fs/internal/fusefs"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// Source returns the absolute path or the address of what is shown, or "" for a new container.
func (v *Volume) Source() string { return v.options.Source }

// MountOptions say how to mount a volume.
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

// Mount serves the volume's tree on dir, a result of [MountPoint]. It refuses to hide
// the volume's files or the needed paths, since opening one would call back into the mount.
func (v *Volume) Mount(dir string, options MountOptions, needed ...string) (*Server, error) {
	needed = append(needed, v.File(), v.options.CacheDir)
	if cache, err := mmapio.DiskCache(v.options.CacheDir).Dir(); err == nil && v.network != nil {
		needed = append(needed, cache)
	}
	if v.Model != nil {
		for _, file := range v.Model.LocalFiles {
			needed = append(needed, file.Path(), filepath.Dir(file.Path()))
		}
	}
	for _, path := range needed {
		if filepath.IsAbs(path) && paths.Within(dir, paths.Real(path)) {
			return nil, fmt.Errorf("mounting on %s would hide %s, which ztfs needs; mount on another folder", dir, path)
		}
	}
	// The table of mounts names what a pack writes, so that changes can be found after a crash.
	return fusefs.Mount(v.tree, dir, fusefs.Options{
		Source: cmp.Or(v.Dest, v.Source()), MayStall: v.network != nil,
		AllowOther: options.AllowOther, NoExec: options.NoExec, Sync: options.Sync,
		NoPassthrough: options.NoPassthrough, Preload: options.Preload || options.PreloadSize > 0, PreloadSize: options.PreloadSize,
		Sources: v.localFiles(),
	})
}
