package inspect

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/formats/values"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func holding(tensors ...*model.Tensor) *model.Model {
	return model.New(model.Container{Tensors: tensors})
}

func vector[T any](dtype convert.DType, values ...T) *model.Tensor {
	data, err := binary.Append(nil, binary.LittleEndian, values)
	if err != nil {
		panic(err)
	}
	return model.NewTensor("w", dtype, []int64{int64(len(values))}, mmapio.Bytes(data))
}

func sparse(length int64, coords []int64, values ...float32) *model.Tensor {
	return &model.Tensor{Name: "w", Shape: []int64{length}, Layout: model.SparseCOO, Parts: []model.Part{
		{Role: "values", DType: convert.Float32, Data: vector(convert.Float32, values...).Data()},
		{Role: "coords", DType: convert.Int64, Data: vector(convert.Int64, coords...).Data()},
	}}
}

func changeOf(t require.TestingT, a, b *model.Tensor) Change {
	result, err := Compare(holding(a), holding(b), nil)
	require.NoError(t, err)
	require.False(t, result.Same())
	require.Len(t, result.Changed, 1)
	return result.Changed[0]
}

func TestOrderDoesNotCount(t *testing.T) {
	big, unknown := modeltest.Random("big", convert.Q4K, 1000, 256), model.NewTensor("odd", convert.Unknown("x"), nil, mmapio.Zeros(3))
	a, b := holding(big, unknown), holding(unknown, modeltest.Random("big", convert.Q4K, 1000, 256))
	a.Metadata = model.Metadata{{Key: "x", Value: math.NaN()}, {Key: "y"}}
	b.Metadata = model.Metadata{a.Metadata[1], a.Metadata[0]}
	var told []int64
	result, err := Compare(a, b, func(bytes int64) { told = append(told, bytes) })
	require.NoError(t, err)
	require.True(t, result.Same())
	require.Equal(t, []int64{chunkBytes, big.Size(), big.Size() + 3}, told)
}

func TestResultAsJSON(t *testing.T) {
	file := func(name, text string) model.File { return model.File{Name: name, Data: mmapio.Bytes([]byte(text))} }
	a := holding(modeltest.Random("old", convert.Int8), vector(convert.Float32, float32(1)), modeltest.Random("grown", convert.Int8))
	b := holding(modeltest.Random("new", convert.Int8), vector(convert.Float64, math.NaN()), modeltest.Random("grown", convert.Int8, 2))
	a.Metadata = model.Metadata{{Key: "gone"}, {Key: "typed", Value: int64(1), Type: "uint8"}}
	b.Metadata = model.Metadata{{Key: "typed", Value: int64(1), Type: "int8"}}
	a.Files, b.Files = []model.File{file("same", "a"), file("edited", "b")}, []model.File{file("edited", "c"), file("same", "a"), file("more", "")}
	result, err := Compare(a, b, nil)
	require.NoError(t, err)
	text, err := json.Marshal(result)
	require.NoError(t, err)
	require.JSONEq(t, `{
		"left_out": [], "added": ["new"], "removed": ["old"],
		"changed": [
			{"name": "w", "a": {"dtype": "float32", "shape": [1]}, "b": {"dtype": "float64", "shape": [1], "nan": 1},
			 "max_error": {"$float": "inf"}, "mean_error": {"$float": "inf"}},
			{"name": "grown", "a": {"dtype": "int8", "shape": []}, "b": {"dtype": "int8", "shape": [2]}}
		],
		"metadata": {"added": [], "removed": ["gone"], "changed": ["typed"]},
		"files": {"added": ["more"], "removed": [], "changed": ["edited"]}
	}`, string(text))
}

func TestErrors(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	noted := vector(convert.Int8, int8(1))
	noted.Attributes = model.Metadata{{Key: "note"}}
	quantized := step.As(holding(model.NewTensor("w", convert.Float32, []int64{1, 32}, mmapio.Zeros(128))), convert.Q8_0, step.Env{})
	ones := model.NewTensor("w", convert.Uint8, []int64{1, 32}, mmapio.Bytes(bytes.Repeat([]byte{1}, 32)))
	for name, c := range map[string]struct {
		a, b          *model.Tensor
		largest, mean Number
	}{
		"across types":      {vector(convert.Int8, int8(1), -2), vector(convert.Float64, 1.5, 2), 4, 2.25},
		"only the type":     {vector(convert.Int8, int8(1)), vector(convert.Float64, 1.0), 0, 0},
		"only attributes":   {vector(convert.Int8, int8(1)), noted, 0, 0},
		"no elements":       {vector[int8](convert.Int8), vector[int16](convert.Int16), 0, 0},
		"equal non-numbers": {vector(convert.Float64, nan, inf, -inf, 1), vector(convert.Float64, nan, inf, -inf, 3), 2, 0.5},
		"infinities":        {vector(convert.Float64, inf), vector(convert.Float64, -inf), Number(inf), Number(inf)},
		"large integers":    {vector(convert.Int64, int64(1<<62), -1), vector(convert.Int64, int64(1<<62+3), 0), 3, 2},
		"complex":           {vector(convert.Complex64, complex64(4+4i), 0), vector(convert.Float64, 1.0, 0), 5, 2.5},
		"quantized":         {quantized.Tensors[0], ones, 1, 1},
		"sparse and plain":  {sparse(4, []int64{2}, 5), vector(convert.Int8, int8(1), 0, 2, 0), 3, 1},
		"other entries":     {sparse(4, []int64{2}, 5), sparse(4, []int64{3, 2}, 1, 2), 3, 1},
		"huge and sparse":   {sparse(1<<40, []int64{2}, 5), sparse(1<<40, []int64{2}, 1), 4, 4.0 / (1 << 40)},
	} {
		change := changeOf(t, c.a, c.b)
		require.Equal(t, []*Number{&c.largest, &c.mean}, []*Number{change.MaxError, change.MeanError}, name)
	}
}

