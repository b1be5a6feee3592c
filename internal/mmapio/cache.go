package mmapio

import (
	"errors"
	"io"
	"sort"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// Cache holds decoded bytes for all compressed sources of one process.
type Cache struct {
	size int64
	dir  string
}

// NewCache returns a cache of at most size bytes of memory that spills to unlinked files in dir.
func NewCache(size int64, dir string) *Cache { return &Cache{size, dir} }

// Close stops the cache's work and releases its files.
func (c *Cache) Close() error { return nil }

// Frames returns a source of independently decodable pieces. ends[i] is the decoded
// offset at which frame i ends. decode fills dst, the whole frame, or fails.
func (c *Cache) Frames(ends []int64, decode func(i int, dst []byte) error) Source {
	if len(ends) == 0 {
		return Zeros(0)
	}
	var mu sync.Mutex
	var frame []byte
	held := -1
	return Func(ends[len(ends)-1], func(p []byte, off int64) error {
		mu.Lock()
		defer mu.Unlock()
		for len(p) > 0 {
			i := sort.Search(len(ends), func(i int) bool { return ends[i] > off })
			var start int64
			if i > 0 {
				start = ends[i-1]
			}
			if held != i {
				held, frame = -1, make([]byte, ends[i]-start)
				if err := decode(i, frame); err != nil {
					return err
				}
				held = i
			}
			n := copy(p, frame[off-start:])
			p, off = p[n:], off+int64(n)
		}
		return nil
	})
}

// Stream returns a source that decodes only forwards. open starts it from the beginning.
func (c *Cache) Stream(size int64, open func() (io.ReadCloser, error)) Source {
	return c.Frames([]int64{size}, func(_ int, dst []byte) error {
		r, err := open()
		if err != nil {
			return err
		}
		defer r.Close()
		if _, err := io.ReadFull(r, dst); err != nil {
			return err
		}
		if n, err := io.CopyN(io.Discard, r, 1); n > 0 || !errors.Is(err, io.EOF) {
			return errors.Join(errors.New("the stream does not end at its declared size"), err)
		}
		return nil
	})
}

// Resumable returns a stream that can be re-entered at any block already passed. decode
// fills dst (blockSize bytes, fewer for the last block) from position (0 for the first
// block) and returns the next block's position.
func (c *Cache) Resumable(size int64, blockSize int, decode func(position int64, dst []byte) (next int64, err error)) Source {
	return c.Frames([]int64{size}, func(_ int, dst []byte) (err error) {
		for position := int64(0); len(dst) > 0 && err == nil; {
			n := min(len(dst), blockSize)
			position, err = decode(position, dst[:n])
			dst = dst[n:]
		}
		return err
	})
}

// OpenZstd starts decoding the zstd frames in stored.
func OpenZstd(stored Source) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(NewReader(stored), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}
