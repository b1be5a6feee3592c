package convert

import "math"

// These quantizers give the bytes of ggml's reference ones, for finite values. Every product is
// converted to float32, which keeps the compiler from fusing it with a sum.

// floatBlock is the 32 float32 values that make one quantized block.
type floatBlock [4 * 32]byte

func (x *floatBlock) at(i int) float32 { return loadFloat32(x[4*i : 4*i+4]) }

// quantizer is for types that have a rule for each block, and need no search.
func quantizer(t DType, quantize func(block, x []byte)) kernel {
	dstBytes, srcBytes := t.Block().Bytes, 4*t.Block().Elements
	return func(dst, src []byte) {
		for ; len(src) > 0; dst, src = dst[dstBytes:], src[srcBytes:] {
			if hasNonFinite(Float32, src[:srcBytes]) {
				clear(dst[:dstBytes])
				le.PutUint16(dst[lateScales[t]:], quietNaN16)
			} else {
				quantize(dst[:dstBytes], src[:srcBytes])
			}
		}
	}
}

func quantizeQ8_0(block, values []byte) {
	x := (*floatBlock)(values)
	var largest uint32 // magnitudes compare as their bits do
	for i := range 32 {
		largest = max(largest, math.Float32bits(x.at(i))&^sign32)
	}
	inverse := storeScale(block, math.Float32frombits(largest)/127)
	codes := (*[32]byte)(block[2:])
	for i := range codes {
		v := float64(float32(x.at(i) * inverse))
		codes[i] = truncate(v + math.Copysign(0.5, v))
	}
}

func quantizeQ4_0(block, x []byte) {
	codes := (*floatBlock)(x).aroundZero(block, 8)
	codes.storeNibbles(block[2:])
}

func quantizeQ5_0(block, x []byte) {
	codes := (*floatBlock)(x).aroundZero(block, 16)
	codes.storeFifthBits(block[2:])
	codes.storeNibbles(block[6:])
}

func quantizeQ4_1(block, x []byte) {
	codes := (*floatBlock)(x).aboveMinimum(block, 15)
	codes.storeNibbles(block[4:])
}

func quantizeQ5_1(block, x []byte) {
	codes := (*floatBlock)(x).aboveMinimum(block, 31)
	codes.storeFifthBits(block[4:])
	codes.storeNibbles(block[8:])
}

// aroundZero stores the scale that gives code 0 to the first value of the
// largest magnitude and code zero to 0, and returns the codes.
func (x *floatBlock) aroundZero(block []byte, zero byte) (codes blockCodes) {
	var extreme uint32
	for i := range 32 {
		if v := math.Float32bits(x.at(i)); v&^sign32 > extreme&^sign32 {
			extreme = v
		}
	}
	inverse := storeScale(block, math.Float32frombits(extreme)/-float32(zero))
	offset, top := float32(zero)+0.5, uint32(2*zero-1)
	for i := range codes {
		codes[i] = byte(min(top, uint32(truncate(float64(float32(x.at(i)*inverse)+offset)))))
	}
	return codes
}

// aboveMinimum stores the scale and minimum that spread the values over the codes 0 to top, and returns the codes.
func (x *floatBlock) aboveMinimum(block []byte, top float32) (codes blockCodes) {
	var lowest, highest float32 = math.MaxFloat32, -math.MaxFloat32
	for i := range 32 {
		// Unlike min and max, these keep the first of two zeros.
		v := x.at(i)
		if v < lowest {
			lowest = v
		}
		if v > highest {
			highest = v
		}
	}
	inverse := storeScale(block, (highest-lowest)/top)
	storeHalf(block[2:], lowest)
	for i := range codes {
		codes[i] = truncate(float64(float32((x.at(i)-lowest)*inverse) + 0.5))
	}
	return codes
}

func storeHalf(b []byte, v float32) { le.PutUint16(b, narrowToPlainHalf(math.Float32bits(v))) }

// storeScale also returns the inverse of scale, or 0 if it has none.
func storeScale(block []byte, scale float32) (inverse float32) {
	storeHalf(block, scale)
	if scale == 0 {
		return 0
	}
	return 1 / scale
}

// truncate gives 0 for infinities and NaNs. C and Go leave that to the processor; this is what ggml gets on x86.
func truncate(v float64) byte {
	if math.Abs(v) < 1<<31 {
		return byte(int32(v))
	}
	return 0
}

type blockCodes [32]byte

func (codes *blockCodes) storeNibbles(b []byte) {
	lowA, lowB := loadLanes(codes[:16])
	highA, highB := loadLanes(codes[16:])
	le.PutUint64(b, uint64(lowA.field(0, 4)|highA.field(0, 4)<<4))
	le.PutUint64(b[8:], uint64(lowB.field(0, 4)|highB.field(0, 4)<<4))
}

func (codes *blockCodes) storeFifthBits(b []byte) {
	const gather = 0x0102040810204080 // multiplying by it moves the low bit of each lane into the top lane
	for i := range 4 {
		b[i] = byte(lanes(le.Uint64(codes[8*i:])).field(4, 1) * gather >> 56)
	}
}
