package convert

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"
)

// cast converts one float, given as its bits. It fills whole vectors, so that the assembly runs too.
func (set kernelSet) cast(t *testing.T, p pair, bits uint64) uint64 {
	var src []byte
	for range 32 {
		src = append(src, le.AppendUint64(nil, bits)[:p.from.Block().Bytes]...)
	}
	var result [8]byte
	copy(result[:p.to.Block().Bytes], set.run(t, p, src))
	return le.Uint64(result[:])
}

// The results are those of NumPy 2.4 and ml_dtypes 0.7.
func TestCastsOfSpecialValues(t *testing.T) {
	f64 := math.Float64bits
	for _, c := range []struct {
		about    string
		from, to DType
		in, want uint64
	}{
		{"signalling NaN stays so", Float16, Float32, 0xfd34, 0xffa68000},
		{"signalling NaN stays so", Float16, Float64, 0xfd34, 0xfff4d00000000000},
		{"signalling NaN stays so", BFloat16, Float32, 0xffa3, 0xffa30000},
		{"signalling NaN stays so", Float32, Float16, 0xffa34000, 0xfd1a},
		{"signalling NaN stays so", Float64, Float16, 0xfff4567800000000, 0xfd15},
		{"low payload stays a NaN", Float32, Float16, 0xff800001, 0xfc01},
		{"low payload stays a NaN", Float64, Float16, 0x7ff0000000000001, 0x7c01},
		{"NaN is quieted", Float32, Float64, 0xffa34000, 0xfffc680000000000},
		{"NaN is quieted", Float64, Float32, 0xfff4567800000000, 0xffe2b3c0},
		{"payload is dropped", BFloat16, Float16, 0xffa3, 0xfe00},
		{"payload is dropped", Float16, BFloat16, 0xfd34, 0xffc0},
		{"payload is dropped", Float32, Float8E5M2, 0xffa34000, 0xfe},
		{"payload is dropped", Float8E5M2, Float16, 0x7d, 0x7e00},
		{"NaN", Float8E4M3FN, Float32, 0xff, 0xffc00000},
		{"NaN", Float8E4M3FNUZ, Float32, 0x80, 0xffc00000},
		{"NaN", Float8E8M0FNU, Float32, 0xff, 0x7fc00000},
		{"infinity", Float8E5M2, Float32, 0xfc, 0xff800000},
		{"infinity becomes NaN", Float32, Float8E4M3FN, 0xff800000, 0xff},
		{"464 rounds down", Float32, Float8E4M3FN, 0x43e80000, 0x7e},
		{"more becomes NaN", Float32, Float8E4M3FN, 0x43e80001, 0x7f},
		{"overflow", Float64, Float16, f64(65520), 0x7c00},
		{"overflow", Float64, BFloat16, f64(-1e300), 0xff80},
		{"largest", Float8E5M2FNUZ, Float32, 0x7f, 0x47600000},
		{"largest", Float8E4M3FNUZ, Float32, 0x7f, 0x43700000},
		{"subnormal", Float8E8M0FNU, Float32, 0, 0x00400000},
		{"underflow keeps the sign", Float64, Float8E4M3FN, f64(-1e-300), 0x80},
	} {
		for _, set := range []kernelSet{portable, fastest} {
			got := set.cast(t, pair{c.from, c.to}, c.in)
			assert.Equal(t, c.want, got, "%s: %s %#x to %s gave %#x", c.about, c.from, c.in, c.to, got)
		}
	}
}

// Between each two neighbours of a narrow type, the midpoint goes to the even
// one, and the float64 next to the midpoint goes to the nearer.
func TestNarrowingRoundsOnceToNearestEven(t *testing.T) {
	for to, finiteCodes := range map[DType]int{Float16: infinity16, BFloat16: infinityBF16, Float8E4M3FN: 0x7f, Float8E5M2: 0x7c} {
		size := to.Block().Bytes
		appendCodes := func(b []byte, codes ...int) []byte {
			for _, code := range codes {
				b = le.AppendUint16(b, uint16(code))[:len(b)+size]
			}
			return b
		}
		var codes, src, want []byte
		for code := range finiteCodes {
			codes = appendCodes(codes, code)
		}
		values := make([]float64, finiteCodes)
		require.True(t, Widen(to, values, codes))
		for code := range finiteCodes - 1 {
			middle := (values[code] + values[code+1]) / 2
			for _, v := range []float64{values[code], math.Nextafter(middle, 0), middle, math.Nextafter(middle, math.Inf(1))} {
				src = le.AppendUint64(src, math.Float64bits(v))
			}
			want = appendCodes(want, code, code, code+code&1, code+1)
		}
		assert.Equal(t, digest(want), digest(fastest.run(t, pair{Float64, to}, src)), to)
	}
}

func TestEveryFloat16AgreesWithTheFloat16Package(t *testing.T) {
	floats := fastest.run(t, pair{Float16, Float32}, everyWord())
	for word := range 1 << 16 {
		h, got := float16.Frombits(uint16(word)), le.Uint32(floats[4*word:])
		if h.IsNaN() {
			got |= quietNaN32
		}
		if want := math.Float32bits(h.Float32()); want != got {
			require.Equal(t, want, got, "%#04x", word)
		}
	}
	assert.Equal(t, digest(everyWord()), digest(fastest.run(t, pair{Float32, Float16}, floats)), "a round trip is exact")
}

func TestFloat4IsLowNibbleFirst(t *testing.T) {
	want := float32Bytes(0, 0.5, 1, 1.5, 2, 3, 4, 6, float32(math.Copysign(0, -1)), -6)
	assert.Equal(t, want, fastest.run(t, pair{Float4E2M1FN, Float32}, []byte{0x10, 0x32, 0x54, 0x76, 0xf8}))
}
