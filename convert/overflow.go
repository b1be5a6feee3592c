package convert

import (
	"errors"
	"math"
	"slices"
)

// What [Converter.Check] finds.
var (
	ErrOverflow  = errors.New("a finite value is too large for the type")
	ErrNotFinite = errors.New("a NaN or an infinity cannot be quantized")
)

// Check reports, after Convert(dst, src), whether values were lost. A NaN or an infinity passes
// into a float type, but spoils a quantized block. If all is well, it costs one quick pass over dst.
func (c *Converter) Check(dst, src []byte) error {
	if !c.canOverflow() || !hasNonFinite(c.to, dst) {
		return nil
	}
	var before, after [batchElements]float64
	var overflow error
	for steps := len(src) / c.srcBytes; steps > 0; {
		n := min(steps, batchElements/c.elements)
		if out := dst[:n*c.dstBytes]; hasNonFinite(c.to, out) {
			Widen(c.from, before[:], src[:n*c.srcBytes])
			Widen(c.to, after[:], out)
			for i, v := range before[:n*c.elements] {
				if !isFinite(v) && c.to.Kind() == KindQuantized {
					return ErrNotFinite
				}
				if isFinite(v) && !isFinite(after[i]) {
					overflow = ErrOverflow
				}
			}
		}
		steps, src, dst = steps-n, src[n*c.srcBytes:], dst[n*c.dstBytes:]
	}
	return overflow
}

// largestFloats holds the largest finite value of each float type that can overflow.
var largestFloats = map[DType]float64{
	Float32: math.MaxFloat32, BFloat16: 0x1.fep127, Float16: 65504, Float8E5M2: 57344, Float8E4M3FN: 448,
}

// Clamp mends dst after [Converter.Check] has returned [ErrOverflow]: what was too large becomes the
// type's largest value. All other values keep their bits; in a quantized type, all other blocks do.
func (c *Converter) Clamp(dst, src []byte) {
	narrow, _ := New(Float64, c.to)
	block := c.to.Block()
	values, clamped := make([]float64, c.elements), make([]byte, 8*block.Elements)
	for ; len(src) > 0; src, dst = src[c.srcBytes:], dst[c.dstBytes:] {
		if !hasNonFinite(c.to, dst[:c.dstBytes]) {
			continue
		}
		Widen(c.from, values, src[:c.srcBytes])
		for at := 0; at < c.elements; at += block.Elements {
			out := dst[block.bytesOf(at):][:block.Bytes]
			if !hasNonFinite(c.to, out) || !isFinite(values[at]) {
				continue
			}
			fits := func(limit float64) bool {
				for i, v := range values[at:][:block.Elements] {
					le.PutUint64(clamped[8*i:], math.Float64bits(max(-limit, min(v, limit))))
				}
				narrow.Convert(out, clamped)
				return !hasNonFinite(c.to, out)
			}
			limit, isFloat := largestFloats[c.to]
			if !isFloat {
				limit = largestThat(fits)
			}
			fits(limit)
		}
	}
}

// largestThat bisects the values of bfloat16. The most that a quantized block holds depends on its other values.
func largestThat(fits func(limit float64) bool) float64 {
	value := func(code uint32) float64 { return float64(math.Float32frombits(code << 16)) }
	low, high := uint32(0), uint32(infinityBF16)
	for high-low > 1 {
		if middle := (low + high) / 2; fits(value(middle)) {
			low = middle
		} else {
			high = middle
		}
	}
	return value(low)
}

func isFinite(v float64) bool { return math.Abs(v) <= math.MaxFloat64 }

// canOverflow errs towards true.
func (c *Converter) canOverflow() bool {
	switch c.to {
	case c.from, Float64:
		return false
	case Float32:
		return c.from == Float64
	case BFloat16:
		return c.from == Float64 || c.from == Float32 || c.from == Q8K
	}
	return true
}

// hasNonFinite reports whether blocks of the target type t hold an infinity or a NaN.
func hasNonFinite(t DType, blocks []byte) bool {
	switch t {
	case Float32:
		return anyReaches(blocks, 32, infinity32)
	case Float16:
		return anyReaches(blocks, 16, infinity16)
	case BFloat16:
		return anyReaches(blocks, 16, infinityBF16)
	case Float8E4M3FN:
		return anyReaches(blocks, 8, uint64(e4m3fn.overflow))
	case Float8E5M2:
		return anyReaches(blocks, 8, uint64(e5m2.overflow))
	}
	// A quantized block is finite if its scale and its minimum are. Every encoder spoils
	// the scale of a block that has a NaN or an infinity.
	size := t.Block().Bytes
	switch t {
	case Q4_1, Q5_1:
		return anyHas(blocks, size, 0, infinity16) || anyHas(blocks, size, 2, infinity16)
	case MXFP4:
		return anyHas(blocks, size, 0, mxfp4NaN)
	case IQ1M:
		for block := range slices.Chunk(blocks, size) {
			if iq1mScale(le.Uint64(block[48:]))&infinity16 == infinity16 {
				return true
			}
		}
		return false
	}
	return anyHas(blocks, size, lateScales[t], infinity16)
}

// anyHas reports whether any block has all the given bits in its 16-bit field at offset.
func anyHas(blocks []byte, size, offset int, bits uint16) bool {
	for ; len(blocks) >= size; blocks = blocks[size:] {
		if le.Uint16(blocks[offset:])&bits == bits {
			return true
		}
	}
	return false
}

// lateScales holds the offset of the scale in the blocks that do not start with it.
var lateScales = map[DType]int{Q2K: 80, Q3K: 108, Q6K: 208, TQ1_0: 52, TQ2_0: 64}

// anyReaches reports whether any float of width bits has a magnitude whose code is limit or more.
// It adds to all the floats of a word at once what makes such a code carry into the sign.
func anyReaches(floats []byte, width int, limit uint64) bool {
	each := math.MaxUint64 / (uint64(1)<<width - 1)
	signs := each << (width - 1)
	margin := signs - each*limit
	var carries uint64
	for ; len(floats) >= 32; floats = floats[32:] {
		carries |= (le.Uint64(floats)&^signs + margin) | (le.Uint64(floats[8:])&^signs + margin) |
			(le.Uint64(floats[16:])&^signs + margin) | (le.Uint64(floats[24:])&^signs + margin)
	}
	for len(floats) > 0 {
		var word [8]byte
		floats = floats[copy(word[:], floats):]
		carries |= le.Uint64(word[:])&^signs + margin
	}
	return carries&signs != 0
}
