// Package mmapio supplies bytes: local and remote files, slices and joins of them,
// a cache of decoded data, and a buffered writer. It knows nothing of tensors.
package mmapio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// Source is a run of bytes whose size is known without reading them. ReadAt is
// safe for concurrent use, and returns io.EOF only for a read that passes Size.
type Source interface {
	io.ReaderAt
	Size() int64
}

// Extent is a plain range of a file.
type Extent struct {
	File           *File
	Offset, Length int64
}

// Locate returns the plain range of a file that holds the bytes of src from off
// on, for replies without a copy and for copy_file_range. It may end before src does.
func Locate(src Source, off int64) (Extent, bool) {
	if l, ok := src.(interface{ Locate(int64) (Extent, bool) }); ok && off < src.Size() {
		return l.Locate(off)
	}
	return Extent{}, false
}

// Clip shortens p to the bytes that a source of the given size has at off. Its
// error is the one that ReadAt must return after filling the result.
func Clip(p []byte, off, size int64) ([]byte, error) {
	switch {
	case off < 0:
		return nil, errors.New("read at a negative offset")
	case len(p) > 0 && int64(len(p)) > size-off:
		return p[:max(size-off, 0)], io.EOF
	}
	return p, nil
}

// ReadFull fills p from src at off, or fails with something other than io.EOF.
func ReadFull(src io.ReaderAt, p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	n, err := src.ReadAt(p, off)
	switch {
	case n == len(p) && (err == nil || errors.Is(err, io.EOF)):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return fmt.Errorf("%d bytes at offset %d: %w", len(p), off, io.ErrUnexpectedEOF)
	}
	return err
}

// ReadAll returns the bytes of src. The caller has checked that its size is sensible.
func ReadAll(src Source) ([]byte, error) {
	p := make([]byte, src.Size())
	return p, ReadFull(src, p, 0)
}

// Head returns the first n bytes of src, or all if it has fewer.
func Head(src Source, n int64) ([]byte, error) { return ReadAll(Slice(src, 0, min(n, src.Size()))) }

// EachChunk gives visit all bytes of src in order, at most size at a time. visit must not keep them.
func EachChunk(src Source, size int64, visit func(chunk []byte, off int64) error) error {
	buffer := make([]byte, min(src.Size(), size))
	for off := int64(0); off < src.Size(); off += size {
		chunk := buffer[:min(src.Size()-off, size)]
		if err := ReadFull(src, chunk, off); err != nil {
			return err
		}
		if err := visit(chunk, off); err != nil {
			return err
		}
	}
	return nil
}

// Count returns how often a word that cannot overlap itself occurs in src. It needs little memory.
func Count(src Source, word string) (count int64, err error) {
	const step = 256 << 10
	buffer := make([]byte, min(src.Size(), int64(step+len(word)-1)))
	for off := int64(0); off < src.Size() && err == nil; off += step {
		chunk, _ := Clip(buffer, off, src.Size())
		err = ReadFull(src, chunk, off)
		count += int64(bytes.Count(chunk, []byte(word)))
	}
	return count, err
}

// NewReader reads src from start to end.
func NewReader(src Source) *io.SectionReader { return io.NewSectionReader(src, 0, src.Size()) }

// Bytes returns a source that holds p.
func Bytes(p []byte) Source { return bytes.NewReader(p) }

// Func returns a source whose bytes fill computes. fill is called only for
// non-empty ranges within size, and must fill all of p or fail.
func Func(size int64, fill func(p []byte, off int64) error) Source { return &computed{size, fill} }

type computed struct {
	size int64
	fill func(p []byte, off int64) error
}

func (c *computed) Size() int64 { return c.size }

func (c *computed) ReadAt(p []byte, off int64) (int, error) {
	p, end := Clip(p, off, c.size)
	if len(p) > 0 {
		if err := c.fill(p, off); err != nil {
			return 0, err
		}
	}
	return len(p), end
}

// Zeros returns a source of size zero bytes.
func Zeros(size int64) Source {
	return Func(size, func(p []byte, _ int64) error {
		clear(p)
		return nil
	})
}

// Broken returns a source that is known to be unreadable, for the given cause.
func Broken(size int64, cause error) Source { return &broken{size, cause} }

// Err returns the cause of a [Broken] source, so that opening it can fail
// before a reader that maps it gets SIGBUS. It returns nil for any other.
func Err(src Source) error {
	if b, ok := src.(*broken); ok {
		return b.cause
	}
	return nil
}

type broken struct {
	size  int64
	cause error
}

func (b *broken) Size() int64                       { return b.size }
func (b *broken) ReadAt([]byte, int64) (int, error) { return 0, b.cause }
