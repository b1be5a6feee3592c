package overlay

import (
	"io/fs"
	"math/rand/v2"
	"slices"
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
	area       *Area
	id, number uint64
	origin     string // the base's file that it began as, if any

	// The rest is guarded by area.mu.
	path      string // empty once it has lost its name
	content   content
	data      uint64 // the number of its data file; 0 if it has none
	dataSince uint64 // the version at which it got that file
	epoch     *epoch // nil unless a snapshot may read that file
	edited    bool
	declared  bool  // the journal knows it
	lost      spans // the bytes whose write failed unnoticed
	journaled completeness
	opens     int
	version   uint64
	started   uint64
	mode      fs.FileMode // shown, but neither stored nor packed
	modTime   time.Time   // likewise
}

// Info describes a [File].
type Info struct {
	// ID is unique in the area.
	ID uint64
	// Number is unique too, and outlasts the File that stands for an unchanged file of the base.
	Number  uint64
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
	// Version changes whenever the bytes do.
	Version uint64
	// Started is the version at which it was made, or last truncated.
	Started uint64
}

// Info describes f.
func (f *File) Info() Info {
	f.area.mu.RLock()
	defer f.area.mu.RUnlock()
	return f.info()
}

func (f *File) info() Info {
	return Info{
		ID: f.id, Number: f.number, Size: f.content.size, Mode: f.mode, ModTime: f.modTime,
		Version: f.version, Started: f.started,
	}
}

// Size returns the present size.
func (f *File) Size() int64 { return f.Info().Size }

// Unlinked reports whether f has lost its name, so that no pack will see it.
func (f *File) Unlinked() bool {
	f.area.mu.RLock()
	defer f.area.mu.RUnlock()
	return f.path == ""
}

// Original returns the base's data that f began as, or nil once f has been edited.
func (f *File) Original() mmapio.Source {
	f.area.mu.RLock()
	defer f.area.mu.RUnlock()
	if f.edited {
		return nil
	}
	return f.content.origin
}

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
	c := f.content
	p, end := mmapio.Clip(p, off, c.size)
	staged := c.written.within(off, off+int64(len(p)))
	f.area.mu.RUnlock()
	if err := c.fill(p, off, staged); err != nil {
		return 0, err
	}
	return len(p), end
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
	f.area.amending.RLock()
	defer f.area.amending.RUnlock()
	for m, amended := range f.area.amendments {
		if amended == f {
			p = slices.Clone(p)
			m.carryInto(p, off)
		}
	}
	if err := f.area.withRoom(func() error { return f.write(p, off) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *File) write(p []byte, off int64) error {
	a := f.area
	a.writing.RLock()
	defer a.writing.RUnlock()
	for _, pin := range a.pins[f] {
		if err := pin.save(off, off+int64(len(p))); err != nil {
			return err
		}
	}
	data, err := f.announce(off, off+int64(len(p)))
	if err != nil {
		return err
	}
	err = a.store.WriteData(data, p, off)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil && f.data == data { // Otherwise a truncation has overtaken the write.
		err = a.commit(f, staging.Record{Op: staging.OpWrite, File: f.id, Data: data, Offset: off, Size: int64(len(p))})
	}
	if err != nil {
		a.advance(f.path) // Some of the bytes may have arrived.
	}
	return err
}

// announce prepares for a write to [start, end), and returns the data file that takes it.
func (f *File) announce(start, end int64) (data uint64, err error) {
	a := f.area
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.claim(); err != nil {
		return 0, err
	}
	if err := a.store.Reserve(); err != nil {
		return 0, err
	}
	if f.data == 0 {
		// At random, so that it is no other writer's if the folder is removed and made again.
		f.data, f.dataSince, f.epoch = 1+rand.Uint64N(1<<52), a.version, nil
	}
	if f.epoch != nil {
		f.epoch.written.add(start, end)
	}
	return f.data, nil
}

// Truncate sets the size.
func (f *File) Truncate(size int64) error {
	if size < 0 || size > maxFileSize {
		return syscall.EFBIG
	}
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	if size == f.content.size {
		f.lost.clip(size) // The kernel's file was longer.
		f.area.journalLoss(f)
		return nil
	}
	return f.area.commit(f, staging.Record{Op: staging.OpTruncate, File: f.id, Size: size})
}

// SetMode changes the mode that f shows. It stages nothing.
func (f *File) SetMode(mode fs.FileMode) {
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	f.area.keep(f.path)
	f.mode = mode.Perm()
}

// SetModTime changes the time that f shows. It stages nothing.
func (f *File) SetModTime(t time.Time) {
	f.area.mu.Lock()
	defer f.area.mu.Unlock()
	f.area.keep(f.path)
	f.modTime = t
}
