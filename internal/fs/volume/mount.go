package volume

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"ztfs/internal/fs/fusefs"
	"ztfs/internal/fs/staging"
)

// Source returns the absolute path of what is shown, or "" for a new container.
func (v *Volume) Source() string { return v.options.Source }

// CheckMountPoint fails if the mount would hide a path that the daemon needs:
// one of the volume's, or of the others given. Opening it would call back into the mount.
func (v *Volume) CheckMountPoint(others ...string) error {
	needed := append([]string{v.File(), v.options.CacheDir}, others...)
	if v.Model != nil {
		for _, file := range v.Model.Opened {
			needed = append(needed, file.Path(), filepath.Dir(file.Path()))
		}
	}
	for _, path := range needed {
		if within, err := filepath.Rel(v.options.MountPoint, staging.RealPath(path)); path != "" && err == nil && filepath.IsLocal(within) {
			return fmt.Errorf("mounting on %s would hide %s, which ztfs needs; mount on another folder", v.options.MountPoint, path)
		}
	}
	return nil
}

// Mount serves the volume's tree on its mount point.
func (v *Volume) Mount(allowOther bool) (*fusefs.Server, error) {
	// The table of mounts names what a pack writes, so that changes can be found after a crash.
	return fusefs.Mount(v.Tree, v.options.MountPoint, fusefs.Options{Source: cmp.Or(v.Dest, v.Source()), AllowOther: allowOther})
}

// StillStaged adds the remedy to the error of a pack of staged changes to file.
func StillStaged(file string, err error) error {
	if errors.Is(err, staging.ErrUnfinished) {
		return err
	}
	return fmt.Errorf("%w\nthe changes are still staged: pack them with `ztfs commit %s` (with --output for another disk), "+
		"mend them with `ztfs mount --resume`, or drop them with `ztfs discard`", err, file)
}
