package convert

import "math"

// A minifloat is an 8-bit float with a sign. Its codes are given with the sign cleared.
type minifloat struct {
	mantissaBits, bias uint32
	overflow           uint32 // the code after the largest finite one: infinity, or NaN if the type has none
	nan                uint32 // the NaN that ml_dtypes writes
}

var (
	e4m3fn = minifloat{mantissaBits: 3, bias: 7, overflow: 0x7f, nan: 0x7f}
	e5m2   = minifloat{mantissaBits: 2, bias: 15, overflow: 0x7c, nan: 0x7e}
)

// A valueTable holds the float32 bits of each code of an 8-bit type.
type valueTable [256]uint32

var float8Values = map[DType]*valueTable{
	Float8E4M3FN:   tabulate(e4m3fn.widen),
	Float8E5M2:     tabulate(e5m2.widen),
	Float8E4M3FNUZ: tabulate(unsignedZero(3, 8)),
	Float8E5M2FNUZ: tabulate(unsignedZero(2, 16)),
	Float8E8M0FNU:  tabulate(widenE8M0),
}

func tabulate(widen func(code uint32) uint32) *valueTable {
	var table valueTable
	for code := range table {
		table[code] = widen(uint32(code))
	}
	return &table
}

func (table *valueTable) toFloat32(dst, src []byte) {
	for _, code := range src {
		le.PutUint32(dst, table[code])
		dst = dst[4:]
	}
}

// finiteValue returns the value of a code that has no sign.
func finiteValue(code, mantissaBits, bias uint32) float32 {
	exponent := max(code>>mantissaBits, 1)
	significand := code - (exponent-1)<<mantissaBits
	return float32(math.Ldexp(float64(significand), int(exponent)-int(bias+mantissaBits)))
}

func (f minifloat) widen(code uint32) uint32 {
	sign, magnitude := code>>7<<31, code&0x7f
	switch {
	case magnitude < f.overflow:
		return sign | math.Float32bits(finiteValue(magnitude, f.mantissaBits, f.bias))
	case magnitude == f.overflow && f.overflow != f.nan:
		return sign | infinity32
	}
	return sign | quietNaN32
}

// unsignedZero widens an fnuz type, whose only NaN takes the place of -0.
func unsignedZero(mantissaBits, bias uint32) func(code uint32) uint32 {
	return func(code uint32) uint32 {
		if code == 0x80 {
			return sign32 | quietNaN32
		}
		return code>>7<<31 | math.Float32bits(finiteValue(code&0x7f, mantissaBits, bias))
	}
}

func widenE8M0(code uint32) uint32 {
	if code == 0xff {
		return quietNaN32
	}
	return math.Float32bits(float32(math.Ldexp(1, int(code)-127)))
}

// smallestNormal returns the float32 bits of the smallest normal value of f.
func (f minifloat) smallestNormal() uint32 { return (128 - f.bias) << 23 }

// rounder returns the float32 bits of the power of two whose last bit is worth
// the smallest subnormal of f. Adding it to a small value rounds that as f does.
func (f minifloat) rounder() uint32 { return f.smallestNormal() + (23-f.mantissaBits)<<23 }

func (f minifloat) fromFloat32(dst, src []byte) {
	smallestNormal, rounder := f.smallestNormal(), f.rounder()
	for i := range dst {
		x := le.Uint32(src[4*i:])
		magnitude := x &^ sign32
		subnormal := math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(rounder)) - rounder
		code := min(shiftToEven(magnitude-smallestNormal+1<<23, 23-f.mantissaBits), f.overflow)
		if magnitude < smallestNormal {
			code = subnormal
		}
		if magnitude > infinity32 {
			code = f.nan
		}
		dst[i] = byte(x>>31<<7 | code)
	}
}

var float4Values = tabulate(func(code uint32) uint32 {
	return code>>3<<31 | math.Float32bits(finiteValue(code&7, 1, 1))
})

// float6Widener returns the kernel for four codes in three bytes, from the lowest bit on, as ONNX packs them.
func float6Widener(mantissaBits, bias uint32) kernel {
	values := tabulate(func(code uint32) uint32 {
		return code>>5<<31 | math.Float32bits(finiteValue(code&31, mantissaBits, bias))
	})
	return func(dst, src []byte) {
		for ; len(src) >= 3; src = src[3:] {
			codes := uint32(le.Uint16(src)) | uint32(src[2])<<16
			for range 4 {
				le.PutUint32(dst, values[codes&63])
				dst, codes = dst[4:], codes>>6
			}
		}
	}
}

// float4ToFloat32 takes the low nibble first, as PyTorch does.
func float4ToFloat32(dst, src []byte) {
	for _, codes := range src {
		le.PutUint64(dst, uint64(float4Values[codes&15])|uint64(float4Values[codes>>4])<<32)
		dst = dst[8:]
	}
}
