package quant

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// layer is the making of one weight from its codes and its helpers.
type layer struct {
	*checkpoint
	// settings are the model's if they chose the scheme that is being tried, and otherwise empty.
	settings
	codes   *model.Tensor
	helpers []*model.Tensor
	// operations turn the values of the codes into those of the weight.
	operations []compute.Operation

	scheme *scheme
	weight *model.Tensor
	err    error
}

// decode tries the configured scheme, if there is one, and then those that stand alone.
func (l *layer) decode(configured *scheme) {
	if !l.codes.Plain() || configured != nil && l.try(configured, l.checkpoint.settings) {
		return
	}
	for _, s := range schemes {
		if s.standsAlone && s != configured && l.try(s, settings{}) {
			return
		}
	}
}

// try reports whether the codes are of the given scheme.
func (l *layer) try(s *scheme, own settings) bool {
	l.scheme, l.settings, l.helpers, l.operations = s, own, nil, nil
	l.weight, l.err = s.decode(l)
	return l.weight != nil || l.err != nil
}

// sibling returns the name of another tensor of the same module.
func (l *layer) sibling(leaf string) string { return moduleOf(l.codes.Name) + leaf }

// take returns the first of the named helpers that is there, or nil. It will not be shown.
func (l *layer) take(names ...string) *model.Tensor {
	for _, name := range names {
		if t := l.tensors[name]; t != nil && t != l.codes && t.Plain() {
			l.helpers = append(l.helpers, t)
			return t
		}
	}
	return nil
}

// need is take for a helper that must be there.
func (l *layer) need(name string) (*model.Tensor, error) {
	if t := l.take(name); t != nil {
		return t, nil
	}
	return nil, missing(name)
}

func missing(name string) error {
	return fmt.Errorf("%q, which it needs, is missing; "+
		"give the model's folder, with all its shards, and --dequant before any filter", name)
}

// misfit is the error for a tensor whose type or shape the scheme does not allow.
func misfit(t *model.Tensor, format string, args ...any) error {
	return mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("%q is %s of shape %s, which does not fit %s; "+
		"check that the config and all the shards are of one model",
		t.Name, t.DType(), convert.FormatShape(t.Shape), fmt.Sprintf(format, args...)))
}

// finish returns the weight that the layer's operations make of values.
func (l *layer) finish(name string, shape []int64, values mmapio.Source) *model.Tensor {
	data := mmapio.Derived(compute.Elementwise(values, l.operations...), l.codes.Data())
	for _, input := range append(l.helpers, l.codes) {
		if err := mmapio.Err(input.Data()); err != nil {
			data = mmapio.Broken(data.Size(), err)
		}
	}
	weight := model.NewTensor(name, convert.Float32, shape, data)
	weight.Attributes = l.codes.Attributes
	return weight
}

// A block is the rows and columns that share a scale.
type block struct{ height, width int64 }

// then adds an operation with a helper that has a number for all of a weight of
// the given shape, for each index of its first axes, or for each of one of the blocks.
func (l *layer) then(op vector.Op, helper *model.Tensor, shape []int64, blocks ...block) error {
	operands, err := numbers(helper)
	if err != nil {
		return err
	}
	tiles, ok := tile(shape, helper.Shape, blocks)
	if !ok {
		return misfit(helper, "a weight of shape %s", convert.FormatShape(shape))
	}
	l.operations = append(l.operations, compute.Operation{Op: op, Operands: operands, Tiles: tiles})
	return nil
}

// thenByColumn adds an operation with a helper that has a number for each column of a matrix.
func (l *layer) thenByColumn(op vector.Op, helper *model.Tensor, shape []int64) error {
	if len(shape) != 2 || product(helper.Shape) != shape[1] {
		return misfit(helper, "the columns of a weight of shape %s", convert.FormatShape(shape))
	}
	return l.then(op, reshaped(helper, 1, shape[1]), shape, block{shape[0], 1})
}

