package mmapio

import (
	"io"
)

const (
	writeBuffer = 1 << 20
	// copyStep is how much goes to the file between two starts of writeback.
	copyStep = 16 << 20
)

// Target is where a [Writer] puts its bytes: an [Output], or a stand-in for one.
type Target interface {
	io.WriterAt
	Truncate(size int64) error
}

// Writer appends to an empty file through a buffer. The first error sticks, so
// a caller may check only that of a later call or of Flush.
type Writer struct {
	// Progress, if set, is told the size of the file as it grows.
	Progress func(written int64)

	target   Target
	buffer   []byte
	flushed  int64 // bytes that the target holds
	started  int64 // bytes whose writeback has been started
	copyByGo bool  // the kernel has declined to copy a range
	err      error
}

// NewWriter returns a writer that starts at offset 0 of target.
func NewWriter(target Target) *Writer {
	return &Writer{target: target, buffer: make([]byte, 0, writeBuffer)}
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

// Copy appends src. Large plain ranges of files are left to the kernel, which
// copies them without a trip through Go, or shares their blocks.
func (w *Writer) Copy(src Source) error {
	for off := int64(0); off < src.Size() && w.err == nil; {
		if n := w.copyInKernel(src, off); n > 0 {
			off += n
			continue
		}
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
		w.flushed, w.started = off, min(w.started, off)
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
	if len(w.buffer) == cap(w.buffer) {
		_ = w.Flush() // The error sticks.
	}
	used := len(w.buffer)
	w.buffer = w.buffer[:used+int(min(n, int64(cap(w.buffer)-used)))]
	return w.buffer[used:]
}

// copyInKernel appends the extent of src at off, if there is one that is worth a
// system call, and returns how many bytes that took care of.
func (w *Writer) copyInKernel(src Source, off int64) int64 {
	out, isFile := w.target.(*Output)
	extent, isPlain := Locate(src, off)
	if !isFile || !isPlain || w.copyByGo || extent.Length < writeBuffer || w.Flush() != nil {
		return 0
	}
	extent.Length = min(extent.Length, copyStep)
	var n int64
	w.err = out.disk.do("copy", out.file.Name(), func() error {
		n = copyRange(out.file, w.flushed, extent)
		return extent.File.Check()
	})
	w.copyByGo = n == 0
	w.advance(n)
	return n
}

// advance also starts writeback, so that the disk works while we do and the
// final sync has little left.
func (w *Writer) advance(n int64) {
	w.flushed += n
	if out, ok := w.target.(*Output); ok && w.flushed-w.started >= copyStep {
		startWriteback(out.file, w.started, w.flushed-w.started)
		w.started = w.flushed
	}
	if w.Progress != nil {
		w.Progress(w.flushed)
	}
}
