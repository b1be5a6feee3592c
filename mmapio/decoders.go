package mmapio

import (
	"errors"
	"fmt"
	"io"
)

// Stream returns a source that decodes only forwards. open starts it from the
// beginning; a reader of [OpenZstd] then shares the cache's room for windows. If the reader does not end cleanly at size, reading the last block fails.
func (c *Cache) Stream(size int64, open func() (io.ReadCloser, error)) Source {
	return c.newStream(size, slotSize, &readerDecoder{cache: c, size: size, open: open})
}

// Resumable returns a stream that can be re-entered at any block already passed. decode
// fills dst (blockSize bytes, fewer for the last block) from position (0 for the first
// block) and returns the next block's position.
func (c *Cache) Resumable(size int64, blockSize int, decode func(position int64, dst []byte) (next int64, err error)) Source {
	perSlot := max(slotSize/blockSize, 1)
	return c.newStream(size, int64(perSlot*blockSize), &resumableDecoder{pieceSize: blockSize, decodePiece: decode})
}

type readerDecoder struct {
	cache  *Cache
	size   int64
	open   func() (io.ReadCloser, error)
	reader io.ReadCloser
}

func (d *readerDecoder) entry(int) int { return 0 }

func (d *readerDecoder) decode(i int, dst []byte) error {
	if i == 0 {
		d.close()
		reader, err := d.open()
		if err != nil {
			return err
		}
		if z, ok := reader.(*zstdReader); ok {
			z.cache = d.cache
		}
		d.reader = reader
	}
	return fillFromStream(d.reader, dst, int64(i)*slotSize, d.size)
}

func (d *readerDecoder) close() {
	if reader := d.reader; reader != nil {
		d.reader = nil
		reader.Close()
	}
}

// DecodeAll fills dst with all that a decoder gives, and reads on to its end, where the checksum is.
func DecodeAll(dst []byte, decoder io.Reader) error {
	return fillFromStream(decoder, dst, 0, int64(len(dst)))
}

// fillFromStream fills dst from r, which is at offset off of a stream that should end
// at size. It is not io.ReadFull, which drops an error that comes with the last bytes.
func fillFromStream(r io.Reader, dst []byte, off, size int64) (err error) {
	for len(dst) > 0 && err == nil {
		var n int
		n, err = r.Read(dst)
		dst, off = dst[n:], off+int64(n)
	}
	if off == size && err == nil {
		if _, err = io.ReadFull(r, make([]byte, 1)); err == nil {
			return errTooLong(size)
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case off < size:
		return errTooShort(off, size)
	}
	return nil
}

func errTooShort(have, size int64) error {
	return fmt.Errorf("the compressed data ends after %d of its declared %d bytes; download or copy the file again", have, size)
}

func errTooLong(size int64) error {
	return fmt.Errorf("the compressed data inflates past its declared %d bytes; download or copy the file again", size)
}

// resumableDecoder makes each block of the cache from one or more of its caller's pieces.
type resumableDecoder struct {
	pieceSize   int
	decodePiece func(position int64, dst []byte) (next int64, err error)
	ends        []int64 // the position after each block passed
}

func (d *resumableDecoder) entry(i int) int { return min(i, len(d.ends)) }

func (d *resumableDecoder) decode(i int, dst []byte) (err error) {
	var position int64
	if i > 0 {
		position = d.ends[i-1]
	}
	for len(dst) > 0 {
		n := min(len(dst), d.pieceSize)
		if position, err = d.decodePiece(position, dst[:n:n]); err != nil {
			return err
		}
		dst = dst[n:]
	}
	if i == len(d.ends) {
		d.ends = append(d.ends, position)
	}
	return nil
}

func (d *resumableDecoder) close() {}
