package pack

import (
	"bytes"
	"errors"
	"io/fs"
	"syscall"

	"ztfs/fs/internal/disk"

	"golang.org/x/sys/unix"
)

const (
	aclAttribute = "system.posix_acl_access"
	// maxAttribute is Linux's limit on a value, and on the list of names.
	maxAttribute = 64 << 10
)

// keepAccess gives a new file a mode, the old file's ACL and, as far as we may,
// its owner, group and other extended attributes.
func keepAccess(file *disk.File, oldPath string, old fs.FileInfo, mode fs.FileMode) error {
	stat := old.Sys().(*syscall.Stat_t)
	if file.Chown(int(stat.Uid), int(stat.Gid)) != nil {
		_ = file.Chown(-1, int(stat.Gid))
	}
	if err := copyAttributes(file, oldPath); err != nil {
		return err
	}
	err := file.Chmod(mode)
	if errors.Is(err, syscall.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return nil // A filesystem without modes.
	}
	return err
}

func copyAttributes(dst *disk.File, src string) error {
	_ = dst.RemoveAttribute(aclAttribute) // It may have inherited one that the old file lacks.
	names, value := make([]byte, maxAttribute), make([]byte, maxAttribute)
	n, _ := unix.Listxattr(src, names)
	for name := range bytes.FieldsFuncSeq(names[:max(n, 0)], func(r rune) bool { return r == 0 }) {
		size, err := unix.Getxattr(src, string(name), value)
		if err == nil {
			err = dst.SetAttribute(string(name), value[:size])
		}
		// Without its ACL, the mode's group bits would admit the whole group.
		if err != nil && string(name) == aclAttribute {
			return &fs.PathError{Op: "copying the ACL of", Path: src, Err: err}
		}
	}
	return nil
}
