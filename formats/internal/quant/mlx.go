package quant

import (
	"cmp"
	"maps"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const mlxKeys keys = `bits group_size mode`

// mlxDefaults are what each mode has, where a module's own settings leave it out.
var mlxDefaults = map[string]struct{ bits, group int64 }{
	"affine": {4, 64}, "mxfp4": {4, 32}, "mxfp8": {8, 32}, "nvfp4": {4, 16},
}

func checkMLX(s settings) error {
	err := s.eachOnly(mlxKeys)
	for _, part := range append(s.objects(), s) {
		err = cmp.Or(err, oneOf("mode", part.text("mode"), slices.Sorted(maps.Keys(mlxDefaults))...))
	}
	return err
}

// mlxSettings takes nothing from the model's settings for a module that has its own, as mlx-lm does.
func (l *layer) mlxSettings(module string) (mode string, bits, group int64) {
	own := l.object(module)
	if len(own.Metadata) == 0 {
		own = l.settings
	}
	mode = cmp.Or(own.text("mode"), "affine")
	defaults := mlxDefaults[mode]
	return mode, cmp.Or(own.number("bits"), defaults.bits), cmp.Or(own.number("group_size"), defaults.group)
}

// mlx reads rows of uint32. A weight is code * scale + bias, or in a float mode code * scale.
func mlx(l *layer) (*model.Tensor, error) {
	t := l.codes
	if leafOf(t.Name) != "weight" || t.DType() != convert.Uint32 {
		return nil, nil
	}
	scales, err := l.need(l.sibling("scales"))
	if err != nil {
		return nil, err
	}
	mode, bits, group := l.mlxSettings(parentOf(t.Name))
	affine := scales.DType() != convert.Uint8
	if affine != (mode == "affine") {
		return nil, misfit(scales, "the mode %s", mode)
	}
	var values mmapio.Source
	var shape []int64
	switch {
	case affine && bits >= 1 && bits <= 8:
		values, shape, err = unpackTensor(t, vector.Packing{Bits: int(bits)})
	case !affine && bits == 4:
		values, shape, err = unpackTensor(t, e2m1)
	case !affine && bits == 8 && rowBits(t) > 0:
		shape = withLast(t.Shape, rowBits(t)/8)
		values, err = numbers(model.NewTensor(t.Name, convert.Float8E4M3FN, shape, t.Data()))
	default:
		err = misfit(t, "%d-bit codes", bits)
	}
	if err != nil {
		return nil, err
	}
	// A scale for each row would pass for any number of bits.
	if len(scales.Shape) != len(shape) || scales.Shape[len(shape)-1]*group != shape[len(shape)-1] {
		return nil, misfit(scales, "a weight of shape %s at %d bits in groups of %d",
			convert.FormatShape(shape), bits, group)
	}
	if affine {
		err = l.mlxAffine(scales, shape, block{1, group})
	} else {
		err = l.mlxFloats(scales, shape, block{1, group})
	}
	return l.finish(t.Name, shape, values), err
}

func (l *layer) mlxAffine(scales *model.Tensor, shape []int64, b block) error {
	biases, err := l.need(l.sibling("biases"))
	if err != nil {
		return err
	}
	return cmp.Or(l.then(vector.Multiply, scales, shape, b), l.then(vector.Add, biases, shape, b))
}

// nvfp4Largest is the largest E2M1 code times the largest E4M3 scale. MLX's global scale is the value of that.
const nvfp4Largest = 6 * 448

func (l *layer) mlxFloats(scales *model.Tensor, shape []int64, b block) error {
	dtype := convert.Float8E8M0FNU
	if b == nvfp4Block {
		dtype = convert.Float8E4M3FN
	}
	err := l.then(vector.Multiply, bytesAs(dtype, scales), shape, b)
	if global := l.take(l.sibling("global_scale")); err == nil && global != nil {
		err = l.then(vector.Multiply, global, shape)
		l.thenAll(vector.Divide, nvfp4Largest, product(shape))
	}
	return err
}
