package convert

import "math"

// Overflows returns, after Convert(dst, src), how many finite values became
// infinite or NaN. When there are none it costs one quick pass over dst at most.
func (c *Converter) Overflows(dst, src []byte) int {
	if !c.canOverflow() || !hasNonFinite(c.to, dst) {
		return 0
	}
	return c.countOverflows(dst, src)
}

// countOverflows compares the values of each batch that has a suspect.
func (c *Converter) countOverflows(dst, src []byte) int {
	var before, after [batchElements]float64
	count := 0
	for steps := len(src) / c.srcBytes; steps > 0; {
		n := min(steps, batchElements/c.elements)
		if out := dst[:n*c.dstBytes]; hasNonFinite(c.to, out) {
			Widen(c.from, before[:], src[:n*c.srcBytes])
			Widen(c.to, after[:], out)
			for i := range n * c.elements {
				if isFinite(before[i]) && !isFinite(after[i]) {
					count++
				}
			}
		}
		steps, src, dst = steps-n, src[n*c.srcBytes:], dst[n*c.dstBytes:]
	}
	return count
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
	// A quantized block is finite if its scale and its minimum are. A search spoils the scale for either.
	size, scaleAt, hasMinimum := t.Block().Bytes, lateScales[t], t == Q4_1 || t == Q5_1
	for ; len(blocks) >= size; blocks = blocks[size:] {
		if t == MXFP4 {
			if blocks[0] == mxfp4NaN {
				return true
			}
		} else if le.Uint16(blocks[scaleAt:])&infinity16 == infinity16 || hasMinimum && le.Uint16(blocks[2:])&infinity16 == infinity16 {
			return true
		}
	}
	return false
}

// lateScales holds the offset of the scale in the blocks that do not start with it.
var lateScales = map[DType]int{Q2K: 80, Q3K: 108, Q6K: 208}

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
