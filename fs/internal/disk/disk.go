// Package disk is the seam through which staging and packing change the disk, so that tests can break any call.
package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Disk makes the calls that change what is on disk. The zero value is the real
// disk. Any call may fail, and nothing written or renamed is taken to survive a
// power cut until its file or folder has been synced.
type Disk struct {
	// Intercept, if set, runs before each call and fails it by returning an error.
	Intercept func(call, path string) error
	// Simulated says that Intercept keeps track of what is durable, so that the real syncs can be left out.
	// Such a disk has no extended attributes.
	Simulated bool
	// Boot, if set, stands for the system's boot ID.
	Boot string
}

// BootID tells one boot from another. It is empty where the system does not say.
func (d Disk) BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return cmp.Or(d.Boot, strings.TrimSpace(string(id)))
}

// Until returns a disk that takes no more data once ctx has ended. Files can still be closed and removed.
func (d Disk) Until(ctx context.Context) Disk {
	inner := d
	d.Intercept = func(call, path string) error {
		if (call == "write" || call == "copy") && ctx.Err() != nil {
			return ctx.Err()
		} else if inner.Intercept != nil {
			return inner.Intercept(call, path)
		}
		return nil
	}
	return d
}

func (d Disk) sync(file *os.File) error {
	if d.Simulated {
		return nil
	}
	return file.Sync()
}

// Unwritable reports whether err says that the disk, or this part of it, takes no changes.
func Unwritable(err error) bool {
	return errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission)
}

func (d Disk) do(call, path string, run func() error) error {
	if d.Intercept != nil {
		if err := d.Intercept(call, path); err != nil {
			return &fs.PathError{Op: call, Path: path, Err: err}
		}
	}
	return run()
}

// Mkdir makes a folder, durably.
func (d Disk) Mkdir(path string, mode fs.FileMode) error {
	if err := d.do("mkdir", path, func() error { return os.Mkdir(path, mode) }); err != nil {
		return err
	}
	return d.SyncDir(filepath.Dir(path))
}

// Rename moves a file over another.
func (d Disk) Rename(from, to string) error {
	return d.do("rename", to, func() error { return os.Rename(from, to) })
}

// RemoveAll removes a file or a folder. It is no error if there is none.
func (d Disk) RemoveAll(path string) error {
	return d.do("remove", path, func() error { return os.RemoveAll(path) })
}

// Rmdir removes a folder if it is empty.
func (d Disk) Rmdir(path string) error {
	return d.do("remove", path, func() error { return unix.Rmdir(path) })
}

// Chmod sets the mode of a file or a folder.
func (d Disk) Chmod(path string, mode fs.FileMode) error {
	return d.do("chmod", path, func() error { return os.Chmod(path, mode) })
}

// SyncDir makes the names in a folder durable.
func (d Disk) SyncDir(path string) error {
	return d.do("syncdir", path, func() error {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(d.sync(dir), dir.Close())
	})
}

// Create makes a new file. It neither follows a link nor reuses a file that is there.
func (d Disk) Create(path string, mode fs.FileMode) (*File, error) {
	return d.open("create", path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

// Open opens a file in a folder of our own for writing, and makes it if it is missing.
func (d Disk) Open(path string) (*File, error) {
	return d.open("create", path, os.O_RDWR|os.O_CREATE, 0o600)
}

// Reopen opens a file that exists, for writing.
func (d Disk) Reopen(path string) (*File, error) { return d.open("open", path, os.O_RDWR, 0) }

func (d Disk) open(call, path string, flags int, mode fs.FileMode) (*File, error) {
	f := &File{disk: d}
	return f, d.do(call, path, func() (err error) {
		f.file, err = os.OpenFile(path, flags, mode)
		return err
	})
}

// ReplaceFile gives path, in a folder of our own, the content data. At every
// instant the file is wholly old or wholly new.
func (d Disk) ReplaceFile(path string, data []byte) error {
	temporary := path + ".new"
	if err := d.RemoveAll(temporary); err != nil {
		return err
	}
	out, err := d.Create(temporary, 0o600)
	if err != nil {
		return err
	}
	_, err = out.WriteAt(data, 0)
	if err := errors.Join(err, out.Sync(), out.Close()); err != nil {
		return err
	}
	if err := d.Rename(temporary, path); err != nil {
		return err
	}
	return d.SyncDir(filepath.Dir(path))
}
