package convert

import (
	"math"

	"github.com/x448/float16"
)

// Bit patterns. With its sign cleared, a NaN is anything above infinity.
const (
	sign32     = 1 << 31
	infinity32 = 0x7f800000
	quietNaN32 = 0x7fc00000
	mantissa32 = 0x007fffff

	sign16     = 1 << 15
	infinity16 = 0x7c00
	quietNaN16 = 0x7e00
	mantissa16 = 0x03ff

	infinityBF16 = 0x7f80
	quietNaNBF16 = 0x7fc0
)

func isNaN32(x uint32) bool { return x&^sign32 > infinity32 }
func isNaN16(h uint16) bool { return h&^sign16 > infinity16 }

// signOf16 returns the sign of a float32 where the 16-bit types keep theirs.
func signOf16(x uint32) uint16 { return uint16(x>>16) & sign16 }

func loadFloat32(b []byte) float32     { return math.Float32frombits(le.Uint32(b)) }
func loadFloat64(b []byte) float64     { return math.Float64frombits(le.Uint64(b)) }
func storeFloat32(b []byte, v float32) { le.PutUint32(b, math.Float32bits(v)) }

// widenHalf is exact. NumPy leaves a signalling NaN signalling, where the float16 package quiets it.
func widenHalf(h uint16) uint32 {
	if isNaN16(h) {
		return uint32(h&sign16)<<16 | infinity32 | uint32(h&mantissa16)<<13
	}
	return math.Float32bits(float16.Frombits(h).Float32())
}

// narrowToHalf keeps the top of a NaN's payload, as NumPy does, or 1 if that is empty.
func narrowToHalf(x uint32) uint16 {
	if isNaN32(x) {
		return signOf16(x) | infinity16 | max(uint16(x>>13)&mantissa16, 1)
	}
	return float16.Fromfloat32(math.Float32frombits(x)).Bits()
}

// narrowToPlainHalf drops a NaN's payload, as ml_dtypes and ggml do.
func narrowToPlainHalf(x uint32) uint16 {
	if isNaN32(x) {
		return signOf16(x) | quietNaN16
	}
	return narrowToHalf(x)
}

// shiftToEven returns x / 2^shift, rounded to nearest even.
func shiftToEven(x, shift uint32) uint32 {
	shift &= 31
	return (x + (1<<shift-1)>>1 + x>>shift&1) >> shift
}

func float16ToFloat32(dst, src []byte) {
	for ; len(src) >= 2; dst, src = dst[4:], src[2:] {
		le.PutUint32(dst, widenHalf(le.Uint16(src)))
	}
}

func float16ToFloat64(dst, src []byte) {
	for ; len(src) >= 2; dst, src = dst[8:], src[2:] {
		if h := le.Uint16(src); isNaN16(h) {
			le.PutUint64(dst, uint64(h&sign16)<<48|0x7ff<<52|uint64(h&mantissa16)<<42)
		} else {
			le.PutUint64(dst, math.Float64bits(float64(float16.Frombits(h).Float32())))
		}
	}
}

func float32ToFloat16(dst, src []byte) {
	for ; len(src) >= 4; dst, src = dst[2:], src[4:] {
		le.PutUint16(dst, narrowToHalf(le.Uint32(src)))
	}
}

func bfloat16ToFloat32(dst, src []byte) {
	for ; len(src) >= 2; dst, src = dst[4:], src[2:] {
		le.PutUint32(dst, uint32(le.Uint16(src))<<16)
	}
}

func bfloat16ToFloat16(dst, src []byte) {
	for ; len(src) >= 2; dst, src = dst[2:], src[2:] {
		le.PutUint16(dst, narrowToPlainHalf(uint32(le.Uint16(src))<<16))
	}
}

func float32ToBFloat16(dst, src []byte) {
	for ; len(src) >= 4; dst, src = dst[2:], src[4:] {
		if x := le.Uint32(src); isNaN32(x) {
			le.PutUint16(dst, signOf16(x)|quietNaNBF16)
		} else {
			le.PutUint16(dst, uint16(shiftToEven(x, 16)))
		}
	}
}

func float32ToFloat64(dst, src []byte) {
	for ; len(src) >= 4; dst, src = dst[8:], src[4:] {
		le.PutUint64(dst, math.Float64bits(float64(loadFloat32(src))))
	}
}

func float64ToFloat32(dst, src []byte) {
	for ; len(src) >= 8; dst, src = dst[4:], src[8:] {
		storeFloat32(dst, float32(loadFloat64(src)))
	}
}

// float64ToOddFloat32 truncates, and sets the last bit if anything was lost.
// Rounding that to a narrower type gives what rounding the float64 once would;
// rounding to nearest twice does not. NaNs keep their payload and stay signalling.
func float64ToOddFloat32(dst, src []byte) {
	const lostBits = 1<<29 - 1
	for ; len(src) >= 8; dst, src = dst[4:], src[8:] {
		x := le.Uint64(src)
		odd := (x | (x&lostBits + lostBits)) &^ lostBits
		sign, exponent := uint32(x>>32)&sign32, int(x>>52&0x7ff)-1023
		var magnitude uint32
		switch {
		case exponent == 1024: // infinity or NaN
			magnitude = infinity32 | uint32(odd>>29)&mantissa32
		case exponent > 127:
			magnitude = infinity32
		case exponent >= -126:
			magnitude = uint32(exponent+127)<<23 | uint32(odd>>29)&mantissa32
		default: // subnormal in float32, which keeps fewer bits
			whole, fraction := math.Modf(math.Abs(math.Float64frombits(x)) * 0x1p149)
			magnitude = uint32(whole) | uint32(math.Ceil(fraction))
		}
		le.PutUint32(dst, sign|magnitude)
	}
}
