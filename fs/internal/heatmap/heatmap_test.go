package heatmap

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"image/png"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

func bytesOf(values any) mmapio.Source {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return mmapio.Bytes(data)
}

func newCache(t *testing.T) *mmapio.Cache {
	cache := mmapio.NewCache(8<<20, t.TempDir())
	t.Cleanup(func() { cache.Close() })
	return cache
}

func draw(t *testing.T, tensor *model.Tensor) *image.Paletted {
	file, err := mmapio.ReadAll(File(tensor, newCache(t)))
	require.NoError(t, err)
	rest := bytes.NewReader(file)
	picture, err := png.Decode(rest)
	require.NoError(t, err)
	require.Zero(t, rest.Len())
	return picture.(*image.Paletted)
}

func TestEveryShapeGivesABoundedPicture(t *testing.T) {
	for _, c := range []struct {
		shape []int64
		want  image.Point
	}{
		{nil, image.Pt(512, 512)}, {[]int64{0, 5}, image.Pt(512, 512)}, {[]int64{768}, image.Pt(384, 32)},
		{[]int64{5000, 3}, image.Pt(33, 500)}, {[]int64{1, 1, 64, 128}, image.Pt(512, 256)}, {[]int64{64, 3, 7, 7}, image.Pt(441, 192)},
	} {
		size, _ := convert.Int8.Size(c.shape)
		require.Equal(t, c.want, draw(t, model.NewTensor("w", convert.Int8, c.shape, mmapio.Zeros(size))).Rect.Size(), c.shape)
	}
}

func TestAnOutlierChangesOnlyItsOwnCell(t *testing.T) {
	for _, shape := range [][]int64{{20, 30}, {700, 30}} {
		values := make([]float32, shape[0]*shape[1])
		for i := range values {
			values[i] = float32(i%30 - 15)
		}
		before := draw(t, model.NewTensor("w", convert.Float32, shape, bytesOf(values)))
		values[0] = 1e30
		after := draw(t, model.NewTensor("w", convert.Float32, shape, bytesOf(values)))
		require.Equal(t, before.Pix[len(before.Pix)/4:], after.Pix[len(after.Pix)/4:])
		require.Greater(t, len(slices.Compact(slices.Sorted(slices.Values(after.Pix)))), 14)
	}
}

func TestOneNaNInAHugeSparseMatrixIsMarked(t *testing.T) {
	const side, half = 1 << 30, 1 << 29
	picture := draw(t, &model.Tensor{Name: "w", Shape: []int64{side, side}, Layout: model.SparseCOO, Parts: []model.Part{
		{Role: "values", DType: convert.Float64, Data: bytesOf([]float64{math.NaN(), math.Inf(-1), 1})},
		{Role: "coords", DType: convert.Int64, Data: bytesOf([]int64{half, 0, side - 1, half, half, 0})},
	}})
	require.Equal(t, markSide*markSide, bytes.Count(picture.Pix, []byte{nanColour}))
	require.Equal(t, []uint8{nanColour, infColour, zeroColour},
		[]uint8{picture.ColorIndexAt(256, 256), picture.ColorIndexAt(256, 0), picture.ColorIndexAt(0, 0)})
	require.GreaterOrEqual(t, picture.ColorIndexAt(0, 511), uint8(magnitudeRamp))
}

func TestDataIsReadOnlyWhenThePictureIs(t *testing.T) {
	cause := errors.New("bad digest")
	file := File(model.NewTensor("w", convert.Int8, []int64{4}, mmapio.Func(4, func([]byte, int64) error { return cause })), newCache(t))
	require.Positive(t, file.Size())
	_, err := mmapio.ReadAll(file)
	require.ErrorIs(t, err, cause)
}
