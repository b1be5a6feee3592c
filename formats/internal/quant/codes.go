package quant

import (
	"encoding/binary"
	"fmt"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var le = binary.LittleEndian

var (
	signedBytes = vector.Packing{Bits: 8, Flip: 128, Offset: 128}
	e2m1        = vector.Packing{Bits: 4, Values: minifloats(2, 1)}
	e2m3        = vector.Packing{Bits: 6, Values: minifloats(2, 3)}
)

// minifloats returns the values of a float with a sign, an exponent bias of 1, and no infinity or NaN.
func minifloats(exponentBits, mantissaBits int) []float32 {
	half := 1 << (exponentBits + mantissaBits)
	values := make([]float32, 2*half)
	for code := range half {
		shift := max(code>>mantissaBits-1, 0)
		values[code] = float32((code-shift<<mantissaBits)<<shift) / float32(int(1)<<mantissaBits)
		values[half+code] = -values[code]
	}
	return values
}

// unpack returns the values of the first count codes of a stream, as float32.
func unpack(stream mmapio.Source, count int64, p vector.Packing) mmapio.Source {
	return unpackLater(stream, count, func() (*vector.Packing, error) { return &p, nil })
}

// unpackLater is unpack for a packing that must be read.
func unpackLater(stream mmapio.Source, count int64, packing func() (*vector.Packing, error)) mmapio.Source {
	// A unit is eight codes, which fill whole bytes.
	return mmapio.Units(4*count, 4*8, func(dst []byte, first int64) error {
		p, err := packing()
		if err != nil {
			return err
		}
		scratch := compute.Scratches.Get().(*compute.Scratch)
		defer compute.Scratches.Put(scratch)
		for x := vector.Floats(dst); len(x) > 0; {
			n, off := min(len(x), compute.ScratchBytes), first*int64(p.Bits)
			packed := scratch[:n/8*p.Bits]
			stored, _ := mmapio.Clip(packed, off, stream.Size())
			if err := mmapio.ReadFull(stream, stored, off); err != nil {
				return err
			}
			p.Unpack(x[:n], packed)
			x, first = x[n:], first+int64(n/8)
		}
		return nil
	})
}

// unpackRows is unpack for a matrix whose rows are streams of their own, which may end in padding.
func unpackRows(streams mmapio.Source, rows, columns int64, p vector.Packing) mmapio.Source {
	bits := int64(p.Bits)
	if rows*columns == 0 || 8*streams.Size() == rows*columns*bits {
		return unpack(streams, rows*columns, p)
	}
	// Each row is cut or extended to whole units, so that the rows join into one stream.
	units := ceilDiv(columns, 8)
	joined := crop(mmapio.Join(streams, mmapio.Zeros(bits)), rows, streams.Size()/rows, units*bits)
	return crop(unpack(joined, rows*units*8, p), rows, 4*8*units, 4*columns)
}

// crop returns the first length bytes of each of some rows that lie stride bytes apart.
func crop(src mmapio.Source, rows, stride, length int64) mmapio.Source {
	return mmapio.Strided(src, 0, 1, []int64{rows, length}, []int64{stride, 1})
}

// rowBits returns the number of bits along the last axis of an array of integers, or 0 if t is no matrix of them.
func rowBits(t *model.Tensor) int64 {
	if !isInteger(t) || len(t.Shape) < 2 || t.Size() == 0 {
		return 0
	}
	return t.Shape[len(t.Shape)-1] * wordBits(t)
}

func wordBits(t *model.Tensor) int64 { return 8 * int64(t.DType().Block().Bytes) }

// unpackTensor returns the values and the shape of a tensor whose last axis is a stream with no padding.
func unpackTensor(t *model.Tensor, p vector.Packing) (mmapio.Source, []int64, error) {
	if rowBits(t) == 0 || rowBits(t)%int64(p.Bits) != 0 {
		return nil, nil, misfit(t, "rows of %d-bit codes", p.Bits)
	}
	shape := withLast(t.Shape, rowBits(t)/int64(p.Bits))
	return unpack(t.Data(), product(shape), p), shape, nil
}

// groupIndex returns an int32 for each column, which is its group, or nil if the groups are in order.
type groupIndex = func() (mmapio.Source, error)

// scatter returns the Scattered of operations whose tiles a g_idx gives. Most are in order, which is quicker.
func (ck *checkpoint) scatter(index *model.Tensor, tiles compute.Tiles) (groupIndex, error) {
	if index == nil {
		return nil, nil
	}
	isIndex := index.DType() == convert.Int32 || index.DType() == convert.Int64
	if !isIndex || product(index.Shape) != tiles.Columns || tiles.Across() > compute.Batch {
		return nil, misfit(index, "%d columns in %d groups", tiles.Columns, tiles.Across())
	}
	return mmapio.Once(func() (mmapio.Source, error) {
		groups, err := readSmall(index)
		inOrder, unset := true, true
		for column, group := range groups {
			inOrder, unset = inOrder && group == float64(int64(column)/tiles.Width), unset && group == -1
			if !unset && (group < 0 || group >= float64(tiles.Across()) || groups[0] < 0) {
				return nil, mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf(
					"%q names a group that is not among the %d that have scales; "+
						"download or copy the model again", index.Name, tiles.Across()))
			}
		}
		if err != nil || inOrder || unset {
			return nil, err
		}
		low := crop(index.Data(), tiles.Columns, wordBits(index)/8, 4)
		fill := func(_ int, dst []byte) error { return mmapio.ReadFull(low, dst, 0) }
		return ck.cache.Frames([]int64{low.Size()}, fill), nil
	}), nil
}

// narrowFloats returns as float32 a tensor of FP8, or of bytes that each hold two codes.
func narrowFloats(t *model.Tensor, pairs vector.Packing) (*model.Tensor, error) {
	if t.DType() == convert.Uint8 {
		values, shape, err := unpackTensor(t, pairs)
		return model.NewTensor(t.Name, convert.Float32, shape, values), err
	}
	values, err := numbers(t)
	return model.NewTensor(t.Name, convert.Float32, t.Shape, values), err
}

// unswizzle returns in row-major order the one-byte scales of a matrix, which has one for every width
// columns. For cuBLAS they are padded, and lie in tiles of 128 by 4 whose rows interleave 32 apart.
func (ck *checkpoint) unswizzle(scales *model.Tensor, shape []int64, width int64) (*model.Tensor, error) {
	const tileRows, tileColumns, tileBytes = 128, 4, 128 * 4
	if len(shape) != 2 || product(shape) == 0 || width < 1 {
		return nil, misfit(scales, "a weight of shape %s", convert.FormatShape(shape))
	}
	rows, columns := shape[0], ceilDiv(shape[1], width)
	down, across := ceilDiv(rows, tileRows), ceilDiv(columns, tileColumns)
	if wordBits(scales) != 8 || scales.Size() != down*across*tileBytes {
		return nil, misfit(scales, "%d by %d scales in tiles of %d by %d", rows, columns, tileRows, tileColumns)
	}
	padded := mmapio.Strided(scales.Data(), 0, tileColumns,
		[]int64{down, 4, 32, across}, []int64{across * tileBytes, 4, 16, tileBytes})
	cropped := crop(padded, rows, across*tileColumns, columns)
	banded := ck.cache.Bands(rows*columns, columns, 4*tileRows, func(dst []byte, off int64) error {
		return mmapio.ReadFull(cropped, dst, off)
	})
	return model.NewTensor(scales.Name, scales.DType(), []int64{rows, columns}, banded), nil
}
