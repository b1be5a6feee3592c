// Package disk is the seam through which staging and packing change the disk, so that tests can break any call.
package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Disk makes the calls that change what is on disk. The zero value is the real
// disk. Any call may fail, and nothing written or renamed is taken to survive a
// power cut until its file or folder has been synced.
type Disk struct {
	// Intercept, if set, runs before each call and fails it by returning an error.
	Intercept func(call, path string) error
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

// SyncDir makes the names in a folder durable.
func (d Disk) SyncDir(path string) error {
	return d.do("syncdir", path, func() error {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(dir.Sync(), dir.Close())
	})
}

// Create makes a new file. It neither follows a link nor reuses a file that is there.
func (d Disk) Create(path string, mode fs.FileMode) (*File, error) {
	return d.open(path, os.O_EXCL, mode)
}

// Open opens a file in a folder of our own for writing, and makes it if it is missing.
func (d Disk) Open(path string) (*File, error) { return d.open(path, 0, 0o600) }

func (d Disk) open(path string, flags int, mode fs.FileMode) (*File, error) {
	out := &File{disk: d}
	return out, d.do("create", path, func() (err error) {
		out.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|flags, mode)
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
	if _, err = out.WriteAt(data, 0); err == nil {
		err = out.Sync()
	}
	if err = errors.Join(err, out.Close()); err != nil {
		return err
	}
	if err := d.Rename(temporary, path); err != nil {
		return err
	}
	return d.SyncDir(filepath.Dir(path))
}

// File is a file that is being written through a [Disk].
type File struct {
	disk Disk
	file *os.File
}

// WriteAt writes p at off.
func (f *File) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.disk.do("write", f.file.Name(), func() error {
		n, err = f.file.WriteAt(p, off)
		return err
	})
	return n, err
}

// Truncate sets the size.
func (f *File) Truncate(size int64) error {
	return f.disk.do("truncate", f.file.Name(), func() error { return f.file.Truncate(size) })
}

// Chmod sets the mode.
func (f *File) Chmod(mode fs.FileMode) error {
	return f.disk.do("chmod", f.file.Name(), func() error { return f.file.Chmod(mode) })
}

// Chown sets the owner and the group; -1 leaves one alone.
func (f *File) Chown(uid, gid int) error {
	return f.disk.do("chown", f.file.Name(), func() error { return f.file.Chown(uid, gid) })
}

// Sync makes the content durable.
func (f *File) Sync() error { return f.disk.do("sync", f.file.Name(), f.file.Sync) }

// Close releases the descriptor, even when it reports an error.
func (f *File) Close() error {
	err := f.file.Close()
	return f.disk.do("close", f.file.Name(), func() error { return err })
}

// OS returns the open file, for the copying and writeback that [mmapio.Writer] leaves to the kernel.
func (f *File) OS() *os.File { return f.file }
