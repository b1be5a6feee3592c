package quant

import (
	"errors"
	"fmt"
	"sync"

	"ztfs/formats/internal/vector"
	"ztfs/mmapio"
)

// The size of the bands in which a transposed matrix is gathered and cached.
const (
	minBand, maxBand = 128 << 10, 8 << 20 // bytes
	maxBandWidth     = 1024               // words
)

// A strip holds some rows of a band: enough to fill whole cache lines of the result, even as nibbles.
type strip [128 * 4 * maxBandWidth]byte

var strips = sync.Pool{New: func() any { return new(strip) }}

// transposition turns each column of a stack of matrices of 32-bit words into one line of the result.
type transposition struct {
	src           mmapio.Source
	rows, columns int64
	line          int64 // bytes
	// place puts height rows, from row on, in the lines of dst. It may overwrite the strip.
	place func(dst []byte, s *strip, row, height, width int)
}

// transpose swaps the axes of each matrix, of rows by columns 32-bit words, of a stack that is not empty.
func (ck *checkpoint) transpose(src mmapio.Source, rows, columns int64) mmapio.Source {
	return ck.inBands(transposition{src, rows, columns, 4 * rows, func(dst []byte, s *strip, row, height, width int) {
		vector.Transpose(dst[4*row:], 4*int(rows), s[:], 4*width, height, width)
	}})
}

// transposeNibbles is transpose for words that hold eight columns of 4-bit codes, each at one of the places.
// The rows of the result are padded to whole words.
func (ck *checkpoint) transposeNibbles(src mmapio.Source, rows, columns int64, places [8]int) mmapio.Source {
	rowBytes := 4 * int(ceilDiv(rows, 8))
	line := 8 * int64(rowBytes)
	return ck.inBands(transposition{src, rows, columns, line, func(dst []byte, s *strip, row, height, width int) {
		eights, stride := (height+7)/8, 4*width
		for i := range eights {
			vector.TransposeNibbles(s[8*i*stride:][:8*stride])
		}
		for k, place := range places {
			vector.Transpose(dst[k*rowBytes+row/2:], 8*rowBytes, s[place*stride:], 8*stride, eights, width)
		}
	}})
}

func (ck *checkpoint) inBands(t transposition) mmapio.Source {
	lines := t.src.Size() / (4 * t.rows)
	if t.line > maxBand {
		err := fmt.Errorf("its %d rows of words are over the limit of %d", t.rows, maxBand/4)
		return mmapio.Broken(lines*t.line, mmapio.Mark(errors.ErrUnsupported, err))
	}
	height := max(min(maxBand/t.line, maxBandWidth), minBand/t.line)
	return ck.cache.Bands(lines*t.line, t.line, height, func(dst []byte, off int64) (err error) {
		s := strips.Get().(*strip)
		defer strips.Put(s)
		for first := off / t.line; len(dst) > 0 && err == nil; {
			width := min(int64(len(dst))/t.line, t.columns-first%t.columns, maxBandWidth)
			err = t.gather(dst, s, first, width)
			dst, first = dst[width*t.line:], first+width
		}
		return err
	})
}

// gather makes the lines of width columns of one matrix.
func (t transposition) gather(dst []byte, s *strip, first, width int64) error {
	origin := first/t.columns*t.columns*t.rows + first%t.columns
	band := mmapio.Strided(t.src, 4*origin, 4, []int64{t.rows, width}, []int64{4 * t.columns, 4})
	step := int64(len(s)) / (4 * width) &^ 127
	for row := int64(0); row < t.rows; row += step {
		height := min(step, t.rows-row)
		if err := mmapio.ReadFull(band, s[:4*height*width], 4*row*width); err != nil {
			return err
		}
		t.place(dst, s, int(row), int(height), int(width))
	}
	return nil
}
