package mmapio

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// residentLimit bounds the pages that stay mapped behind a reader. They belong
// to the page cache, but their page tables are ours and they swell our RSS.
const residentLimit = 32 << 20

// File is a regular file as it was when opened. Once it is written to or
// truncated, reads fail with [ErrChanged]; being renamed or replaced does no harm.
type File struct {
	file  *os.File
	fd    int
	info  fs.FileInfo
	mtime unix.Timespec

	mapOnce sync.Once
	mapping []byte       // nil if the file cannot be mapped
	lent    atomic.Int64 // bytes of the mapping handed out since it was last released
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

// Mapped returns a range of the file's mapping, or nil if it has none. The bytes
// are for system calls alone: if the file is truncated the kernel gets EFAULT
// from them, where Go code would die of SIGBUS.
func (f *File) Mapped(off, length int64) []byte {
	f.mapOnce.Do(func() {
		f.mapping, _ = unix.Mmap(f.fd, 0, int(f.Size()), unix.PROT_READ, unix.MAP_SHARED)
	})
	if f.mapping == nil {
		return nil
	}
	if f.lent.Add(length) > residentLimit {
		f.lent.Store(0)
		_ = unix.Madvise(f.mapping, unix.MADV_DONTNEED) // Only advice; a page in use faults back in.
	}
	return f.mapping[off : off+length]
}

// Close releases the file. No read may be in progress.
func (f *File) Close() error {
	var err error
	if f.mapping != nil {
		err = unix.Munmap(f.mapping)
		f.mapping = nil
	}
	return errors.Join(err, f.file.Close())
}
