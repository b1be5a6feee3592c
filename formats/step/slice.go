package step

import (
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var sliceStep = &Step{
	View: ".slice", Argument: "SPEC", Example: "0:8", Help: "NumPy's [SPEC] of each tensor that it fits",
	TensorWise: func(model.Metadata) bool { return true }, cuts: true,
	parse: func(arguments []string) (function, error) {
		spec, err := ParseSpec(arguments[0])
		return func(c *model.Model, _ Env) (*model.Model, error) { return Slice(c, spec), nil }, err
	},
}

// Slice shows NumPy's [spec] of just the tensors that it fits. A quantized tensor
// is left out unless the slice falls on its block bounds, and a sparse one unless it is taken whole.
func Slice(c *model.Model, spec Spec) *model.Model {
	return mapTensors(c, spec.slice)
}

// slice returns nil if s does not fit t.
func (s Spec) slice(t *model.Tensor) *model.Tensor {
	selected, ok := s.apply(t.Shape)
	if !ok {
		return nil
	}
	if slices.Equal(selected.shape, t.Shape) && !slices.ContainsFunc(selected.picks, func(p pick) bool { return p.step != 1 }) {
		return t
	}
	sliced := *t
	sliced.Shape = selected.shape
	blocks := []block{blockOf(t.DType())}
	if !t.Plain() {
		g, ok := parseGrouped(t)
		if !ok || len(sliced.Shape) == 0 || !selected.keeps(t.Shape, g.group) {
			return nil
		}
		blocks = g.blocks()
		if axis, ok := t.Attributes.Find("axis"); ok {
			axis.Value = int64(len(sliced.Shape) - 1)
			sliced.Attributes = t.Attributes.With(axis)
		}
	}
	sliced.Parts = make([]model.Part, len(t.Parts))
	for i, part := range t.Parts {
		if !selected.keeps(t.Shape, blocks[i].elements) {
			return nil
		}
		sliced.Parts[i] = model.Part{Role: part.Role, DType: part.DType, Data: selected.of(part.Data, t.Shape, blocks[i])}
	}
	return &sliced
}

// A block is a run of elements along the last axis that fills whole bytes.
type block struct{ elements, bytes int64 }

func blockOf(t convert.DType) block {
	b := t.Block()
	return block{int64(b.Elements), int64(b.Bytes)}
}

// keeps reports whether the rows of the selection are whole blocks of so many elements.
func (s selection) keeps(shape []int64, elements int64) bool {
	if elements <= 1 {
		return elements == 1 // an unknown type has no block
	}
	if len(shape) == 0 || len(s.shape) == 0 {
		return false
	}
	row := s.picks[len(shape)-1]
	return row.step == 1 && row.count == s.shape[len(s.shape)-1] &&
		shape[len(shape)-1]%elements == 0 && row.start%elements == 0 && row.count%elements == 0
}

// of returns the selected bytes of an array of the given shape.
func (s selection) of(data mmapio.Source, shape []int64, b block) mmapio.Source {
	counts, strides := make([]int64, len(shape)), make([]int64, len(shape))
	offset, stride, perBlock := int64(0), b.bytes, b.elements
	for i, p := range slices.Backward(s.picks) {
		counts[i], strides[i] = p.count/perBlock, p.step*stride
		offset += p.start / perBlock * stride
		stride, perBlock = stride*(shape[i]/perBlock), 1
	}
	return mmapio.Strided(data, offset, int(b.bytes), counts, strides)
}
