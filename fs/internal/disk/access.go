package disk

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	aclAttribute = "system.posix_acl_access"
	// maxAttribute is Linux's limit on a value, and on the list of names.
	maxAttribute = 64 << 10
)

// Access is what a file passes on to the one that takes its place: its mode, owner, ACL and other extended attributes.
type Access struct {
	Mode fs.FileMode

	path       string
	uid, gid   int
	attributes map[string][]byte
	aclErr     error
}

// AccessOf follows links. It returns nil if there is no file at path.
func AccessOf(path string) *Access {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	a := &Access{Mode: info.Mode(), path: path, uid: int(stat.Uid), gid: int(stat.Gid), attributes: map[string][]byte{}}
	names, value := make([]byte, maxAttribute), make([]byte, maxAttribute)
	n, _ := unix.Listxattr(path, names)
	for name := range bytes.FieldsFuncSeq(names[:max(n, 0)], func(r rune) bool { return r == 0 }) {
		size, err := unix.Getxattr(path, string(name), value)
		if err == nil {
			a.attributes[string(name)] = bytes.Clone(value[:size])
		} else if string(name) == aclAttribute {
			a.aclErr = err
		}
	}
	return a
}

// SetAccess gives the file a mode and an ACL and, as far as we may, an owner, a group and other extended attributes.
func (f *File) SetAccess(a *Access) error {
	if f.Chown(a.uid, a.gid) != nil {
		_ = f.Chown(-1, a.gid)
	}
	_ = f.RemoveAttribute(aclAttribute) // It may have inherited one that the old file lacks.
	aclErr := a.aclErr
	for name, value := range a.attributes {
		if err := f.SetAttribute(name, value); name == aclAttribute {
			aclErr = err
		}
	}
	if aclErr != nil { // Without its ACL, the mode's group bits would admit the whole group.
		return &fs.PathError{Op: "copying the ACL of", Path: a.path, Err: aclErr}
	}
	err := f.Chmod(a.Mode)
	if errors.Is(err, syscall.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return nil // A filesystem without modes.
	}
	return err
}

// MostPrivate returns the file that allows its group and others least, or "" if none exists.
func MostPrivate(dir string, names []string) (path string) {
	narrowest := os.ModePerm + 1
	for _, name := range names {
		file := filepath.Join(dir, name)
		if info, err := os.Stat(file); err == nil && info.Mode().Perm()&0o077 < narrowest {
			path, narrowest = file, info.Mode().Perm()&0o077
		}
	}
	return path
}
