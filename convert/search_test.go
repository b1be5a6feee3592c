package convert

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// requantized returns the values as they come back from type to.
func requantized(t *testing.T, to DType, values []float32) []float64 {
	t.Helper()
	src, back := float32Bytes(values...), make([]float64, len(values))
	requireFastIsPortable(t, pair{Float32, to}, src)
	Widen(to, back, fastest.run(t, pair{Float32, to}, src))
	return back
}

func relativeError(t *testing.T, to DType, values []float32) float64 {
	t.Helper()
	var lost, total float64
	for i, v := range requantized(t, to, values) {
		lost, total = lost+math.Pow(v-float64(values[i]), 2), total+math.Pow(float64(values[i]), 2)
	}
	return math.Sqrt(lost / total)
}

// bellValues are about normal, with a deviation of scale. They come from integers, so no processor rounds them otherwise.
func bellValues(n int, scale float32) []float32 {
	random, values := seeded(), make([]float32, n)
	for i := range values {
		sum := -6 << 16
		for range 12 {
			sum += random.IntN(1 << 16)
		}
		values[i] = mul(float32(sum)/(1<<16), scale)
	}
	return values
}

// A reader may get one block from two machines, so these digests hold for every processor.
func TestSearchesGiveTheSameBytesEverywhere(t *testing.T) {
	src := slices.Concat(floatsForDigest()[:1<<17], floatsForDigest()[1<<18:][:1<<16], float32Bytes(bellValues(1<<15, 0.02)...), roughBytes(1<<14))
	for to, want := range map[DType]string{
		Q2K: "2b6ced24e78fd5ca", Q3K: "628cc0146b2dc30b", Q4K: "8b6670bfc1d0627a", Q5K: "79e267b17235c55c",
		Q6K: "a45f48b5051a8d53", IQ4NL: "667a58724779493f", IQ4XS: "57c784fe18699afc", MXFP4: "48d34b970cfe3908",
	} {
		for _, set := range []kernelSet{portable, fastest} {
			assert.Equal(t, want, digest(set.run(t, pair{Float32, to}, src)), to)
		}
	}
}

// The bounds are libggml's errors on normal values.
func TestSearchesAreAsCloseAsGGML(t *testing.T) {
	for to, bound := range map[DType]float64{
		Q2K: 0.297, Q3K: 0.151, Q4K: 0.0714, Q5K: 0.0362, Q6K: 0.0178, IQ4NL: 0.0762, IQ4XS: 0.0768, MXFP4: 0.114,
	} {
		// At the smallest deviation, the scale of a block is a subnormal float16.
		for _, deviation := range []float32{0.002, 0.02, 300} {
			assert.Less(t, relativeError(t, to, bellValues(1<<14, deviation)), bound, "%s at %g", to, deviation)
		}
	}
}

func TestSearchesKeepZerosAndConstants(t *testing.T) {
	for to := range schemes {
		for _, tiny := range []float32{0, float32(math.Copysign(0, -1)), math.SmallestNonzeroFloat32, -1e-40} {
			for _, v := range requantized(t, to, slices.Repeat([]float32{tiny}, 256)) {
				require.Zero(t, math.Abs(v), "%s of %g", to, tiny)
			}
		}
		for _, constant := range []float32{1, -1, 0.375, -3072} {
			assert.Less(t, relativeError(t, to, slices.Repeat([]float32{constant}, 256)), 1e-3, "%s of %g", to, constant)
		}
	}
}

func TestSearchesFitValuesOfOneSign(t *testing.T) {
	for to := range schemes {
		for _, mean := range []float32{1, -1} {
			values := bellValues(1024, 0.01)
			for i := range values {
				values[i] += mean
			}
			assert.Less(t, relativeError(t, to, values), 0.02, "%s around %g", to, mean)
		}
	}
}

func TestWhatCannotBeStoredSpoilsItsBlockAlone(t *testing.T) {
	for to := range schemes {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 1e12, -1e12, math.MaxFloat32} {
			values := bellValues(768, 1)
			clean := requantized(t, to, values)
			values[300] = float32(bad)
			size := to.Block().Elements
			for i, v := range requantized(t, to, values) {
				if i/size != 300/size {
					require.Equal(t, math.Float64bits(clean[i]), math.Float64bits(v), "%s with %g", to, bad)
					continue
				}
				require.Equal(t, to == MXFP4 && isFinite(bad), isFinite(v), "%s with %g", to, bad)
			}
		}
	}
}

func TestSearchesOfSmallBlocksIgnoreTheirNeighbours(t *testing.T) {
	src := slices.Concat(float32Bytes(bellValues(512, 1)...), roughBytes(2048))
	for _, to := range []DType{IQ4NL, MXFP4} {
		var singly []byte
		for block := range slices.Chunk(src, 4*32) {
			singly = append(singly, fastest.run(t, pair{Float32, to}, block)...)
		}
		assert.Equal(t, singly, fastest.run(t, pair{Float32, to}, src), to)
	}
}

func TestMXFP4KeepsItsOwnValues(t *testing.T) {
	for _, deviation := range []float32{1e-30, 0.02, 1e30} {
		values := bellValues(1024, deviation)
		for i, v := range requantized(t, MXFP4, values) {
			values[i] = float32(v)
		}
		assert.Zero(t, relativeError(t, MXFP4, values), deviation)
	}
}
