package vector

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// floats returns values of many sizes, and the odd zero, infinity and subnormal, at an odd address.
func floats(n int) []float32 {
	values := Floats(make([]byte, 4*n+1)[1:])
	odd := []float32{0, float32(math.Copysign(0, -1)), float32(math.Inf(1)), 1e-42}
	for i := range values {
		if values[i] = float32(math.Ldexp(rand.NormFloat64(), rand.IntN(9))); rand.IntN(200) == 0 {
			values[i] = odd[rand.IntN(len(odd))]
		}
	}
	return values
}

func noise(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rand.Uint32())
	}
	return b
}

// requireTwins runs a kernel in both forms on the first n of some values, and the rest must stay.
func requireTwins(t *testing.T, n int, run func(k kernels, dst []float32)) {
	t.Helper()
	want := floats(n + 70)
	got := slices.Clone(want)
	run(portable, want[:n])
	run(fastest, got[:n])
	for i := range want {
		if !math.IsNaN(float64(want[i])) || !math.IsNaN(float64(got[i])) {
			require.Equal(t, math.Float32bits(want[i]), math.Float32bits(got[i]), "element %d of %d", i, n)
		}
	}
}

func TestTwinsGiveTheSameBits(t *testing.T) {
	for _, n := range []int{0, 1, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 73, 150, 300} {
		for bits := 1; bits <= 8; bits++ {
			src := noise((n + 7) / 8 * bits)
			for _, p := range []Packing{
				{Bits: bits, Flip: 1 << (bits - 1), Offset: 3},
				{Bits: bits, Values: floats(1 << bits), Places: (*[8]int)(rand.Perm(8))},
			} {
				requireTwins(t, n, func(k kernels, dst []float32) { k.unpack(dst, src, &p) })
			}
		}
		for op := Add; op <= Divide; op++ {
			for _, run := range []int{1, 2, 8, 16, 20, 32, 1000} {
				operands := floats((n + run - 1) / run)
				requireTwins(t, n, func(k kernels, dst []float32) { k.apply(op, dst, operands, run) })
			}
		}
		for count := 1; count <= 5; count++ {
			values := floats(count * (n + 3))
			var index []byte
			for range n {
				index = binary.LittleEndian.AppendUint32(index, uint32(rand.IntN(len(values)+2)-1))
			}
			terms, weights := slices.Collect(slices.Chunk(values, n+3)), []float64{0.1, -2, 1.0 / 3, 1, 0.5}[:count]
			left := floats(count)
			requireTwins(t, n, func(k kernels, dst []float32) { k.gather(dst, values, index) })
			requireTwins(t, n, func(k kernels, dst []float32) { k.mix(dst, terms, weights) })
			requireTwins(t, n, func(k kernels, dst []float32) { k.addProduct(dst, left, values, n+3, 0.3) })
		}
	}
}

func TestTwinsMixEveryHalfAlike(t *testing.T) {
	var every []byte
	for bits := range 1 << 16 {
		every = binary.LittleEndian.AppendUint16(every, uint16(bits))
	}
	for _, h := range []Half{Float16, BFloat16} {
		for _, weights := range [][]float32{{1}, {0.5, 0.5}, {0.3, 0.1, 0.6}} {
			terms := [][]byte{every, noise(len(every)), noise(len(every))}[:len(weights)]
			want, got := make([]byte, len(every)), make([]byte, len(every))
			portable.mixHalves(h, want, terms, weights)
			fastest.mixHalves(h, got, terms, weights)
			for at := 0; at < len(every); at += 2 {
				a, b := binary.LittleEndian.Uint16(want[at:]), binary.LittleEndian.Uint16(got[at:])
				if a != b && (!math.IsNaN(float64(h.widen(a))) || !math.IsNaN(float64(h.widen(b)))) {
					require.Equal(t, a, b, "type %d, element %d, weights %v", h, at/2, weights)
				}
			}
		}
	}
}

func TestTwinsTransposeAlike(t *testing.T) {
	for _, rows := range []int{1, 7, 8, 19, 32} {
		for _, columns := range []int{1, 8, 13, 24} {
			src, want := noise(rows*(4*columns+3)), noise(columns*(4*rows+5))
			got := slices.Clone(want)
			portable.transpose(want, 4*rows+5, src, 4*columns+3, rows, columns)
			fastest.transpose(got, 4*rows+5, src, 4*columns+3, rows, columns)
			require.Equal(t, want, got)

			want = noise(8 * 4 * columns)
			got = slices.Clone(want)
			portable.transposeNibbles(want, 4*columns, columns)
			fastest.transposeNibbles(got, 4*columns, columns)
			require.Equal(t, want, got)
		}
	}
}

// The exact product is 1 - 2^-26, which rounds to 1. A fused multiply-add would keep the difference.
func TestProductsAreRoundedBeforeTheyAreAdded(t *testing.T) {
	for _, k := range []kernels{portable, fastest} {
		dst := []float32{0}
		k.addProduct(dst, []float32{1, 1 + 0x1p-13}, []float32{-1, 1 - 0x1p-13}, 1, 1)
		require.Zero(t, dst[0])
	}
}

func TestHadamard(t *testing.T) {
	for group := 4; group <= 16384; group *= 4 {
		requireTwins(t, 3*group, func(k kernels, dst []float32) { k.hadamard(dst, group) })
	}
	x := []float32{1, 2, 4, 8}
	Hadamard(x, 4)
	require.Equal(t, []float32{-0.5, 3.5, 5.5, 6.5}, x)
}

func TestEncodingKernels(t *testing.T) {
	for _, n := range []int{2, 30, 32, 100, 1000} {
		x := floats(n)
		for _, run := range []int{1, 7, 16, 20, 128, 1000} {
			requireTwins(t, (n-1)/run+1, func(k kernels, dst []float32) { clear(dst); k.largest(dst, x, run) })
		}
		Multiply.Apply(x, []float32{0.05}, n)
		want, got := make([]byte, n/2), make([]byte, n/2)
		portable.packE2M1(want, x)
		fastest.packE2M1(got, x)
		require.Equal(t, want, got)
	}
	ties, packed := slices.Repeat([]float32{0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5, 100}, 5), make([]byte, 20)
	PackE2M1(packed, ties)
	require.Equal(t, slices.Repeat([]byte{0x20, 0x42, 0x64, 0x7e}, 5), packed)
}
