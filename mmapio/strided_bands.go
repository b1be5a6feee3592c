package mmapio

import (
	"cmp"
	"io"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// A row of a transposed matrix takes a few bytes from all over its source, so a
// read costs much the same whether it is of one row or of hundreds. Such an array
// is therefore gathered a band of rows at a time, and the latest bands are kept.
const (
	bandBytes    = 16 << 20
	keptBands    = 4 // for the whole process
	maxGatherers = 8 // of one band
)

// transposed reports whether the array is large and its rows interleave in the source.
func (s *strided) transposed() bool {
	outer := s.axes[0].distance()
	return s.size > gatherBytes && s.run < nearGap && outer > 0 &&
		slices.ContainsFunc(s.axes[1:], func(a axis) bool { return a.distance() > outer })
}

func (s *strided) fillFromBands(p []byte, off int64) error {
	length := int64(bandBytes)
	if row := s.axes[0].pitch; row < length {
		length -= length % row
	}
	for len(p) > 0 {
		start := off - off%length
		b := s.band(start, min(length, s.size-start))
		data, err := b.load()
		if err != nil {
			b.release(true)
			return err
		}
		n := copy(p, data[off-start:])
		b.release(false)
		p, off = p[n:], off+int64(n)
	}
	return nil
}

type band struct {
	of    *strided
	start int64
	load  func() ([]byte, error) // concurrent readers share one gathering
	data  *buffer
	users int // readers, and the list of kept bands
}

var bands struct {
	sync.Mutex
	kept []*band // the least recently used first
}

func (s *strided) band(start, length int64) *band {
	bands.Lock()
	defer bands.Unlock()
	var b *band
	if i := slices.IndexFunc(bands.kept, func(b *band) bool { return b.of == s && b.start == start }); i >= 0 {
		b = bands.kept[i]
		bands.kept = slices.Delete(bands.kept, i, i+1)
	} else {
		b = &band{of: s, start: start, data: newBuffer(int(length)), users: 1}
		b.load = sync.OnceValues(func() ([]byte, error) { return b.data.bytes, s.fill(b.data.bytes, start) })
		if len(bands.kept) == keptBands {
			bands.kept[0].drop()
		}
	}
	b.users++
	bands.kept = append(bands.kept, b)
	return b
}

// release ends a read of b. A band that failed is not kept.
func (b *band) release(failed bool) {
	bands.Lock()
	defer bands.Unlock()
	if failed {
		b.drop()
	}
	b.unuse()
}

func (b *band) drop() {
	if i := slices.Index(bands.kept, b); i >= 0 {
		bands.kept = slices.Delete(bands.kept, i, i+1)
		b.unuse()
	}
}

func (b *band) unuse() {
	if b.users--; b.users == 0 {
		b.data.free()
	}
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
