package mmapio

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"ztfs/internal/paths"
)

// File is a regular file as it was when opened. Once it is written to or
// truncated, reads fail with [ErrChanged]; being renamed or replaced does no harm.
type File struct {
	path string
	// file is nil, and fd too is unset, if the file is parked: see [Open].
	file     *os.File
	fd       int
	parkedAt string // its absolute path then
	counted  bool   // in heldFiles
	info     fs.FileInfo
	mtime    unix.Timespec
	// watch is nil until [File.Watch], and ctime is as it was then.
	watch *watch
	ctime unix.Timespec

	mapping    mapping
	dropBehind dropBehind
}

// heldFiles counts the results of Open that hold a descriptor.
var heldFiles atomic.Int64

// Open opens the regular file at path. A model may have more shards than a process has descriptors,
// so once files take half of those, further ones are parked: opened again for each use. Renaming or
// replacing a parked file counts as a change.
func Open(path string) (*File, error) {
	f, err := openHeld(path)
	if err != nil {
		return nil, err
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || uint64(heldFiles.Load()) < limit.Cur/2 {
		heldFiles.Add(1)
		f.counted = true
		return f, nil
	}
	f.parkedAt, err = paths.Absolute(path)
	err = errors.Join(err, f.file.Close())
	f.file, f.fd = nil, -1
	return f, err
}

func openHeld(path string) (*File, error) {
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
	mtime := unix.NsecToTimespec(info.ModTime().UnixNano())
	return &File{path: path, file: file, fd: int(file.Fd()), info: info, mtime: mtime}, nil
}

// Path returns the path that the file was opened by.
func (f *File) Path() string { return f.path }

// held returns f or, if that is parked, a twin that has a descriptor until done is called.
func (f *File) held() (_ *File, done func(), err error) {
	if f.file != nil {
		return f, func() {}, nil
	}
	twin, err := (&unopened{f.parkedAt, f.info}).open()
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s: %w", f.path, ErrChanged)
	}
	if err != nil {
		return nil, nil, err
	}
	twin.watch, twin.ctime = f.watch, f.ctime
	return twin, func() { twin.file.Close() }, nil
}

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
	f, done, err := f.held()
	if err != nil {
		return 0, err
	}
	defer done()
	err = ReadFull(f.file, p, off)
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
	f, done, err := f.held()
	if err != nil {
		return err
	}
	defer done()
	var now unix.Stat_t
	if err := unix.Fstat(f.fd, &now); err != nil {
		return &fs.PathError{Op: "stat", Path: f.Path(), Err: err}
	}
	if now.Size != f.Size() || now.Mtim != f.mtime || f.watch != nil && now.Ctim != f.ctime && f.watch.sawWrite() {
		return fmt.Errorf("%s: %w", f.Path(), ErrChanged)
	}
	return nil
}

// Close releases the file. No read may be in progress.
func (f *File) Close() error {
	if f.watch != nil {
		f.watch.release()
		f.watch = nil
	}
	if f.file == nil {
		return nil
	}
	if f.counted {
		f.counted = false
		heldFiles.Add(-1)
	}
	var err error
	if f.mapping.data != nil {
		err = unix.Munmap(f.mapping.data)
		f.mapping.data = nil
	}
	return errors.Join(err, f.file.Close())
}