func TestNaNsAreCountedApart(t *testing.T) {
	a, b := make([]float32, spanElements+2), make([]float32, spanElements+2)
	a[0], a[spanElements], b[0], b[spanElements] = 3, 4, 4, 3
	a[1], b[2], b[spanElements+1] = float32(math.Inf(1)), float32(math.NaN()), float32(math.NaN())
	change := changeOf(t, vector(convert.Float32, a...), vector(convert.Float32, b...))
	require.Equal(t, []NonFinite{{Inf: 1}, {NaN: 2}}, []NonFinite{change.A.NonFinite, change.B.NonFinite})
	require.EqualValues(t, math.Inf(1), *change.MaxError)
	require.InDeltaSlice(t, []float64{1, 2.0 / (spanElements - 1), math.Sqrt2 / 5, 24.0 / 25}, []float64{
		float64(*change.FiniteMaxError), float64(*change.FiniteMeanError), float64(*change.RelativeError), float64(*change.Cosine),
	}, 1e-15)
}

func TestTheTotalCountsUnchangedWeights(t *testing.T) {
	named := func(name string, t *model.Tensor) *model.Tensor {
		t.Name = name
		return t
	}
	same, ids := named("same", vector(convert.Float64, 12.0)), named("ids", vector(convert.Int8, int8(99)))
	a := holding(same, ids, named("near", vector(convert.Float64, 4.0)), named("far", vector(convert.Float64, 3.0)))
	b := holding(same, ids, named("near", vector(convert.Float64, 1.0)), named("far", vector(convert.Float64, -1.0)))
	result, err := Compare(a, b, nil)
	require.NoError(t, err)
	require.InDelta(t, 5.0/13, float64(*result.Total.RelativeError), 1e-15)
	require.InDelta(t, 145/(13*math.Sqrt(146)), float64(*result.Total.Cosine), 1e-15)
	require.Equal(t, []string{"far", "near"}, result.Total.Worst)

	result, err = Compare(a, a, nil)
	require.NoError(t, err)
	require.Nil(t, result.Total)
}

func TestZerosHaveNoDirection(t *testing.T) {
	change := changeOf(t, vector(convert.Int8, int8(0)), vector(convert.Int8, int8(1)))
	require.Nil(t, change.Cosine)
	require.EqualValues(t, math.Inf(1), *change.RelativeError)
}

func TestNoErrorsWithoutValues(t *testing.T) {
	require.Nil(t, changeOf(t, vector(convert.Unknown("x"), int8(1)), vector(convert.Unknown("x"), int8(2))).MaxError)
	require.Nil(t, changeOf(t, sparse(1<<40, []int64{2}, 5), sparse(1<<40, []int64{3}, 5)).MaxError)
}

func TestAChangeAnywhereIsFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := make([]float64, 1+rapid.IntRange(0, 3).Draw(t, "batches")*(values.Batch-1))
		b := slices.Clone(a)
		b[len(b)-1-rapid.IntRange(0, len(b)-1).Draw(t, "from the end")] = -2
		change := changeOf(t, vector(convert.Float64, a...), vector(convert.Float64, b...))
		require.EqualValues(t, 2, *change.MaxError)
		require.EqualValues(t, 2/float64(len(a)), *change.MeanError)
	})
}

func TestAFailedReadNamesTheTensor(t *testing.T) {
	cause := errors.New("bad digest")
	for _, dtype := range []convert.DType{convert.Int8, convert.Uint8} {
		broken := model.NewTensor("w", dtype, []int64{1}, mmapio.Broken(1, cause))
		_, err := Compare(holding(vector(convert.Int8, int8(1))), holding(broken), nil)
		require.ErrorIs(t, err, cause)
		require.ErrorContains(t, err, `tensor "w"`)
	}
}

func BenchmarkContainers(b *testing.B) {
	const elements = 16 << 20
	c := holding(modeltest.Random("w", convert.BFloat16, elements))
	for name, other := range map[string]*model.Model{
		"same":    holding(modeltest.Random("w", convert.BFloat16, elements)),
		"changed": holding(model.NewTensor("w", convert.BFloat16, []int64{elements}, mmapio.Zeros(2*elements))),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(2 * elements)
			for b.Loop() {
				_, err := Compare(c, other, nil)
				require.NoError(b, err)
			}
		})
	}
}
