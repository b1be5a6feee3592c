package mmapio

import (
	"cmp"
	"errors"
	"io"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

// A row of a transposed matrix takes a few bytes from all over its source, so a
// read costs much the same whether it is of one row or of hundreds. Such an array
// is therefore gathered a band of rows at a time, and the cache keeps the bands.
const (
	bandBytes    = 16 << 20
	maxBands     = 1 << 20 // Only a broadcast has more, and their list would be huge.
	maxGatherers = 8       // of one band
)

// spareCache keeps the bands of callers that have no cache, such as the writer of a format.
var spareCache = NewCache(2*bandBytes, "")

// Strided is [Strided] for an array that may be transposed, and will be read a little at a time.
func (c *Cache) Strided(src Source, offset int64, itemSize int, shape, strides []int64) Source {
	array := Strided(src, offset, itemSize, shape, strides)
	if Err(array) != nil || array.Size() <= gatherBytes {
		return array
	}
	run, axes := simplify(int64(itemSize), shape, strides)
	if run >= nearGap || !interleaved(axes) {
		return array
	}
	row := axes[0].pitch
	if row > bandBytes {
		row = run
	}
	return c.Bands(array.Size(), row, bandBytes/row, func(dst []byte, off int64) error {
		if err := checkFirst(src, array.Size()); err != nil {
			return err
		}
		return ReadFull(array, dst, off)
	})
}

// FromColumnMajor is [Cache.FromColumnMajor] for a caller that has no cache.
var FromColumnMajor = spareCache.FromColumnMajor

// FromColumnMajor returns the row-major bytes of an array that src holds in Fortran's order.
func (c *Cache) FromColumnMajor(src Source, itemSize int64, shape ...int64) Source {
	strides, stride := make([]int64, len(shape)), itemSize
	for i, length := range shape {
		strides[i], stride = stride, stride*length
	}
	return c.Strided(src, 0, int(itemSize), shape, strides)
}

// interleaved reports whether an array's rows interleave in its source.
func interleaved(axes []axis) bool {
	return len(axes) > 1 && axes[0].distance() > 0 &&
		slices.ContainsFunc(axes[1:], func(a axis) bool { return a.distance() > axes[0].distance() })
}

// Bands returns a source of rows that fill makes up to height at a time, or fewer in a small cache.
func (c *Cache) Bands(size, rowBytes, height int64, fill func(dst []byte, off int64) error) Source {
	c = cmp.Or(c, spareCache)
	band := max(min(height, c.size/2/rowBytes), 1) * rowBytes
	if size/band > maxBands {
		return Broken(size, Mark(errors.ErrUnsupported, errors.New("it is too large to transpose")))
	}
	var ends []int64
	for start := int64(0); start < size; start += band {
		ends = append(ends, min(start+band, size))
	}
	return c.Frames(ends, func(i int, dst []byte) error { return fill(dst, int64(i)*band) })
}

// gatherBox shares a large box of a plain file among the cores. It takes thousands
// of small reads, so the file is checked for changes once, after them all.
func (s *strided) gatherBox(dst []byte, origin int64, box []axis, g *gatherer) error {
	extent, ok := Locate(s.src, 0)
	if !ok || extent.File.file == nil || extent.Length < s.src.Size() || len(dst) < 8*gatherBytes {
		return s.gather(dst, origin, box, g)
	}
	unchecked := *s
	unchecked.src = io.NewSectionReader(extent.File.file, extent.Offset, extent.Length)
	var workers errgroup.Group
	outer := box[0]
	share := (outer.count-1)/int64(min(runtime.GOMAXPROCS(0), maxGatherers)) + 1
	for first := int64(0); first < outer.count; first += share {
		workers.Go(func() error {
			g := gatherers.Get().(*gatherer)
			defer gatherers.Put(g)
			part := append(g.box[:0], box...)
			part[0].count = min(share, outer.count-first)
			return unchecked.gather(dst[first*outer.pitch:], origin+first*outer.stride, part, g)
		})
	}
	err := workers.Wait()
	return cmp.Or(extent.File.Check(), err)
}
