package spelling

import (
	"encoding/binary"
	"math"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Whole rows move as they are stored, so quantized ones are never quantized again.

func (t *translation) arrangeForGGUF(tensor *model.Tensor, s slot) *model.Tensor {
	if origin, ok := tensor.Data().(dequantization); ok {
		tensor = withData(tensor, origin.dtype, tensor.Shape, origin.blocks)
	}
	switch dtype := tensor.DType(); {
	case len(s.shape) == 1, s.flags&wide != 0:
		tensor = t.float32s(tensor)
	case dtype.Kind() == convert.KindFloat && dtype != convert.Float16 && dtype != convert.BFloat16:
		tensor = t.float32s(tensor)
	}
	return t.arrange(tensor, s.flags, 2, head(t)/2, +1)
}

func (t *translation) arrangeForTorch(tensor *model.Tensor, s slot) *model.Tensor {
	return t.dequantized(t.arrange(tensor, s.flags, head(t)/2, 2, -1))
}

// arrange applies flags. The rows of a head are taken as a grid of down by across, and shift is what offByOne adds.
func (t *translation) arrange(tensor *model.Tensor, flags flags, down, across int64, shift float32) *model.Tensor {
	if t.Err != nil {
		return tensor
	}
	switch {
	case flags&rotated != 0:
		rows, headRows := tensor.Shape[0], down*across
		row := tensor.Size() / rows
		data := mmapio.Strided(tensor.Data(), 0, int(row), []int64{rows / headRows, across, down}, []int64{headRows * row, row, across * row})
		return withData(tensor, tensor.DType(), tensor.Shape, data)
	case flags&transposed != 0:
		if tensor.DType().Block().Elements != 1 {
			tensor = t.float32s(tensor)
		}
		shape := []int64{tensor.Shape[1], tensor.Shape[0]}
		return withData(tensor, tensor.DType(), shape, mmapio.FromColumnMajor(tensor.Data(), int64(tensor.DType().Block().Bytes), shape...))
	case flags&offByOne != 0:
		return shifted(t.float32s(tensor), shift)
	}
	return tensor
}

func renamed(tensor *model.Tensor, name string) *model.Tensor {
	changed := *tensor
	changed.Name = name
	return &changed
}

func withData(tensor *model.Tensor, dtype convert.DType, shape []int64, data mmapio.Source) *model.Tensor {
	changed := model.NewTensor(tensor.Name, dtype, shape, data)
	changed.Attributes = tensor.Attributes
	return changed
}

func (t *translation) float32s(tensor *model.Tensor) *model.Tensor {
	if tensor.DType() == convert.Float32 {
		return tensor
	}
	part, ok := compute.As(tensor.Parts[0], tensor.Shape, convert.Float32, nil)
	if !ok {
		t.Failf("tensor %q is %s, which ztfs cannot turn into float32", tensor.Name, tensor.DType())
		return tensor
	}
	return withData(tensor, part.DType, tensor.Shape, part.Data)
}

// dequantization is the values of quantized blocks. It keeps the blocks for the way back to llama.cpp.
type dequantization struct {
	mmapio.Source
	dtype  convert.DType
	blocks mmapio.Source
}

// dequantized returns a tensor in a type that transformers can load.
func (t *translation) dequantized(tensor *model.Tensor) *model.Tensor {
	if !tensor.Plain() || tensor.DType().Kind() != convert.KindQuantized {
		return tensor
	}
	t.Addf("transformers has none of ggml's quantized types, so those weights are dequantized: to float32, unless --dtype says otherwise")
	values := t.float32s(tensor)
	if t.Err != nil || mmapio.Err(values.Data()) != nil {
		return values
	}
	return withData(values, convert.Float32, values.Shape, dequantization{values.Data(), tensor.DType(), tensor.Data()})
}

// shifted adds a number to each float32.
func shifted(tensor *model.Tensor, by float32) *model.Tensor {
	fill := func(dst []byte, first int64) error {
		err := mmapio.ReadFull(tensor.Data(), dst, 4*first)
		for value := range slices.Chunk(dst, 4) {
			binary.LittleEndian.PutUint32(value, math.Float32bits(math.Float32frombits(binary.LittleEndian.Uint32(value))+by))
		}
		return err
	}
	return withData(tensor, convert.Float32, tensor.Shape, compute.Units(tensor.Size(), 4, fill, tensor.Parts...))
}

// stack joins matrices along a new first axis, as ranges of their files if they are of one type.
func (t *translation) stack(name string, pieces []*model.Tensor) *model.Tensor {
	dtype := pieces[0].DType()
	mixed := slices.ContainsFunc(pieces, func(piece *model.Tensor) bool { return piece.DType() != dtype })
	data := make([]mmapio.Source, len(pieces))
	for i, piece := range pieces {
		if mixed {
			piece, dtype = t.float32s(piece), convert.Float32
		}
		data[i] = piece.Data()
	}
	return model.NewTensor(name, dtype, append([]int64{int64(len(pieces))}, pieces[0].Shape...), mmapio.Join(data...))
}

// split cuts the rows of a stack of matrices into count equal matrices.
func split(tensor *model.Tensor, count int64) []*model.Tensor {
	shape, size := []int64{tensor.Shape[0] * tensor.Shape[1] / count, tensor.Shape[2]}, tensor.Size()/count
	pieces := make([]*model.Tensor, count)
	for i := range count {
		pieces[i] = withData(tensor, tensor.DType(), shape, mmapio.Slice(tensor.Data(), i*size, size))
	}
	return pieces
}
