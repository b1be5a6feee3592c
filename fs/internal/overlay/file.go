package overlay

import (
	"io/fs"
	"math/rand/v2"
	"syscall"
	"time"

	"ztfs/fs/internal/staging"
	"ztfs/mmapio"
)

// maxFileSize keeps sums of offsets far from overflow.
const maxFileSize = 1 << 60

// File is a file of an [Area], changed or not. It keeps its identity through
// renames, and outlives its name while it is open.
type File struct {
	area   *Area
	id     uint64
	origin string // the base's file that it began as, if any

	// The rest is guarded by area.mu.
	content  content
	data     uint64 // the number of its data file; 0 if it has none
	edited   bool
	declared bool // the journal knows it
	opens    int
	version  uint64
	mode     fs.FileMode // shown, but neither stored nor packed
	modTime  time.Time   // likewise
}

// Info describes a [File].
type Info struct {
	// ID is unique in the area.
	ID      uint64
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
	// Version changes whenever the bytes do.
	Version uint64
}

// Info describes f.
func (f *File) Info() Info {
	f.area.mu.RLock()
	defer f.area.mu.RUnlock()
	return Info{ID: f.id, Size: f.content.size, Mode: f.mode, ModTime: f.modTime, Version: f.version}
}

// Size returns the present size.
func (f *File) Size() int64 { return f.Info().Size }

// Open keeps the data of f until Close, even if it loses its name. It fails if
// the data is known to be unreadable, unless the caller may be about to replace it.
func (f *File) Open(forWriting bool) error {
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	if err := mmapio.Err(f.content.origin); err != nil && !forWriting && f.content.inherits() {
		return err
	}
	f.opens++
	return nil
}

// Close undoes one Open. Nothing durable depends on it.
func (f *File) Close() {
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	f.opens--
}

// ReadAt reads the present content.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	f.area.mu.RLock()
	c := f.content.detach(off, off+int64(len(p)))
	f.area.mu.RUnlock()
	return c.ReadAt(p, off)
}

// Locate finds the ranges that still come from the container.
func (f *File) Locate(off int64) (mmapio.Extent, bool) {
	f.area.mu.RLock()
	defer f.area.mu.RUnlock()
	return f.content.Locate(off)
}

// WriteAt stages p. The bytes reach the data file before the journal says that they are there.
func (f *File) WriteAt(p []byte, off int64) (int, error) {
	if off < 0 || off > maxFileSize {
		return 0, syscall.EFBIG
	}
	if len(p) == 0 {
		return 0, nil
	}
	a := f.area
	data, err := f.dataFile()
	if err == nil {
		err = a.store.WriteData(data, p, off)
	}
	if err != nil {
		return 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if f.data != data {
		return len(p), nil // A truncation has overtaken the write.
	}
	return len(p), a.commit(f, staging.Record{Op: staging.OpWrite, File: f.id, Data: data, Offset: off, Size: int64(len(p))})
}

func (f *File) dataFile() (uint64, error) {
	a := f.area
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.claim(); err != nil {
		return 0, err
	}
	if f.data == 0 {
		// At random, so that it is no other writer's if the folder is removed and made again.
		f.data = 1 + rand.Uint64N(1<<52)
	}
	return f.data, a.store.Reserve()
}

// Truncate sets the size.
func (f *File) Truncate(size int64) error {
	if size < 0 || size > maxFileSize {
		return syscall.EFBIG
	}
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	if size == f.content.size {
		return nil
	}
	return f.area.commit(f, staging.Record{Op: staging.OpTruncate, File: f.id, Size: size})
}

// SetMode changes the mode that f shows. It stages nothing.
func (f *File) SetMode(mode fs.FileMode) {
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	f.mode = mode.Perm()
}

// SetModTime changes the time that f shows. It stages nothing.
func (f *File) SetModTime(t time.Time) {
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	f.modTime = t
}
