package quant

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var compressedFormats = []string{
	"dense", "mixed-precision", "pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
	"nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp6-pack-quantized", "mxfp8-quantized",
}

const (
	compressedKeys = `config_groups format quantization_status sparsity_config transform_config
		version global_compression_ratio run_compressed use_optimized_inference producer ` + autoRoundTuningKeys
	compressedGroupKeys  keys = `targets weights format input_activations output_activations`
	compressedWeightKeys keys = `num_bits type symmetric group_size strategy block_structure actorder
		dynamic scale_dtype zp_dtype observer observer_kwargs`
)

func checkCompressed(s settings) error {
	err := cmp.Or(oneOf("format", s.text("format"), compressedFormats...),
		oneOf("sparsity format", s.object("sparsity_config").text("format"), "dense"))
	for _, group := range s.groups() {
		weights := group.object("weights")
		err = cmp.Or(err,
			oneOf("format", group.text("format"), compressedFormats...),
			oneOf("type", weights.text("type"), "int", "float"),
			oneOf("strategy", weights.text("strategy"), "tensor", "channel", "group", "block", "tensor_group"),
			group.only(compressedGroupKeys), weights.only(compressedWeightKeys))
	}
	// Weights that expect rotated activations are of no use to a plain model.
	for _, transform := range s.object("transform_config").groups() {
		uses, _ := transform.Get("apply").([]any)
		for _, use := range uses {
			location := strings.ToLower(parseObject(use).Text("location"))
			err = cmp.Or(err, oneOf("location of a transform", location, "weight_input", "weight_output"))
		}
	}
	return err
}

func (s settings) groups() []settings { return s.object("config_groups").objects() }

// compressed reads compressed-tensors. A weight is (code - zero) * (scale / global scale).
func compressed(l *layer) (*model.Tensor, error) {
	name, packed := strings.CutSuffix(l.codes.Name, "_packed")
	if !packed && (l.tensors[name+"_scale"] == nil || leafOf(name) != "weight" && len(l.codes.Shape) < 2) {
		return nil, nil
	}
	scale, err := l.need(name + "_scale")
	if err != nil {
		return nil, err
	}
	h := compressedHelpers{scale: bytesAs(convert.Float8E8M0FNU, scale),
		zeros: l.take(name + "_zero_point"), global: l.take(name + "_global_scale"), index: l.take(name + "_g_idx")}
	if stated := l.take(name + "_shape"); stated != nil {
		dims, err := readSmall(stated)
		if err != nil {
			return nil, err
		}
		for _, dim := range dims[:min(len(dims), model.MaxRank)] {
			h.shape = append(h.shape, int64(dim))
		}
	}
	saved := l.text("format") != "dense" && cmp.Or(l.text("quantization_status"), "compressed") == "compressed"
	if !packed && !saved && !isInteger(l.codes) && !isNarrowFloat(l.codes) {
		return l.codes, nil // Calibrated, but saved with its true values.
	}

	return l.compressedByGroup(name, h)
}

// compressedByGroup reads the weight as its config group says. A group may go by the
// class of its modules, which a checkpoint does not record. Then types and shapes must tell.
func (l *layer) compressedByGroup(name string, h compressedHelpers) (*model.Tensor, error) {
	err := fmt.Errorf("no group of %s describes it", l.file)
	for _, groups := range l.targets.candidates(parentOf(name)) {
		var fits []compressedFit
		for _, group := range groups {
			args := group.object("weights")
			l.operations = nil
			weight, cause := l.compressedAs(name, args, h)
			if cause != nil {
				err = cause
				continue
			}
			fits = append(fits, compressedFit{weight, args.number("num_bits"), compressedBlock(args)})
		}
		if len(fits) > 0 {
			return onlyFit(fits, name != l.codes.Name, product(h.scale.Shape))
		}
	}
	return nil, err
}

// compressedFit is a weight as one group would have it.
type compressedFit struct {
	weight *model.Tensor
	bits   int64
	block  block
}

// onlyFit returns the weight on which all the groups agree.
func onlyFit(fits []compressedFit, packed bool, scales int64) (*model.Tensor, error) {
	// The library demands that a group divide the row.
	dividing := slices.DeleteFunc(slices.Clone(fits), func(f compressedFit) bool {
		shape := f.weight.Shape
		return f.block.height == 1 && f.block.width > 0 && len(shape) > 0 && shape[len(shape)-1]%f.block.width != 0
	})
	if len(dividing) > 0 {
		fits = dividing
	}
	first := fits[0]
	_, byRow := tile(first.weight.Shape, []int64{scales}, nil) // Then the size of a block plays no part.
	for _, other := range fits[1:] {
		if packed && other.bits != first.bits || !byRow && other.block != first.block {
			return nil, unsupported("two groups both fit it, of %d and %d bits and %d and %d columns to a scale",
				first.bits, other.bits, first.block.width, other.block.width)
		}
	}
	return first.weight, nil
}

