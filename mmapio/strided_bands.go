package mmapio

import (
	"slices"
	"sync"
)

// A row of a transposed matrix takes a few bytes from all over its source, so a
// read costs much the same whether it is of one row or of hundreds. Such an array
// is therefore gathered a band of rows at a time, and the latest bands are kept.
const (
	bandBytes = 8 << 20
	keptBands = 4 // for the whole process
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
			b.forget()
			return err
		}
		n := copy(p, data[off-start:])
		p, off = p[n:], off+int64(n)
	}
	return nil
}

type band struct {
	of    *strided
	start int64
	load  func() ([]byte, error) // concurrent readers share one gathering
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
		b = &band{s, start, sync.OnceValues(func() ([]byte, error) {
			data := make([]byte, length)
			return data, s.fill(data, start)
		})}
		bands.kept = slices.Delete(bands.kept, 0, len(bands.kept)/keptBands)
	}
	bands.kept = append(bands.kept, b)
	return b
}

func (b *band) forget() {
	bands.Lock()
	defer bands.Unlock()
	bands.kept = slices.DeleteFunc(bands.kept, func(kept *band) bool { return kept == b })
}
