package convert

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func check(t *testing.T, p pair, src []byte) error {
	c, _ := New(p.from, p.to)
	return c.Check(fastest.run(t, p, src), src)
}

func quantizedTargets() []DType {
	return slices.DeleteFunc(Targets(), func(t DType) bool { return t.Kind() != KindQuantized })
}

func TestCheckPassesWhatRoundsToTheLargestFloat(t *testing.T) {
	for to, edge := range map[DType][2]float32{
		Float16: {65519, 65520}, Float8E4M3FN: {464, -465}, Float8E5M2: {61439, 61440}, BFloat16: {3.39e38, 3.4e38},
	} {
		src := float32Bytes(edge[0], float32(math.Inf(1)), float32(math.NaN()))
		assert.NoError(t, check(t, pair{Float32, to}, src), to)
		assert.ErrorIs(t, check(t, pair{Float32, to}, float32Bytes(edge[1])), ErrOverflow, to)
	}
}

func TestCheckFindsAnOverflowAnywhere(t *testing.T) {
	for at := range 77 {
		values := make([]float32, 77)
		values[at] = -1e9
		for _, to := range []DType{Float16, Float8E4M3FN} {
			require.ErrorIs(t, check(t, pair{Float32, to}, float32Bytes(values...)), ErrOverflow, "%s at %d", to, at)
		}
	}
}

func TestNoQuantizerHidesANaNOrAnInfinity(t *testing.T) {
	for _, to := range quantizedTargets() {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			for _, at := range []int{0, 31, 300, 511} {
				values := bellValues(512, 1)
				values[at] = float32(bad)
				err := check(t, pair{Float32, to}, float32Bytes(values...))
				require.ErrorIs(t, err, ErrNotFinite, "%s with %g at %d", to, bad, at)
			}
		}
	}
}

func TestCheckIsRightForEveryPair(t *testing.T) {
	before, after := make([]float64, batchElements+512), make([]float64, batchElements+512)
	for _, p := range allPairs() {
		src := roughBytes(p.from.Block().bytesOf(len(before)))
		Widen(p.from, before, src)
		Widen(p.to, after, fastest.run(t, p, src))
		var want error
		for i := range before {
			if isFinite(before[i]) && !isFinite(after[i]) {
				want = ErrOverflow
			}
		}
		spoiled := slices.ContainsFunc(before, func(v float64) bool { return !isFinite(v) })
		if spoiled && p.from != p.to && p.to.Kind() == KindQuantized {
			want = ErrNotFinite
		}
		assert.Equal(t, want, check(t, p, src), p)
	}
}

// clamped returns the values as they come back from type to, without and with clamping.
func clamped(t *testing.T, to DType, values ...float64) (plain, mended []float64) {
	var src []byte
	for _, v := range values {
		src = le.AppendUint64(src, math.Float64bits(v))
	}
	c, _ := New(Float64, to)
	dst := fastest.run(t, c.pair, src)
	plain, mended = make([]float64, len(values)), make([]float64, len(values))
	Widen(to, plain, dst)
	c.Clamp(dst, src)
	Widen(to, mended, dst)
	return plain, mended
}

func TestClampGivesTheLargestFloat(t *testing.T) {
	for to, largest := range map[DType]float64{
		Float32: math.MaxFloat32, BFloat16: 3.3895313892515355e38, Float16: 65504, Float8E5M2: 57344, Float8E4M3FN: 448,
	} {
		_, got := clamped(t, to, 1e300, -1e300, 1.5, math.Inf(-1), math.NaN())
		assert.Equal(t, []float64{largest, -largest, 1.5}, got[:3], to)
		assert.False(t, isFinite(got[3]) || isFinite(got[4]), to)
	}
}

func TestClampMendsOnlyTheSpoiledBlock(t *testing.T) {
	for _, to := range quantizedTargets() {
		values := make([]float64, 512)
		for i, v := range bellValues(512, 1) {
			values[i] = float64(v)
		}
		values[300] = -1e300
		plain, got := clamped(t, to, values...)
		assert.Equal(t, plain[:256], got[:256], to)
		assert.False(t, slices.ContainsFunc(got, func(v float64) bool { return !isFinite(v) }), to)
		assert.Less(t, got[300], -60000.0, to)
	}
	_, got := clamped(t, Q8_0, slices.Repeat([]float64{1e9}, 32)...)
	assert.InEpsilon(t, 65504*127.0, got[0], 0.01)
}
