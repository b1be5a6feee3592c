package planes

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
)

func random(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func word(p []byte) uint64 { return le.Uint64(append(bytes.Clone(p), make([]byte, 8)...)) }

func FuzzSplitAndJoin(f *testing.F) {
	for size := 0; size < 90; size += 2 {
		f.Add(random(size))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for layout, fractionBits := range map[*Layout]int{BFloat16: 7, Float32: 23, Float64: 52} {
			n, w, ew, fw := len(data)/layout.Width, layout.Width, layout.Widths[0], layout.Widths[1]
			exponents, fractions, joined := make([]byte, n*ew), make([]byte, n*fw), make([]byte, n*w)
			layout.Split(exponents, fractions, data[:n*w])
			for i := range n {
				value := word(data[i*w:][:w])
				sign := value >> (8*w - 1)
				require.Equal(t, (value&^(sign<<(8*w-1)))>>fractionBits, word(exponents[i*ew:][:ew]))
				require.Equal(t, value%(1<<fractionBits)|sign<<fractionBits, word(fractions[i*fw:][:fw]))
			}
			layout.Join(joined, exponents, fractions)
			require.Equal(t, data[:n*w], joined)
		}
	})
}

func TestJoinAgreesWithThePortableKernel(t *testing.T) {
	var exponents, fractions []byte
	for i := range 1 << 16 {
		exponents, fractions = append(exponents, byte(i>>8)), append(fractions, byte(i))
	}
	for skip := range 33 {
		got, want := make([]byte, 2<<16), make([]byte, 2<<16)
		join16(got[2*skip:], exponents[skip:], fractions[skip:])
		join16Portable(want[2*skip:], exponents[skip:], fractions[skip:])
		require.True(t, bytes.Equal(want, got), "from value %d", skip)
	}
}

func TestRoundStaysWithinTheError(t *testing.T) {
	var values []byte // every 16-bit pattern, which also leads the wider types through all exponents
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(1 << 16) {
		values = le.AppendUint16(values, uint16(i))
	}
	for _, dtype := range []convert.DType{convert.Float16, convert.BFloat16, convert.Float32, convert.Float64} {
		widen, _ := convert.New(dtype, convert.Float64)
		width := dtype.Block().Bytes
		for _, maxError := range []float64{1e-310, 1e-44, 1e-7, 0.25, 4e4, 1e31, 1e38, math.MaxFloat64} {
			rounded := bytes.Clone(values)
			Round(rounded, dtype, maxError)
			before, after := make([]byte, len(values)/width*8), make([]byte, len(values)/width*8)
			widen.Convert(before, values)
			widen.Convert(after, rounded)
			for i := range len(values) / width {
				x, y := math.Float64frombits(le.Uint64(before[8*i:])), math.Float64frombits(le.Uint64(after[8*i:]))
				kept := bytes.Equal(values[i*width:][:width], rounded[i*width:][:width])
				if within := math.Abs(x-y) <= maxError; !kept && !within || math.Abs(x) < maxError/2 && y != 0 {
					t.Fatalf("%s within %g: %g became %g", dtype, maxError, x, y)
				}
			}
		}
	}
}

func TestRoundGivesMultiplesOfAPowerOfTwo(t *testing.T) {
	for x, want := range map[float32]float32{0.3: 0.25, -0.4: -0.5, 0.13: 0.25, 0.12: 0, 1000.2: 1000.25} {
		value := le.AppendUint32(nil, math.Float32bits(x))
		Round(value, convert.Float32, 0.2)
		require.Equal(t, want, math.Float32frombits(le.Uint32(value)))
	}
}

func BenchmarkPlanes(b *testing.B) {
	for name, layout := range map[string]*Layout{"bfloat16": BFloat16, "float32": Float32, "float64": Float64} {
		const n = 1 << 14
		values, exponents, fractions := random(n*layout.Width), make([]byte, n*layout.Widths[0]), make([]byte, n*layout.Widths[1])
		for action, run := range map[string]func(){
			"split": func() { layout.Split(exponents, fractions, values) },
			"join":  func() { layout.Join(values, exponents, fractions) },
		} {
			b.Run(action+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(values)))
				for b.Loop() {
					run()
				}
			})
		}
	}
}
