package mmapio

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// File is a regular file as it was when opened. Once it is written to or
// truncated, reads fail with [ErrChanged]; being renamed or replaced does no harm.
type File struct {
	file  *os.File
	fd    int
	info  fs.FileInfo
	mtime unix.Timespec

	mapping mapping
}

// Open opens the regular file at path.
func Open(path string) (*File, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file; save it to disk first", path)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return &File{file: file, fd: int(file.Fd()), info: info, mtime: unix.NsecToTimespec(info.ModTime().UnixNano())}, nil
}

// Path returns the path that the file was opened by.
func (f *File) Path() string { return f.file.Name() }

// Info describes the file as it was when opened.
func (f *File) Info() fs.FileInfo { return f.info }

// Size returns the size that the file had when opened.
func (f *File) Size() int64 { return f.info.Size() }

// ReadAt copies first and checks afterwards. The kernel moves a file's time
// before its bytes, so whatever passes the check is from the file as opened.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	p, end := Clip(p, off, f.Size())
	if len(p) == 0 {
		return 0, end
	}
	err := ReadFull(f.file, p, off)
	if changed := f.Check(); changed != nil {
		return 0, changed
	}
	if err != nil {
		return 0, err
	}
	return len(p), end
}

// Locate makes the whole file an extent.
func (f *File) Locate(off int64) (Extent, bool) { return Extent{f, off, f.Size() - off}, true }

// Check returns [ErrChanged] if the file is no longer as it was when opened.
func (f *File) Check() error {
	var now unix.Stat_t
	if err := unix.Fstat(f.fd, &now); err != nil {
		return &fs.PathError{Op: "stat", Path: f.Path(), Err: err}
	}
	if now.Size != f.Size() || now.Mtim != f.mtime {
		return fmt.Errorf("%s: %w", f.Path(), ErrChanged)
	}
	return nil
}

// Close releases the file. No read may be in progress.
func (f *File) Close() error {
	var err error
	if f.mapping.data != nil {
		err = unix.Munmap(f.mapping.data)
		f.mapping.data = nil
	}
	return errors.Join(err, f.file.Close())
}