func reshaped(t *model.Tensor, shape ...int64) *model.Tensor {
	return model.NewTensor(t.Name, t.DType(), shape, t.Data())
}

// thenAll adds an operation with one number for all of count elements.
func (l *layer) thenAll(op vector.Op, operand float32, count int64) {
	l.operations = append(l.operations, withConstant(op, operand, count))
}

func withConstant(op vector.Op, operand float32, count int64) compute.Operation {
	data := binary.LittleEndian.AppendUint32(nil, math.Float32bits(operand))
	return compute.Operation{Op: op, Operands: mmapio.Bytes(data), Tiles: compute.Runs(count, count)}
}

// tile finds how an array of the shape grid covers one of the given shape.
func tile(shape, grid []int64, blocks []block) (compute.Tiles, bool) {
	leading := grid
	for len(leading) > 0 && leading[len(leading)-1] == 1 {
		leading = leading[:len(leading)-1]
	}
	if len(leading) <= len(shape) && slices.Equal(leading, shape[:len(leading)]) {
		return compute.Runs(product(shape), product(shape[len(leading):])), true
	}
	last := len(shape) - 1
	if last < 1 || product(shape) == 0 {
		return compute.Tiles{}, false
	}
	for _, b := range blocks {
		t := compute.Tiles{Rows: shape[last-1], Columns: shape[last], Height: b.height, Width: b.width}
		if b.height > 0 && b.width > 0 && slices.Equal(grid, append(shape[:last-1:last-1], t.Down(), t.Across())) {
			return t, true
		}
	}
	return compute.Tiles{}, false
}

// product is for the shape of a tensor, which cannot overflow.
func product(shape []int64) int64 {
	count, _ := convert.Elements(shape)
	return count
}

// withLast returns a shape with another last dimension.
func withLast(shape []int64, last int64) []int64 {
	return append(slices.Clone(shape[:len(shape)-1]), last)
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// numbers returns the values of floats or of int8 as float32.
func numbers(t *model.Tensor) (mmapio.Source, error) {
	if t.DType() == convert.Int8 {
		return unpack(t.Data(), product(t.Shape), signedBytes), nil
	}
	if values, ok := compute.Float32s(t); ok {
		return values, nil
	}
	return nil, misfit(t, "its use as floats")
}

// bytesAs returns t as floats of one byte, if it is the uint8 that stands in for them.
func bytesAs(dtype convert.DType, t *model.Tensor) *model.Tensor {
	if t.DType() != convert.Uint8 {
		return t
	}
	return model.NewTensor(t.Name, dtype, t.Shape, t.Data())
}

// maxSmall bounds the helpers that are read whole: shapes, codebooks and the groups of columns.
const maxSmall = 16 << 20

// readSmall returns all the values of a helper.
func readSmall(t *model.Tensor) ([]float64, error) {
	if t.Size() > maxSmall {
		return nil, misfit(t, "the limit of %d bytes", maxSmall)
	}
	data, err := mmapio.ReadAll(t.Data())
	if err != nil {
		return nil, formatkit.InTensor(t.Name, err)
	}
	if t.DType().Kind() != convert.KindUnknown {
		if values := make([]float64, product(t.Shape)); convert.Widen(t.DType(), values, data) {
			return values, nil
		}
	}
	return nil, formatkit.InTensor(t.Name, errors.New("it does not hold numbers"))
}

// combine returns scales after an operation with a second level of scale, for the tensor or for each expert.
func combine(scales *model.Tensor, op vector.Op, second *model.Tensor) (*model.Tensor, error) {
	values, err := numbers(scales)
	if err != nil {
		return nil, err
	}
	inner := layer{codes: scales}
	if err := inner.then(op, second, scales.Shape); err != nil {
		return nil, err
	}
	return inner.finish(scales.Name, scales.Shape, values), nil
}
