package fs

import (
	"ztfs/fs/internal/fusefs"
	"ztfs/internal/paths"
)

type (
	// Server serves a mounted tree.
	Server = fusefs.Server
	// MountEntry is a ztfs mount in the system's table.
	MountEntry = fusefs.Entry
)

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
