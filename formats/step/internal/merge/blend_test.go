package merge

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func blended(t *testing.T, first *model.Tensor, others ...Other) *model.Tensor {
	t.Helper()
	c, err := Blend(holding(first), others, Env{})
	require.NoError(t, err)
	require.Equal(t, first.DType(), c.Tensors[0].DType())
	return c.Tensors[0]
}

func TestBlendOfAnyTypes(t *testing.T) {
	x, y, z := small("w", 70, 1001), small("w", 70, 1001), small("w", 70, 1001)
	want, ys, zs := valuesOf(t, x), valuesOf(t, y), valuesOf(t, z)
	for i, value := range want {
		want[i] += 0.5*(ys[i]-value) - 2*(zs[i]-value)
	}
	for _, dtype := range wideFloats {
		first := x
		if dtype != x.DType() {
			first = as(dtype, x)
		}
		got := blended(t, first, weighted(0.5, holding(y)), weighted(-2, holding(as(convert.Float16, z))))
		require.True(t, slices.Equal(want, valuesOf(t, got)), dtype)
	}
}

func TestMeanOfHalvesRoundsAsAConversionDoes(t *testing.T) {
	for dtype := range halves {
		terms := []*model.Tensor{modeltest.Random("x", dtype, 70, 1001), modeltest.Random("y", dtype, 70, 1001)}
		terms[1].Name = "x"
		want, ys := valuesOf(t, terms[0]), valuesOf(t, terms[1])
		for i := range want {
			want[i] = float32(0.75*want[i]) + float32(0.25*ys[i])
		}
		want = valuesOf(t, as(dtype, tensor("x", want, 70, 1001)))
		got := valuesOf(t, blended(t, terms[0], weighted(0.25, holding(terms[1]))))
		require.True(t, slices.EqualFunc(want, got, func(a, b float32) bool { return a == b || math.IsNaN(float64(a)) && math.IsNaN(float64(b)) }), dtype)
	}
}

func TestBlendKeepsFloat64sPrecision(t *testing.T) {
	of := func(value float64) *model.Tensor {
		return model.NewTensor("w", convert.Float64, nil, mmapio.Bytes(binary.LittleEndian.AppendUint64(nil, math.Float64bits(value))))
	}
	got := blended(t, of(1), weighted(0.5, holding(of(1+0x1p-40))))
	require.Equal(t, modeltest.Bytes(t, of(1+0x1p-41).Data()), modeltest.Bytes(t, got.Data()))
}

func TestBlendKeepsInfinities(t *testing.T) {
	inf := float32(math.Inf(-1))
	mask, other := tensor("w", []float32{inf, inf, 1}, 3), holding(tensor("w", []float32{inf, 2, 3}, 3))
	require.Equal(t, []float32{inf, inf, 2}, valuesOf(t, blended(t, mask, weighted(0.5, other))))
	require.Equal(t, []float32{inf, 2, 3}, valuesOf(t, blended(t, mask, weighted(1, other))))
}

func TestBlendLeavesIntegersAndSaysSo(t *testing.T) {
	var notices model.Notices
	steps := modeltest.Random("steps", convert.Int64, 2)
	c, err := Blend(holding(steps), []Other{weighted(0.5, holding(model.NewTensor("steps", convert.Int64, steps.Shape, mmapio.Zeros(16))))}, Env{Notices: &notices})
	require.NoError(t, err)
	require.Same(t, steps, c.Tensors[0])
	require.Contains(t, notices.All()[0], "steps")
}

func TestBlendRefusals(t *testing.T) {
	w := small("w", 2, 32)
	for want, pair := range map[string][2]*model.Model{
		`it has no tensor "v"`:           {holding(w, small("v", 1)), holding(w)},
		`nothing to blend with v;`:       {holding(w), holding(w, small("v", 1))},
		`"w" has the shape`:              {holding(w), holding(small("w", 32, 2))},
		`"w" does not hold plain floats`: {holding(w), holding(modeltest.Random("w", convert.Int32, 2, 32))},
		`"w": it is quantized`:           {holding(as(convert.Q8_0, w)), holding(w)},
		`"a.weight": it is quantized`:    {holding(small("a.weight", 2, 2), small("a.weight_scale", 1)), holding(w)},
	} {
		_, err := Blend(pair[0], []Other{weighted(0.5, pair[1])}, Env{})
		require.ErrorContains(t, err, want)
	}
}
