package merge

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func tensor(name string, values []float32, shape ...int64) *model.Tensor {
	return model.NewTensor(name, convert.Float32, shape, mmapio.Bytes(vector.Bytes(values)))
}

// small has whole numbers, of which sums of products are exact in any order.
func small(name string, shape ...int64) *model.Tensor {
	values := make([]float32, elements(shape))
	for i := range values {
		values[i] = float32(rand.IntN(9) - 4)
	}
	return tensor(name, values, shape...)
}

func as(dtype convert.DType, t *model.Tensor) *model.Tensor {
	part, _ := compute.As(t.Parts[0], t.Shape, dtype, nil)
	return model.NewTensor(t.Name, dtype, t.Shape, part.Data)
}

func holding(tensors ...*model.Tensor) *model.Model {
	return model.New(model.Container{Tensors: tensors})
}

func withFile(c *model.Model, name, text string) *model.Model {
	c.Files = append(c.Files, model.File{Name: name, Data: mmapio.Bytes([]byte(text))})
	return c
}

func weighted(weight float64, c *model.Model) Other {
	return Other{Model: c, Source: "other", Weight: weight}
}

// valuesOf also checks that parts of t read as the whole does.
func valuesOf(tb testing.TB, t *model.Tensor) []float32 {
	tb.Helper()
	data := modeltest.Bytes(tb, t.Data())
	for range 10 {
		off := rand.IntN(len(data))
		part := make([]byte, rand.IntN(min(len(data)-off, 1<<rand.IntN(19))+1))
		require.NoError(tb, mmapio.ReadFull(t.Data(), part, int64(off)))
		require.True(tb, slices.Equal(data[off:][:len(part)], part), "%d bytes at %d differ", len(part), off)
	}
	values, err := floats(t)
	require.NoError(tb, err)
	return vector.Floats(modeltest.Bytes(tb, values))
}
