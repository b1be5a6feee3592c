package quant

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// grid is a matrix of codes or of values.
type grid[T any] [][]T

func newGrid[T any](rows, columns int, at func(row, column int) T) grid[T] {
	g := make(grid[T], rows)
	for row := range g {
		g[row] = make([]T, columns)
		for column := range columns {
			g[row][column] = at(row, column)
		}
	}
	return g
}

func (g grid[T]) transposed() grid[T] {
	return newGrid(len(g[0]), len(g), func(row, column int) T { return g[column][row] })
}

func randomCodes(rows, columns, bits int) grid[int] {
	return newGrid(rows, columns, func(_, _ int) int { return rand.IntN(1 << bits) })
}

// randomScales are exact in every float type but E8M0.
func randomScales(rows, columns int) grid[float32] {
	return newGrid(rows, columns, func(_, _ int) float32 { return float32(4+rand.IntN(4)) / float32(int(1)<<rand.IntN(8)) })
}

// packRows packs each row a bit at a time into words, low bits first.
func packRows(codes grid[int], bits, wordBits int) grid[int] {
	words := newGrid(len(codes), (len(codes[0])*bits+wordBits-1)/wordBits, func(_, _ int) int { return 0 })
	for row := range codes {
		for at := range len(codes[row]) * bits {
			words[row][at/wordBits] |= codes[row][at/bits] >> (at % bits) & 1 << (at % wordBits)
		}
	}
	return words
}

func shapeOf[T any](g grid[T], shape []int64) []int64 {
	if shape == nil {
		return []int64{int64(len(g)), int64(len(g[0]))}
	}
	return shape
}

func integers(name string, dtype convert.DType, g grid[int], shape ...int64) *model.Tensor {
	var data []byte
	for _, n := range slices.Concat(g...) {
		data = binary.LittleEndian.AppendUint64(data, uint64(n))[:len(data)+dtype.Block().Bytes]
	}
	return model.NewTensor(name, dtype, shapeOf(g, shape), mmapio.Bytes(data))
}

func floats(name string, dtype convert.DType, g grid[float32], shape ...int64) *model.Tensor {
	values := slices.Concat(g...)
	data := make([]byte, len(values)*dtype.Block().Bytes)
	converter, _ := convert.New(convert.Float32, dtype)
	converter.Convert(data, vector.Bytes(values))
	return model.NewTensor(name, dtype, shapeOf(g, shape), mmapio.Bytes(data))
}

func text(name, content string) *model.Tensor {
	return model.NewTensor(name, convert.Uint8, []int64{int64(len(content))}, mmapio.Bytes([]byte(content)))
}

func fp4(code int) float32 {
	return float32(math.Copysign([]float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}[code&7], float64(7-code)))
}

func twoTo(exponent int) float32 { return float32(math.Ldexp(1, exponent)) }

// quantized returns a model whose quantization_config is settings, unless that is empty.
func quantized(settings string, tensors ...*model.Tensor) *model.Model {
	c := model.New(model.Container{Tensors: tensors})
	if settings != "" {
		c.Files = []model.File{{Name: model.ConfigFile, Data: mmapio.Bytes([]byte(`{"quantization_config": ` + settings + `}`))}}
	}
	return c
}

func newCache(t testing.TB) *mmapio.Cache {
	cache := mmapio.NewCache(64<<20, "")
	t.Cleanup(func() { cache.Close() })
	return cache
}

func apply(t testing.TB, c *model.Model) (*model.Model, error) { return Apply(c, newCache(t)) }

// requireWeight checks that only the wanted weight is left of c, to the bit, however it is read.
func requireWeight(t *testing.T, c *model.Model, name string, want grid[float32], shape ...int64) {
	t.Helper()
	plain, err := apply(t, c)
	require.NoError(t, err)
	require.NoError(t, plain.Validate())
	require.Len(t, plain.Tensors, 1)
	weight, data := plain.Tensors[0], vector.Bytes(slices.Concat(want...))
	require.Equal(t, []any{name, convert.Float32, shapeOf(want, shape)}, []any{weight.Name, weight.DType(), weight.Shape})
	require.True(t, slices.Equal(data, modeltest.Bytes(t, weight.Data())), "the values differ")
	for range 20 {
		off := rand.IntN(len(data))
		got := make([]byte, rand.IntN(min(len(data)-off, 1<<rand.IntN(19))+1))
		require.NoError(t, mmapio.ReadFull(weight.Data(), got, int64(off)))
		require.True(t, slices.Equal(data[off:][:len(got)], got), "%d bytes at %d differ", len(got), off)
	}
}
