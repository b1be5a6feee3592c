// Package tiles reads an array that is stored as rectangular pieces.
//
// Everything here counts bytes: the last axis of a shape is the size of an element.
package tiles

import (
	"slices"
	"sync"

	"ztfs/mmapio"
)

// Box is the indices from Start up to End on each axis.
type Box struct{ Start, End []int64 }

// Shared returns the bytes that lie in both boxes.
func (b Box) Shared(other Box) int64 {
	size := int64(1)
	for i := range b.Start {
		size *= max(min(b.End[i], other.End[i])-max(b.Start[i], other.Start[i]), 0)
	}
	return size
}

// Tile is a box and its row-major bytes. It may reach past the array's end.
type Tile struct {
	Box
	Data mmapio.Source
}

// Cover calls visit with tiles that cover wanted exactly once, and perhaps with
// others. It is called concurrently. visit does not keep a tile.
type Cover func(wanted Box, visit func(Tile) error) error

// Assemble returns the row-major bytes of an array whose size fits an int64.
func Assemble(shape []int64, cover Cover) mmapio.Source {
	pitches := make([]int64, len(shape))
	size := int64(1)
	for i, length := range slices.Backward(shape) {
		pitches[i], size = size, size*length
	}
	return mmapio.Func(size, func(p []byte, off int64) error {
		c := copiers.Get().(*copier)
		defer copiers.Put(c)
		box := Box{make([]int64, len(shape)), slices.Clone(shape)}
		// Each box is some indices of one axis and all of the axes within, so it is contiguous in p.
		for len(p) > 0 {
			outer := slices.IndexFunc(pitches, func(pitch int64) bool { return off%pitch == 0 && pitch <= int64(len(p)) })
			for i := range shape {
				if box.Start[i], box.End[i] = off/pitches[i]%shape[i], shape[i]; i < outer {
					box.End[i] = box.Start[i] + 1
				}
			}
			count := min(int64(len(p))/pitches[outer], shape[outer]-box.Start[outer])
			box.End[outer] = box.Start[outer] + count
			dst := p[:count*pitches[outer]]
			if err := cover(box, func(tile Tile) error { return c.copyTile(dst, box, pitches, tile) }); err != nil {
				return err
			}
			p, off = p[len(dst):], off+int64(len(dst))
		}
		return nil
	})
}

// directRun is the shortest run that is worth a read of its own.
const directRun = 8 << 10

// An axis has count indices, which lie stride bytes apart in a tile and pitch bytes apart in the array.
type axis struct{ count, stride, pitch int64 }

// copier copies runs of a tile in order, and reads short ones through a window.
type copier struct {
	src      mmapio.Source
	axes     []axis // innermost first
	run, end int64

	window      []byte
	windowStart int64
	buffer      [128 << 10]byte
}

var copiers = sync.Pool{New: func() any { return new(copier) }}

// copyTile copies what tile has of box to dst, which starts where box does.
func (c *copier) copyTile(dst []byte, box Box, pitches []int64, tile Tile) error {
	c.src, c.axes, c.run, c.end, c.window = tile.Data, c.axes[:0], 1, 1, nil
	from, to, stride := int64(0), int64(0), int64(1)
	for i, pitch := range slices.Backward(pitches) {
		start := max(box.Start[i], tile.Start[i])
		count := min(box.End[i], tile.End[i]) - start
		switch {
		case count <= 0:
			return nil
		case stride == c.run && pitch == c.run:
			c.run *= count
		case count > 1:
			c.axes = append(c.axes, axis{count, stride, pitch})
		}
		from, to = from+(start-tile.Start[i])*stride, to+(start-box.Start[i])*pitch
		c.end += (count - 1) * stride
		stride *= tile.End[i] - tile.Start[i]
	}
	c.end += from
	return c.copyRuns(dst[to:], from, c.axes)
}

func (c *copier) copyRuns(dst []byte, from int64, axes []axis) error {
	if len(axes) == 0 {
		return c.read(dst[:c.run], from)
	}
	outer, inner := axes[len(axes)-1], axes[:len(axes)-1]
	for i := range outer.count {
		if err := c.copyRuns(dst[i*outer.pitch:], from+i*outer.stride, inner); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) read(run []byte, from int64) error {
	if len(run) >= directRun || len(c.axes) == 0 {
		return mmapio.ReadFull(c.src, run, from)
	}
	if c.window == nil || from+int64(len(run)) > c.windowStart+int64(len(c.window)) {
		c.window, c.windowStart = c.buffer[:min(int64(len(c.buffer)), c.end-from)], from
		if err := mmapio.ReadFull(c.src, c.window, from); err != nil {
			return err
		}
	}
	copy(run, c.window[from-c.windowStart:])
	return nil
}
