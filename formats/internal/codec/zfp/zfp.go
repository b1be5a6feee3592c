// Package zfp decodes one-dimensional zfp streams (codec 5) of float32 and float64
// in fixed-accuracy mode, with the bits that libzfp gives.
//
// A stream is a mode, then blocks of four values. Blocks are not aligned and vary
// in length, but are independent: decoding can start at any whose position is known.
package zfp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// HeaderBytes is the length of the longest header.
const HeaderBytes = 8

// BlockValues is the number of values in a block.
const BlockValues = 4

const (
	shortHeaderBits = 12
	longMode        = 1<<shortHeaderBits - 1
	shortModeBias   = 3251
	longModeBias    = 16495
	leastExponent   = -1074

	// maxBlockBytes bounds a block of float64 and what is peeked at beyond it.
	maxBlockBytes = 64
)

var le = binary.LittleEndian

// ErrCutOff reports a stream that ends before its last value.
var ErrCutOff = errors.New("the zfp stream ends before its last value")

// Decoder decodes the blocks of one stream. It is safe for concurrent use.
type Decoder struct {
	// Start is the position, in bits, of the first block.
	Start int64

	tables      *tables
	width       int
	minExponent int
	maxPlanes   int
}

// NewDecoder returns the decoder for a stream that starts with header, and whose
// values are 4 or 8 bytes wide.
func NewDecoder(header [HeaderBytes]byte, width int) (Decoder, error) {
	bits := le.Uint64(header[:])
	mode := int(bits & longMode)
	d := Decoder{Start: shortHeaderBits, tables: sharedTables(), width: width, minExponent: mode - shortModeBias, maxPlanes: 8 * width}
	fixedAccuracy := true
	if mode == longMode {
		minBits, maxBits := bits>>12&0x7fff+1, int(bits>>27&0x7fff+1)
		d.Start, d.minExponent = 64, int(bits>>49)-longModeBias
		d.maxPlanes = min(d.maxPlanes, int(bits>>42&0x7f+1))
		fixedAccuracy = minBits == 1 && maxBits >= d.maxBlockBits()
	}
	if !fixedAccuracy || d.minExponent < leastExponent {
		return d, fmt.Errorf("zfp mode %#x is not fixed accuracy", mode)
	}
	return d, nil
}

// maxBlockBits counts the flag and the exponent, the planes, and three group tests.
func (d *Decoder) maxBlockBits() int { return 12 + BlockValues*d.maxPlanes + BlockValues - 1 }

// MaxStoredBytes bounds the part of a stream that decodes to size bytes.
func (d *Decoder) MaxStoredBytes(size int) int {
	return (size/d.width/BlockValues+1)*d.maxBlockBits()/8 + 2
}

// Decode fills dst with little-endian values, from the block at the given bit of
// src on, and returns the position of the next block.
func (d *Decoder) Decode(dst, src []byte, position int) (next int, err error) {
	blockBytes := BlockValues * d.width
	for len(dst) > 0 && position <= 8*len(src) {
		// Blocks that cannot reach the end of either buffer need no checks.
		if safe := min(len(dst)/blockBytes, (len(src)-position/8)/maxBlockBytes); safe > 0 {
			position = d.decodeBlocks(dst[:safe*blockBytes], src, position)
			dst = dst[safe*blockBytes:]
			continue
		}
		var padded [maxBlockBytes]byte
		var block [BlockValues * 8]byte
		copy(padded[:], src[position/8:])
		position = position&^7 + d.decodeBlocks(block[:blockBytes], padded[:], position&7)
		dst = dst[copy(dst, block[:blockBytes]):]
	}
	if position > 8*len(src) {
		return 0, ErrCutOff
	}
	return position, nil
}

func (d *Decoder) decodeBlocks(dst, src []byte, position int) int {
	if d.width == 4 {
		return int(d.decodeFloat32(dst, src, uint(position)))
	}
	return int(d.decodeFloat64(dst, src, uint(position)))
}

func (d *Decoder) planes(exponent int) int { return min(d.maxPlanes, exponent-d.minExponent+4) }

func (d *Decoder) decodeFloat32(dst, src []byte, at uint) uint {
	for ; len(dst) >= 16; dst = dst[16:] {
		head := peek(src, at)
		if head&1 == 0 {
			clear(dst[:16])
			at++
			continue
		}
		exponent := int(head>>1&0xff) - 127
		var a, b, c, e uint64
		a, b, c, e, at = d.tables.readPlanes(src, at+9, head>>9, d.planes(exponent))
		x, y, z, w := unlift(int32(a>>32), int32(b>>32), int32(c>>32), int32(e>>32))
		scale := float32(powerOfTwo(exponent - 30))
		le.PutUint32(dst, math.Float32bits(scale*float32(x)))
		le.PutUint32(dst[4:], math.Float32bits(scale*float32(y)))
		le.PutUint32(dst[8:], math.Float32bits(scale*float32(z)))
		le.PutUint32(dst[12:], math.Float32bits(scale*float32(w)))
	}
	return at
}

func (d *Decoder) decodeFloat64(dst, src []byte, at uint) uint {
	for ; len(dst) >= 32; dst = dst[32:] {
		head := peek(src, at)
		if head&1 == 0 {
			clear(dst[:32])
			at++
			continue
		}
		exponent := int(head>>1&0x7ff) - 1023
		var a, b, c, e uint64
		a, b, c, e, at = d.tables.readPlanes(src, at+12, head>>12, d.planes(exponent))
		x, y, z, w := unlift(int64(a), int64(b), int64(c), int64(e))
		scale := powerOfTwo(exponent - 62)
		le.PutUint64(dst, math.Float64bits(scale*float64(x)))
		le.PutUint64(dst[8:], math.Float64bits(scale*float64(y)))
		le.PutUint64(dst[16:], math.Float64bits(scale*float64(z)))
		le.PutUint64(dst[24:], math.Float64bits(scale*float64(w)))
	}
	return at
}

// powerOfTwo underflows to zero, and takes the whole block with it, as libzfp's scale does.
func powerOfTwo(exponent int) float64 {
	if exponent < -1022 {
		return math.Float64frombits(1 << 52 >> uint(-1022-exponent))
	}
	return math.Float64frombits(uint64(exponent+1023) << 52)
}

// unlift undoes the decorrelating transform. It may wrap around, as libzfp's does.
func unlift[T int32 | int64](x, y, z, w T) (T, T, T, T) {
	y += w >> 1
	w -= y >> 1
	y, w = y+w, w-y
	z, x = z+x, x-z
	y, z = y+z, z-y
	w, x = w+x, x-w
	return x, y, z, w
}
