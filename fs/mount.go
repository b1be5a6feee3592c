package fs

import (
	"cmp"
	"fmt"
	"path/filepath"

	"ztfs/fs/internal/fusefs"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

type (
	// MountOptions say how to mount a tree. Mount fills in what depends on the model.
	MountOptions = fusefs.Options
	// Server serves a mounted tree.
	Server = fusefs.Server
	// MountEntry is a ztfs mount in the system's table.
	MountEntry = fusefs.Entry
)

// Mount is [Reader.Mount]. The table of mounts names what a pack writes, so that changes can be found after a crash.
func (e *Editor) Mount(dir string, options MountOptions, needed ...string) (*Server, error) {
	options.Name = e.Dest
	return e.Reader.Mount(dir, options, append(needed, e.File())...)
}

// Mount serves the tree on dir, a result of [MountPoint]. It refuses to hide the model's
// files or the needed paths, since opening one would call back into the mount.
func (r *Reader) Mount(dir string, options MountOptions, needed ...string) (*Server, error) {
	options.Name, options.Sources = cmp.Or(options.Name, r.Source()), r.localFiles()
	options.MayStall, options.Preload = r.Remote(), options.Preload || options.PreloadSize > 0
	needed = append(needed, r.options.CacheDir)
	if cache, err := mmapio.DiskCache(r.options.CacheDir).Dir(); err == nil && options.MayStall {
		needed = append(needed, cache)
	}
	if r.Model != nil {
		for _, file := range r.Model.LocalFiles {
			needed = append(needed, file.Path(), filepath.Dir(file.Path()))
		}
	}
	if r.Library != nil {
		needed = append(needed, r.Source())
		if paths.Within(paths.Real(r.Source()), dir) {
			return nil, fmt.Errorf("%s lies within the library that it would show; mount on a folder outside it", dir)
		}
	}
	for _, path := range needed {
		if filepath.IsAbs(path) && paths.Within(dir, paths.Real(path)) {
			return nil, fmt.Errorf("mounting on %s would hide %s, which ztfs needs; mount on another folder", dir, path)
		}
	}
	return fusefs.Mount(r.tree, dir, options)
}

// ErrBusy reports that a mount is in use.
var ErrBusy = fusefs.ErrBusy

// MountPoint returns dir as the table of mounts has it.
func MountPoint(dir string) (string, error) {
	dir, err := paths.Absolute(dir)
	return paths.Real(dir), err
}

// CheckFUSE says why this user cannot mount on this machine, if that is so.
func CheckFUSE() error { return fusefs.Available() }

// CheckFree fails if dir has a ztfs mount already.
func CheckFree(dir string) error { return fusefs.CheckFree(dir) }

// Mounts returns the ztfs mounts, the latest last.
func Mounts() ([]MountEntry, error) { return fusefs.Mounts() }

// FindMount returns the ztfs mount on dir, a result of [MountPoint], or nil.
func FindMount(dir string) (*MountEntry, error) { return fusefs.Find(dir) }

// Unmount takes the mount off dir, without waiting for its daemon.
func Unmount(dir string) error { return fusefs.Unmount(dir) }

// Detach takes the mount off dir even if it is in use.
func Detach(dir string) error { return fusefs.Detach(dir) }
