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

// The moves in this file take a tensor as a flat run of elements. Whole blocks move as they are stored, so
// quantized rows are never quantized again. A move that would cut a block gives float32.

func withData(tensor *model.Tensor, dtype convert.DType, shape []int64, data mmapio.Source) *model.Tensor {
	changed := model.NewTensor(tensor.Name, dtype, shape, data)
	changed.Attributes = tensor.Attributes
	return changed
}

func (t *translation) float32s(tensor *model.Tensor) *model.Tensor {
	if tensor.DType() == convert.Float32 {
		return tensor
	}
	data, ok := compute.Float32s(tensor)
	if !ok {
		t.Failf("tensor %q is %s, which ztfs cannot turn into float32", tensor.Name, tensor.DType())
		data = mmapio.Zeros(4 * elements(tensor.Shape))
	}
	return withData(tensor, convert.Float32, tensor.Shape, data)
}

// cuttable returns the tensor in a type that can be cut into runs of the given lengths.
func (t *translation) cuttable(tensor *model.Tensor, runs ...int64) *model.Tensor {
	block := int64(tensor.DType().Block().Elements)
	if slices.ContainsFunc(runs, func(run int64) bool { return run%block != 0 }) {
		return t.float32s(tensor)
	}
	return tensor
}

func bytesOf(tensor *model.Tensor, count int64) int64 {
	block := tensor.DType().Block()
	return count / int64(block.Elements) * int64(block.Bytes)
}

func (t *translation) reshaped(tensor *model.Tensor, shape []int64) *model.Tensor {
	if slices.Equal(tensor.Shape, shape) {
		return tensor
	}
	tensor = t.cuttable(tensor, shape[len(shape)-1])
	return withData(tensor, tensor.DType(), shape, tensor.Data())
}

// swap transposes each grid of down by across cells, where a cell is run elements.
func (t *translation) swap(tensor *model.Tensor, down, across, run int64) *model.Tensor {
	if elements(tensor.Shape)%(down*across*run) != 0 {
		t.Failf("tensor %q does not divide into the heads that the model's settings give; correct them", tensor.Name)
	}
	if down == 1 || across == 1 || t.Err != nil {
		return tensor
	}
	tensor = t.cuttable(tensor, run)
	cell := bytesOf(tensor, run)
	grid := down * across * cell
	data := t.cache.Strided(tensor.Data(), 0, int(cell), []int64{tensor.Size() / grid, across, down},
		[]int64{grid, cell, across * cell})
	return withData(tensor, tensor.DType(), tensor.Shape, data)
}

// mapped applies a function to each value, in float32.
func (t *translation) mapped(tensor *model.Tensor, change func(float32) float32) *model.Tensor {
	tensor = t.float32s(tensor)
	fill := func(dst []byte, first int64) error {
		err := mmapio.ReadFull(tensor.Data(), dst, 4*first)
		for value := range slices.Chunk(dst, 4) {
			changed := change(math.Float32frombits(binary.LittleEndian.Uint32(value)))
			binary.LittleEndian.PutUint32(value, math.Float32bits(changed))
		}
		return err
	}
	return withData(tensor, convert.Float32, tensor.Shape, compute.Units(tensor.Size(), 4, fill, tensor.Parts...))
}

// ofOneType returns the data of the pieces, as float32 if their types differ.
func (t *translation) ofOneType(pieces []*model.Tensor) (convert.DType, []mmapio.Source) {
	dtype := pieces[0].DType()
	mixed := slices.ContainsFunc(pieces, func(piece *model.Tensor) bool { return piece.DType() != dtype })
	data := make([]mmapio.Source, len(pieces))
	for i, piece := range pieces {
		if mixed {
			piece, dtype = t.float32s(piece), convert.Float32
		}
		data[i] = piece.Data()
	}
	return dtype, data
}

// concatenate fills a place with the pieces, as ranges of their files if they are of one type.
func (t *translation) concatenate(p place, pieces []*model.Tensor) *model.Tensor {
	if len(pieces) == 1 {
		return t.reshaped(pieces[0], p.shape).WithName(p.name)
	}
	dtype, data := t.ofOneType(pieces)
	return model.NewTensor(p.name, dtype, p.shape, mmapio.Join(data...))
}

// unstack cuts the rows of a stack of matrices into count equal matrices.
func unstack(tensor *model.Tensor, count int64) []*model.Tensor {
	shape, size := []int64{tensor.Shape[0] * tensor.Shape[1] / count, tensor.Shape[2]}, tensor.Size()/count
	pieces := make([]*model.Tensor, count)
	for i := range count {
		pieces[i] = withData(tensor, tensor.DType(), shape, mmapio.Slice(tensor.Data(), i*size, size))
	}
	return pieces
}

// deal cuts a tensor into pieces of the given shapes. Each of its groups holds a share of every piece.
func (t *translation) deal(tensor *model.Tensor, groups int64, shapes [][]int64) (pieces []*model.Tensor) {
	for _, shape := range shapes {
		if elements(shape)%groups != 0 {
			t.Failf("tensor %q does not divide into the heads that the model's settings give; correct them",
				tensor.Name)
		}
		tensor = t.cuttable(tensor, elements(shape)/groups)
	}
	var offset int64
	for _, shape := range shapes {
		share := bytesOf(tensor, elements(shape)/groups)
		data := mmapio.Strided(tensor.Data(), offset, int(share), []int64{groups}, []int64{tensor.Size() / groups})
		// The shape stays flat until the piece is arranged, since its blocks may run along another axis.
		pieces = append(pieces, withData(tensor, tensor.DType(), []int64{elements(shape)}, data))
		offset += share
	}
	return pieces
}

// interleave undoes [translation.deal].
func (t *translation) interleave(pieces []*model.Tensor, groups int64, shape []int64) *model.Tensor {
	dtype, data := t.ofOneType(pieces)
	size := data[0].Size()
	if !slices.ContainsFunc(data, func(d mmapio.Source) bool { return d.Size() != size }) {
		share, count := size/groups, int64(len(data))
		joined := mmapio.Strided(mmapio.Join(data...), 0, int(share), []int64{groups, count}, []int64{share, size})
		return withData(pieces[0], dtype, shape, joined)
	}
	var shares []mmapio.Source
	for group := range groups {
		for _, d := range data {
			share := d.Size() / groups
			shares = append(shares, mmapio.Slice(d, group*share, share))
		}
	}
	return withData(pieces[0], dtype, shape, mmapio.Join(shares...))
}

// dequantization is the values of quantized blocks. It keeps the blocks for the way back to llama.cpp.
type dequantization struct {
	mmapio.Source
	dtype  convert.DType
	blocks mmapio.Source
	// transposed says that the blocks hold the transpose of the values.
	transposed bool
}

// dequantized returns a tensor in a type that transformers can load.
func (t *translation) dequantized(tensor *model.Tensor) *model.Tensor {
	if !tensor.Plain() || tensor.DType().Kind() != convert.KindQuantized {
		return tensor
	}
	t.Addf("transformers has none of ggml's quantized types, so those weights are dequantized: " +
		"to float32, unless --dtype says otherwise")
	values := t.float32s(tensor)
	if t.Err != nil || mmapio.Err(values.Data()) != nil {
		return values
	}
	return withData(values, convert.Float32, values.Shape, dequantization{values.Data(), tensor.DType(), tensor.Data(), false})
}
