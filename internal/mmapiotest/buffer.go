// Package mmapiotest holds what tests put in the place of files.
package mmapiotest

import "slices"

// Buffer is a file in memory.
type Buffer struct{ Data []byte }

// WriteAt writes p at off, growing the buffer as needed.
func (b *Buffer) WriteAt(p []byte, off int64) (int, error) {
	_ = b.Truncate(max(int64(len(b.Data)), off+int64(len(p))))
	return copy(b.Data[off:], p), nil
}

// Truncate sets the size.
func (b *Buffer) Truncate(size int64) error {
	old := min(len(b.Data), int(size))
	b.Data = slices.Grow(b.Data[:old], int(size)-old)[:size]
	clear(b.Data[old:])
	return nil
}
