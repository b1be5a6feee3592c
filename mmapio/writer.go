package mmapio

import (
	"cmp"
	"io"
	"os"
	"slices"
)

const (
	writeBuffer = 1 << 20
	// copyStep is how much goes to the file between two starts of writeback.
	copyStep = 8 << 20
	// diskBlock is the usual unit in which a filesystem shares data.
	diskBlock = 4 << 10
)

// Target is where a [Writer] puts its bytes.
type Target interface {
	io.WriterAt
	Truncate(size int64) error
}

// fileTarget is a [Target] that the kernel can copy into, allocate and write back.
type fileTarget interface {
	OS() *os.File
	// Copy runs one copy by the kernel, or says why not.
	Copy(run func() error) error
}

// Writer appends to an empty file through a buffer. The first error sticks, so
// a caller may check only that of a later call or of Flush.
type Writer struct {
	// Progress, if set, is told the size of the file as it grows.
	Progress func(written int64)

	target   Target
	file     *os.File // the target's, if it has one
	buffer   []byte
	flushed  int64 // bytes that the target holds
	started  int64 // bytes whose writeback has been started
	reserved int64 // bytes that have their place on the disk
	// byKernel says that the filesystem may share blocks or copy on its server, and has not declined to.
	byKernel bool
	err      error
}

// NewWriter returns a writer that starts at offset 0 of target.
func NewWriter(target Target) *Writer {
	w := &Writer{target: target}
	if plain, ok := target.(fileTarget); ok {
		w.file = plain.OS()
		w.byKernel = !onlyCopies(w.file)
	}
	return w
}

// Offset returns the number of bytes written so far.
func (w *Writer) Offset() int64 { return w.flushed + int64(len(w.buffer)) }

// Write appends p.
func (w *Writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && w.err == nil; {
		rest = rest[copy(w.grow(int64(len(rest))), rest):]
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

// Pad appends zeros up to the next multiple of alignment.
func (w *Writer) Pad(alignment int64) error {
	return w.Copy(Zeros((alignment - w.Offset()%alignment) % alignment))
}

// Copy appends src. Large plain ranges of files are left to the kernel, where that gains anything.
func (w *Writer) Copy(src Source) error {
	for off := int64(0); off < src.Size() && w.err == nil; {
		if n := w.copyInKernel(src, off); n > 0 {
			off += n
			continue
		}
		w.reserve(src.Size() - off)
		if room := w.grow(src.Size() - off); w.err == nil {
			w.err = ReadFull(src, room, off)
			off += int64(len(room))
		}
	}
	return w.err
}

// WriteAt overwrites bytes that were written earlier, such as a header's placeholder.
func (w *Writer) WriteAt(p []byte, off int64) (n int, err error) {
	if off >= w.flushed && w.err == nil {
		return copy(w.buffer[off-w.flushed:], p), nil
	}
	if w.Flush() == nil {
		n, w.err = w.target.WriteAt(p, off)
	}
	return n, w.err
}

// Rewind takes back everything written from off on.
func (w *Writer) Rewind(off int64) error {
	if off < w.flushed && w.err == nil {
		w.err = w.target.Truncate(off)
		w.flushed, w.started, w.reserved = off, min(w.started, off), off
	}
	w.buffer = w.buffer[:max(off-w.flushed, 0)]
	return w.err
}

// Flush hands the buffer to the target.
func (w *Writer) Flush() error {
	if len(w.buffer) > 0 && w.err == nil {
		_, w.err = w.target.WriteAt(w.buffer, w.flushed)
		w.advance(int64(len(w.buffer)))
	}
	w.buffer = w.buffer[:0]
	return w.err
}

// grow extends the buffer by up to n bytes, and returns them.
func (w *Writer) grow(n int64) []byte {
	if len(w.buffer) == writeBuffer {
		_ = w.Flush() // The error sticks.
	}
	used := len(w.buffer)
	more := int(min(n, int64(writeBuffer-used)))
	w.buffer = slices.Grow(w.buffer, more)[:used+more] // A small file needs no large buffer.
	return w.buffer[used:]
}

// reserve allocates some of the next n bytes at once, which spares ext4 doing so
// block by block and makes a copy a quarter faster. Blocks that may be shared need none.
func (w *Writer) reserve(n int64) {
	if w.file != nil && !w.byKernel && n >= writeBuffer && w.Offset() >= w.reserved {
		w.reserved = w.Offset() + min(n, copyStep)
		allocate(w.file, w.Offset(), w.reserved-w.Offset())
	}
}

// copyInKernel appends the extent of src at off, if there is one that is worth a
// system call, and returns how many bytes that took care of.
func (w *Writer) copyInKernel(src Source, off int64) (n int64) {
	if !w.byKernel {
		return 0
	}
	extent, isPlain := Locate(src, off)
	if !isPlain {
		if extent, isPlain = w.openScratch(src, off); isPlain {
			defer extent.File.Close()
		}
	}
	if !isPlain || extent.Length < writeBuffer || w.Flush() != nil {
		return 0
	}
	// Only a range that starts on a block is shared, and few tensors do. So the odd bytes go first.
	extent.Length = min(extent.Length, cmp.Or(-w.flushed&(diskBlock-1), copyStep))
	w.err = w.target.(fileTarget).Copy(func() error {
		n = copyRange(w.file, w.flushed, extent)
		return extent.File.Check()
	})
	w.byKernel = n > 0
	w.advance(n)
	return n
}

// advance also starts writeback, so that the disk works while we do and the
// final sync has little left.
func (w *Writer) advance(n int64) {
	w.flushed += n
	if w.file != nil && w.flushed-w.started >= copyStep {
		startWriteback(w.file, w.started, w.flushed-w.started)
		w.started = w.flushed
	}
	if w.Progress != nil {
		w.Progress(w.flushed)
	}
}