func compressedBlock(args settings) block {
	if b, ok := args.block("block_structure"); ok {
		return b
	}
	return block{1, args.number("group_size")}
}

// compressedHelpers may all be absent, but for the scale.
type compressedHelpers struct {
	scale, zeros, global, index *model.Tensor
	shape                       []int64
}

func (l *layer) compressedAs(name string, args settings, h compressedHelpers) (*model.Tensor, error) {
	values, shape, err := l.compressedCodes(name, args, h.shape)
	if err != nil {
		return nil, err
	}
	b := compressedBlock(args)
	switch {
	case h.zeros == nil && args.Get("symmetric") == false:
		err = missing(name + "_zero_point")
	case h.global == nil && args.text("strategy") == "tensor_group":
		err = missing(name + "_global_scale")
	case h.index == nil && (args.text("actorder") == "group" || args.Get("actorder") == true):
		err = missing(name + "_g_idx")
	case h.zeros != nil && h.zeros.DType() == convert.Int32:
		h.zeros, err = l.packedZeros(h.zeros, h.scale.Shape, args.number("num_bits"))
	}
	if err == nil && h.global != nil {
		h.scale, err = combine(h.scale, vector.Divide, h.global)
	}
	// MX formats have no zero points, but may leave uint8 zeros under that name.
	if err == nil && h.zeros != nil && (h.zeros.DType() != convert.Uint8 || args.text("type") != "float") {
		err = l.then(vector.Subtract, h.zeros, shape, b)
	}
	if err := cmp.Or(err, l.then(vector.Multiply, h.scale, shape, b)); err != nil {
		return nil, err
	}
	if h.index != nil && len(h.scale.Shape) == 2 && h.scale.Shape[1] > 1 {
		for i, o := range l.operations {
			if l.operations[i].Scattered, err = l.scatter(h.index, o.Tiles); err != nil {
				return nil, err
			}
		}
	}
	return l.finish(name, shape, values), nil
}

func (l *layer) compressedCodes(name string, args settings, shape []int64) (mmapio.Source, []int64, error) {
	t, bits, floats := l.codes, args.number("num_bits"), args.text("type") == "float"
	switch {
	case t.Name == name && (floats && isInteger(t) || !floats && isNarrowFloat(t)):
		return nil, nil, misfit(t, "codes of type %s", args.text("type"))
	case t.Name == name:
		values, err := numbers(t)
		return values, t.Shape, err
	case floats && bits == 4 && t.DType() == convert.Uint8:
		return unpackTensor(t, e2m1)
	case floats && bits == 6 && t.DType() == convert.Uint8:
		return unpackTensor(t, e2m3)
	case floats || bits < 1 || bits > 8 || t.DType() != convert.Int32 || rowBits(t) == 0:
		return nil, nil, misfit(t, "%d-bit codes of type %s", bits, args.text("type"))
	case shape == nil:
		return nil, nil, missing(name + "_shape")
	}
	columns := shape[len(shape)-1]
	if columns < 1 || columns > rowBits(t) || !slices.Equal(t.Shape, withLast(shape, ceilDiv(columns*bits, 32))) {
		return nil, nil, misfit(t, "a weight of shape %s at %d bits", convert.FormatShape(shape), bits)
	}
	return unpackRows(t.Data(), product(shape)/columns, columns, offsetCodes(bits)), shape, nil
}

func offsetCodes(bits int64) vector.Packing {
	return vector.Packing{Bits: int(bits), Offset: 1 << (bits - 1)}
}

// packedZeros returns zero points that are packed down the columns as floats of the shape grid.
func (l *layer) packedZeros(zeros *model.Tensor, grid []int64, bits int64) (*model.Tensor, error) {
	last := len(grid) - 1
	if last < 1 || bits < 1 || bits > 8 || zeros.Size() == 0 ||
		!slices.Equal(zeros.Shape, append(grid[:last-1:last-1], ceilDiv(grid[last-1]*bits, 32), grid[last])) {
		return nil, misfit(zeros, "scales of shape %s at %d bits", convert.FormatShape(grid), bits)
	}
	rows, groups := grid[last-1], grid[last]
	streams := l.transpose(zeros.Data(), zeros.Shape[last-1], groups)
	values := unpackRows(streams, product(grid)/rows, rows, offsetCodes(bits))
	return model.NewTensor(zeros.Name, convert.Float32, grid, l.transpose(values, groups, rows)), nil
}
