package mmapio

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
)

const (
	// nearGap is the widest gap that costs less to read than a system call to skip it.
	nearGap = 4 << 10
	// gatherBytes is how much of the source is held at a time: it stays in the second-level cache.
	gatherBytes = 128 << 10
)

// Strided returns the row-major bytes of an array whose element [i, j, ...] is
// the itemSize bytes of src at offset + i*strides[0] + j*strides[1] + .... A
// stride may be zero or negative. If an element lies outside src, the result is [Broken].
func Strided(src Source, offset int64, itemSize int, shape, strides []int64) Source {
	if slices.Contains(shape, 0) {
		return Zeros(0)
	}
	size, ok := stridedSize(src.Size(), offset, int64(itemSize), shape, strides)
	if !ok {
		return Broken(size, fmt.Errorf("an array of shape %v with strides %v at offset %d lies outside its %d bytes of storage",
			shape, strides, offset, src.Size()))
	}
	if err := Err(src); err != nil {
		return Broken(size, err)
	}
	run, axes := simplify(int64(itemSize), shape, strides)
	if len(axes) == 0 {
		return Slice(src, offset, size)
	}
	s := &strided{src: src, offset: offset, size: size, run: run, axes: axes}
	return Func(size, s.fill)
}

// stridedSize returns the size of an array that is not empty, or 0 if that
// overflows, and whether the array lies within its storage.
func stridedSize(storage, offset, itemSize int64, shape, strides []int64) (int64, bool) {
	size := itemSize
	for _, count := range shape {
		if count < 0 || size > math.MaxInt64/count {
			return 0, false
		}
		size *= count
	}
	if len(strides) != len(shape) || offset < 0 || offset > storage-itemSize {
		return size, false
	}
	below, above := offset, storage-itemSize-offset
	for i, stride := range strides {
		switch steps := shape[i] - 1; {
		case steps == 0:
		case stride > above/steps || stride < -(below/steps):
			return size, false
		case stride > 0:
			above -= stride * steps
		default:
			below += stride * steps
		}
	}
	return size, true
}

// An axis has count indices, which lie stride bytes apart in the source and pitch bytes apart in the result.
type axis struct{ count, stride, pitch int64 }

func (a axis) distance() int64 { return max(a.stride, -a.stride) }

func widestFirst(a, b axis) int { return cmp.Compare(b.distance(), a.distance()) }

func outermostFirst(a, b axis) int { return cmp.Compare(b.pitch, a.pitch) }

// simplify describes an array by the longest contiguous runs and the fewest axes.
func simplify(itemSize int64, shape, strides []int64) (run int64, axes []axis) {
	run, pitch := itemSize, itemSize
	for i, count := range slices.Backward(shape) {
		switch inner := len(axes) - 1; {
		case count == 1:
		case inner < 0 && strides[i] == run:
			run *= count
		case inner >= 0 && strides[i] == axes[inner].stride*axes[inner].count:
			axes[inner].count *= count
		default:
			axes = append(axes, axis{count, strides[i], pitch})
		}
		pitch *= count
	}
	slices.Reverse(axes)
	return run, axes
}

// strided is an array of runs, each of which is contiguous in src.
type strided struct {
	src               Source
	offset, size, run int64
	axes              []axis // outermost first
}

// origin returns where the byte at off lies in the source.
func (s *strided) origin(off int64) int64 {
	at := s.offset + off%s.run
	for _, a := range s.axes {
		at += off / a.pitch % a.count * a.stride
	}
	return at
}

// fill cuts the range into boxes: some indices of one axis, and all of those within it.
func (s *strided) fill(p []byte, off int64) error {
	g := gatherers.Get().(*gatherer)
	defer gatherers.Put(g)
	for len(p) > 0 {
		var err error
		n := int64(len(p))
		if i := slices.IndexFunc(s.axes, func(a axis) bool { return off%a.pitch == 0 && n >= a.pitch }); i < 0 {
			n = min(n, s.run-off%s.run)
			err = ReadFull(s.src, p[:n], s.origin(off))
		} else {
			box := append(g.box[:0], s.axes[i:]...)
			outer := &box[0]
			outer.count = min(n/outer.pitch, outer.count-off/outer.pitch%outer.count)
			n = outer.count * outer.pitch
			slices.SortFunc(box, widestFirst)
			err = s.gatherBox(p[:n], s.origin(off), box, g)
		}
		if err != nil {
			return err
		}
		p, off = p[n:], off+n
	}
	return nil
}

type gatherer struct {
	buffer [gatherBytes + gatherBytes/4]byte // with room for [padded]
	// box is what is gathered, and tile the part of it that is in buffer. Each axis at least doubles a size that fits int64.
	box, tile [64]axis
}

var gatherers = sync.Pool{New: func() any { return new(gatherer) }}

// gather reads the box whose first run is at origin. Its axes come widest first,
// so it goes through the source in order, whatever the order of the result.
func (s *strided) gather(dst []byte, origin int64, box []axis, g *gatherer) error {
	if len(box) == 0 {
		return ReadFull(s.src, dst[:s.run], origin)
	}
	outer, inner := box[0], box[1:]
	_, span, near := footprint(inner, s.run)
	spacing := outer.distance()
	if spacing-span > nearGap {
		near, spacing = near && len(inner) > 0, span
	}
	tiled, batch := near && span+spacing <= gatherBytes, int64(1)
	if tiled {
		batch += (gatherBytes - span) / max(spacing, 1)
	}
	for i := int64(0); i < outer.count; i += batch {
		var err error
		if dst, origin := dst[i*outer.pitch:], origin+i*outer.stride; tiled {
			tile := append(g.tile[:0], box...)
			tile[0].count = min(batch, outer.count-i)
			err = s.gatherTile(dst, origin, tile, g.buffer[:])
		} else {
			err = s.gather(dst, origin, inner, g)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// gatherTile reads a box into buffer, without the gaps of its first axis if they
// are far, and copies it from there. It does that in the order of the result,
// since writes far apart would evict each other from the processor's cache.
func (s *strided) gatherTile(dst []byte, origin int64, tile []axis, buffer []byte) error {
	reads, stride := int64(1), tile[0].stride
	before, span, near := footprint(tile, s.run)
	if !near {
		before, span, _ = footprint(tile[1:], s.run)
		reads, tile[0].stride = tile[0].count, padded(span)
	}
	for i := range reads {
		if err := ReadFull(s.src, buffer[i*tile[0].stride:][:span], origin+i*stride-before); err != nil {
			return err
		}
	}
	slices.SortFunc(tile, outermostFirst)
	scatter(dst, buffer, before, tile, s.run)
	return nil
}

// padded keeps rows from lying a large power of two apart, where they would share a few sets of the processor's cache.
func padded(span int64) int64 {
	const cacheLine = 64
	if span%(4*cacheLine) == 0 {
		return span + cacheLine
	}
	return span
}

// footprint returns how many bytes of the source a box covers before its first
// run and in all, and whether its runs lie near enough to be read as one.
func footprint(box []axis, run int64) (before, span int64, near bool) {
	span, near = run, true
	for _, a := range slices.Backward(box) {
		near = near && a.distance()-span <= nearGap
		before += max(-a.stride, 0) * (a.count - 1)
		span += a.distance() * (a.count - 1)
	}
	return before, span, near
}
