package quant

import (
	"cmp"
	"errors"
	"fmt"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var highNibbleFirst = [8]int{1, 0, 3, 2, 5, 4, 7, 6}

// bnbKeys are all harmless: a weight's own quant_state says how to read it.
const bnbKeys keys = `load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit
	bnb_4bit_compute_dtype bnb_4bit_quant_storage bnb_4bit_quant_type bnb_4bit_use_double_quant
	llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight llm_int8_threshold`

const bnbStateKeys keys = `quant_type blocksize dtype shape nested_blocksize nested_dtype nested_offset`

func bitsandbytes(l *layer) (*model.Tensor, error) {
	state := l.codes.Name + ".quant_state.bitsandbytes__"
	if t := l.take(state+"nf4", state+"fp4"); t != nil {
		return l.bnb4Bit(t)
	}
	if leafOf(l.codes.Name) == "weight" && l.codes.DType() == convert.Int8 {
		if scales := l.take(l.sibling("SCB")); scales != nil {
			return l.bnbInt8(scales)
		}
	}
	return nil, nil
}

// bnbInt8 scales each row so that 127 is its SCB.
func (l *layer) bnbInt8(scales *model.Tensor) (*model.Tensor, error) {
	t := l.codes
	if order := l.take(t.Name + "_format"); order != nil {
		if value, err := readSmall(order); err != nil || len(value) != 1 || value[0] != 0 {
			return nil, cmp.Or(err, unsupported("its weight_format is the tiled order of a GPU"))
		}
	}
	if err := l.then(vector.Multiply, scales, t.Shape); err != nil {
		return nil, err
	}
	l.thenAll(vector.Multiply, 1.0/127, t.Size())
	return l.asTheModelHasIt(l.finish(t.Name, t.Shape, unpack(t.Data(), t.Size(), signedBytes)))
}

// bnb4Bit reads a flat stream, stored as any type, whose blocks run on across rows.
func (l *layer) bnb4Bit(stored *model.Tensor) (*model.Tensor, error) {
	t := l.codes
	state, shape, err := readQuantState(stored)
	if err != nil {
		return nil, err
	}
	count, size := product(shape), state.number("blocksize")
	if t.Size() != count/2+count%2 {
		return nil, misfit(t, "a weight of shape %s at 4 bits", convert.FormatShape(shape))
	}
	values, err := l.lookUp(t.Data(), count, vector.Packing{Bits: 4, Places: &highNibbleFirst}, t.Name+".quant_map")
	if err != nil {
		return nil, err
	}
	absmax, err := l.need(t.Name + ".absmax")
	if err != nil {
		return nil, err
	}
	if absmax.DType() == convert.Uint8 {
		if absmax, err = l.bnbNested(absmax, state); err != nil {
			return nil, err
		}
	}
	scaling, err := inRuns(absmax, count, size)
	if err != nil {
		return nil, err
	}
	l.operations = append(l.operations, scaling)
	return l.asTheModelHasIt(l.finish(t.Name, shape, values))
}

// bnbNested returns scales that were quantized in their turn.
func (l *layer) bnbNested(absmax *model.Tensor, state settings) (*model.Tensor, error) {
	count := absmax.Size()
	values, err := l.lookUp(absmax.Data(), count, vector.Packing{Bits: 8}, l.codes.Name+".nested_quant_map")
	if err != nil {
		return nil, err
	}
	outer, err := l.need(l.codes.Name + ".nested_absmax")
	if err != nil {
		return nil, err
	}
	offset, ok := state.Get("nested_offset").(float64)
	if !ok {
		return nil, errors.New("its quant_state has no nested_offset; save the model again")
	}
	scaling, err := inRuns(outer, count, state.number("nested_blocksize"))
	values = compute.Elementwise(values, scaling, withConstant(vector.Add, float32(offset), count))
	return model.NewTensor(absmax.Name, convert.Float32, absmax.Shape, values), err
}

// inRuns multiplies count elements by a scale for each run.
func inRuns(scales *model.Tensor, count, run int64) (compute.Operation, error) {
	tiles := compute.Runs(count, run)
	if run < 1 || product(scales.Shape) != tiles.Across() {
		return compute.Operation{}, misfit(scales, "%d elements in blocks of %d", count, run)
	}
	operands, err := numbers(scales)
	return compute.Operation{Op: vector.Multiply, Operands: operands, Tiles: tiles}, err
}

// lookUp is unpack with the values of the codebook of the given name.
func (l *layer) lookUp(stream mmapio.Source, count int64, p vector.Packing, name string) (mmapio.Source, error) {
	codebook, err := l.need(name)
	if err != nil {
		return nil, err
	}
	values, ok := compute.Float32s(codebook)
	if !ok || product(codebook.Shape) != 1<<p.Bits {
		return nil, misfit(codebook, "a codebook for %d bits", p.Bits)
	}
	return unpackLater(stream, count, mmapio.Once(func() (*vector.Packing, error) {
		p.Values = make([]float32, 1<<p.Bits)
		return &p, compute.ReadFloats(values, p.Values, 0)
	})), nil
}

func readQuantState(t *model.Tensor) (settings, []int64, error) {
	state, err := readObject(t)
	if err != nil {
		return state, nil, err
	}
	shape := state.shape("shape")
	if len(shape) == 0 || len(shape) > model.MaxRank || product(shape) == 0 {
		err = fmt.Errorf("%q has no shape; download or copy the model again", t.Name)
		return state, nil, mmapio.Mark(mmapio.ErrCorrupt, err)
	}
	if err := state.only(bnbStateKeys); err != nil {
		return state, nil, unsupported("%q: %w", t.Name, err)
	}
	return state, shape, nil
}
