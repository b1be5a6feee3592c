package convert

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func overflows(t *testing.T, p pair, src []byte) int {
	c, _ := New(p.from, p.to)
	return c.Overflows(fastest.run(t, p, src), src)
}

func TestOverflowsSkipsWhatWasNotFinite(t *testing.T) {
	src := float32Bytes(1, 464, -465, 65519, 65520, math.MaxFloat32, float32(math.Inf(1)), float32(math.NaN()))
	for to, want := range map[DType]int{Float64: 0, Float32: 0, BFloat16: 1, Float16: 2, Float8E5M2: 3, Float8E4M3FN: 4} {
		assert.Equal(t, want, overflows(t, pair{Float32, to}, src), to)
	}
}

func TestOverflowsFindsOneAnywhere(t *testing.T) {
	for at := range 77 {
		values := make([]float32, 77)
		values[at] = -1e9
		for _, to := range []DType{Float16, Float8E4M3FN} {
			require.Equal(t, 1, overflows(t, pair{Float32, to}, float32Bytes(values...)), "%s at %d", to, at)
		}
	}
}

func TestAnOverflowingScaleLosesItsBlock(t *testing.T) {
	values := make([]float32, 96)
	values[40] = -1e5
	assert.Zero(t, overflows(t, pair{Float32, Q4_0}, float32Bytes(values...)))
	assert.Equal(t, 32, overflows(t, pair{Float32, Q4_1}, float32Bytes(values...)), "the minimum is a float16")
	values[40] = 1e9
	assert.Equal(t, 32, overflows(t, pair{Float32, Q4_0}, float32Bytes(values...)))
}

func TestOverflowsCountsRightForEveryPair(t *testing.T) {
	before, after := make([]float64, batchElements+512), make([]float64, batchElements+512)
	for _, p := range allPairs() {
		src := roughBytes(p.from.Block().bytesOf(len(before)))
		Widen(p.from, before, src)
		Widen(p.to, after, fastest.run(t, p, src))
		want := 0
		for i := range before {
			if isFinite(before[i]) && !isFinite(after[i]) {
				want++
			}
		}
		assert.Equal(t, want, overflows(t, p, src), p)
	}
}
