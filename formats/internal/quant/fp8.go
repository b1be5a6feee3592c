package quant

import (
	"cmp"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
)

var (
	usualBlock = block{128, 128}
	mxBlock    = block{1, 32}
)

const fp8Keys = `weight_block_size weight_scale_semantics weight_scale_method
	fmt scale_fmt expert_dtype store_dtype activation_scale_ub act_per_tensor weight_per_tensor
	is_checkpoint_fp8_serialized ` + gptqModelKeys + autoRoundTuningKeys

func checkFP8(s settings) error {
	return cmp.Or(
		oneOf("weight_scale_semantics", s.text("weight_scale_semantics"), "inverse"),
		oneOf("weight_scale_method", s.text("weight_scale_method"), "tensor", "row", "block"),
		s.object("dynamic").eachOnly(gptqModelKeys+"weight_scale_method"),
	)
}

// fp8 multiplies by a scale for the tensor, for each row or for each block, even by one
// called scale_inv. Only GPTQModel means that name, and divides.
func fp8(l *layer) (*model.Tensor, error) {
	t := l.codes
	// Some checkpoints keep their experts as FP4, in pairs.
	fp4 := l.method != unconfigured && t.DType() == convert.Int8
	if t.DType().Kind() != convert.KindFloat && !fp4 {
		return nil, nil
	}
	scale := l.take(l.fp8ScaleNames(isNarrowFloat(t) || fp4)...)
	if scale == nil {
		return nil, nil
	}
	blocks := []block{usualBlock}
	if stated, ok := l.block("weight_block_size"); ok {
		blocks[0] = stated
	}
	if l.method != unconfigured {
		scale = bytesAs(convert.Float8E8M0FNU, scale)
		if fp4 || scale.DType() == convert.Float8E8M0FNU || t.DType() == convert.Float4E2M1FN {
			blocks = append(blocks, mxBlock)
		}
	}
	if fp4 {
		values, shape, err := unpackTensor(t, e2m1)
		if err != nil {
			return nil, err
		}
		// Plain int8 weights have the same type and names, but other scales.
		if !slices.Equal(scale.Shape, withLast(shape, ceilDiv(shape[len(shape)-1], mxBlock.width))) {
			return nil, misfit(scale, "FP4 pairs with a scale for every %d values", mxBlock.width)
		}
		t = model.NewTensor(t.Name, convert.Float32, shape, values)
	}
	if l.text("weight_scale_semantics", "weight_scale_method") != "" {
		weight, err := l.scaleFloats(vector.Divide, t, scale, blocks...)
		if err != nil {
			return nil, err
		}
		return l.asTheModelHasIt(weight)
	}
	if l.method == unconfigured && scale.Name == t.Name+"_scale_inv" && len(scale.Shape) == 1 && scale.Shape[0] > 1 {
		return nil, fmt.Errorf("GPTQModel divides by a scale for each row such as %q, where others multiply; "+
			"give the model's folder, whose config.json says which", scale.Name)
	}
	if l.scalesColumns(t, scale) {
		scale = reshaped(scale, t.Shape[0], 1, t.Shape[2])
	}
	return l.scaleFloats(vector.Multiply, t, scale, blocks...)
}

// scalesColumns reports whether scale is [experts, outputs, 1] for experts that have their outputs in
// columns, as Llama 4's down_proj has. If those are square, the scale of gate_up_proj tells.
func (l *layer) scalesColumns(t, scale *model.Tensor) bool {
	if len(t.Shape) != 3 || !slices.Equal(scale.Shape, []int64{t.Shape[0], t.Shape[2], 1}) {
		return false
	}
	up := l.tensors[l.sibling("gate_up_proj_scale")]
	return t.Shape[1] != t.Shape[2] || l.method == "fbgemm_fp8" || up != nil && len(up.Shape) == 3 && up.Shape[2] > 1
}

// fp8ScaleNames gives fewer names for wide floats, which may be FP8 that was widened
// without its scale, but may as well be the ordinary neighbour of an ordinary "scale".
func (l *layer) fp8ScaleNames(narrow bool) []string {
	name := l.codes.Name
	names := []string{name + "_scale_inv"}
	if leafOf(name) == "weight" {
		names = append(names, l.sibling("scale_weight"), l.sibling("qscale_weight"))
	}
	if narrow || leafOf(name) == "weight" && l.method != unconfigured {
		names = append(names, name+"_scale")
	}
	if narrow && leafOf(name) == "weight" && len(l.codes.Shape) >= 2 {
		names = append(names, l.sibling("scale"))
	}
	return names
}

// scaleFloats returns t times its scale, or divided by it.
func (l *layer) scaleFloats(op vector.Op, t, scale *model.Tensor, blocks ...block) (*model.Tensor, error) {
	values, err := numbers(t)
	if err != nil {
		return nil, err
	}
	if rank := len(t.Shape); rank >= 2 {
		blocks = append(blocks, block{t.Shape[rank-2], 1}) // Stacked experts have their outputs in columns.
	}
	if err := l.then(op, scale, t.Shape, blocks...); err != nil {
		if l.method == unconfigured {
			err = fmt.Errorf("%w, and give the model's folder, whose config.json has the size of a block", err)
		}
		return nil, err
	}
	return l.finish(t.Name, t.Shape, values), nil
}
