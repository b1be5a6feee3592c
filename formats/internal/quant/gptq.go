package quant

import (
	"cmp"
	"errors"
	"slices"

	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// gptqModelKeys are what GPTQModel writes for any of its methods. Its "activation" quantizes no weight.
const gptqModelKeys keys = `bits group_size dynamic desc_act sym lm_head method format checkpoint_format
	pack_dtype pack_impl meta activation `

// gptqOverrideKeys may be set for single modules. The rest after GPTQModel's steer the search for the codes.
const gptqOverrideKeys = gptqModelKeys + `damp_percent damp_auto_increment static_groups true_sequential mse
	act_group_aware hyb_act v2 v2_alpha v2_memory_device gptaq foem hessian fallback `

// gptqKeys add what AutoGPTQ, optimum and transformers record of their calibration and their kernels.
const gptqKeys = gptqOverrideKeys + autoRoundTuningKeys + `is_marlin_format model_name_or_path model_file_base_name
	tokenizer model_seqlen pad_token_id cache_block_outputs module_name_preceding_first_block
	backend use_cuda_fp16 use_exllama disable_exllama exllama_config max_input_length`

func gptqFormat(s settings) string { return cmp.Or(s.text("checkpoint_format", "format"), "gptq") }

func checkGPTQ(s settings) error {
	if s.Get("is_marlin_format") == true {
		return errors.New("ztfs does not know GPTQ in Marlin's order")
	}
	if s.number("bits") == 0 {
		return errors.New("its bits is missing or not a whole number")
	}
	err := oneOf("checkpoint_format", gptqFormat(s), "gptq", "gptq_v2", "gptq_p")
	for _, own := range s.object("dynamic").objects() {
		err = cmp.Or(err, own.only(gptqOverrideKeys),
			oneOf("format of one module", own.text("checkpoint_format", "format"), gptqFormat(s)))
	}
	return err
}

// gptqVariant is how the writers of GPTQ's layout differ.
type gptqVariant struct {
	// planar reports whether codes of some width lie in bit planes, and not in a plain stream.
	planar func(bits int64) bool
	// zeros undoes what the writer did to the zero points. It may be nil.
	zeros func(stored mmapio.Source, bits int, word int64) (mmapio.Source, vector.Packing)
}

func gptq(l *layer) (*model.Tensor, error) {
	format := gptqFormat(l.settings)
	variant := gptqVariant{planar: func(bits int64) bool {
		return bits > 4 && bits < 8 || bits == 3 && format == "gptq_p"
	}}
	if format == "gptq" {
		variant.zeros = plusOne
	}
	return l.gptqLayout(variant)
}

// gptqLayer is qweight [I*bits/word, O], qzeros [groups, O*bits/word] and scales [groups, O].
// A weight is (code - zero) * scale, and g_idx gives the group of each input.
type gptqLayer struct {
	zeros, scales, index *model.Tensor
	bits                 int64
	// tiles are those of the weight as [O, I].
	tiles compute.Tiles
}

func (l *layer) gptqLayout(variant gptqVariant) (*model.Tensor, error) {
	t := l.codes
	if leafOf(t.Name) != "qweight" {
		return nil, nil
	}
	g, err := l.measureGPTQ()
	if err != nil {
		return nil, err
	}
	outputs, inputs, word, planar := g.tiles.Rows, g.tiles.Columns, wordBits(t), variant.planar(g.bits)
	packing := vector.Packing{Bits: int(g.bits)}
	zeroCodes, zeroPacking := g.zeros.Data(), packing
	if planar {
		if word != 32 || inputs%32 != 0 || outputs%32 != 0 {
			return nil, misfit(t, "planes of 32 codes")
		}
		zeroCodes = joinPlanes(zeroCodes, packing.Bits)
	}
	if variant.zeros != nil {
		zeroCodes, zeroPacking = variant.zeros(zeroCodes, packing.Bits, word/8)
	}
	zeros := unpackRows(zeroCodes, g.tiles.Across(), outputs, zeroPacking)
	scattered, err := l.scatter(g.index, g.tiles)
	if err != nil {
		return nil, err
	}
	if l.isEmbedding(inputs, outputs) {
		if planar || word != 32 {
			return nil, unsupported("ztfs does not know an embedding in bit planes or in short words")
		}
		return l.gptqEmbedding(g, zeros, scattered)
	}

	codes := l.transpose(t.Data(), t.Shape[0], outputs)
	if word != 32 {
		codes = l.cache.FromColumnMajor(t.Data(), word/8, outputs, t.Shape[0])
	}
	if planar {
		codes = joinPlanes(codes, packing.Bits)
	}
	if err := l.thenByGroup(zeros, g.scales, g.tiles, scattered); err != nil {
		return nil, err
	}
	values := unpackRows(codes, outputs, inputs, packing)
	return l.asTheModelHasIt(l.finish(l.sibling("weight"), []int64{outputs, inputs}, values))
}

// measureGPTQ takes the helpers, and checks their shapes against the settings.
func (l *layer) measureGPTQ() (g gptqLayer, err error) {
	t := l.codes
	g.zeros, g.scales, err = l.zerosAndScales()
	if err != nil {
		return g, err
	}
	groups, outputs, word := g.scales.Shape[0], g.scales.Shape[1], wordBits(t)
	if t.Shape[1] != outputs {
		return g, misfit(g.scales, "the %d outputs of qweight", t.Shape[1])
	}
	g.bits = l.number("bits")
	if len(l.overrides().Metadata) > 0 && rowBits(g.zeros)%outputs == 0 {
		g.bits = rowBits(g.zeros) / outputs
	}
	zerosShape := []int64{groups, ceilDiv(outputs*g.bits, word)}
	if g.bits < 2 || g.bits > 8 || g.zeros.DType() != t.DType() || !slices.Equal(g.zeros.Shape, zerosShape) {
		return g, misfit(g.zeros, "%d groups of %d outputs at %d bits", groups, outputs, g.bits)
	}
	inputs := t.Shape[0] * word / g.bits
	g.index = l.take(l.sibling("g_idx"))
	if g.index != nil && ceilDiv(product(g.index.Shape)*g.bits, word) == t.Shape[0] {
		inputs = product(g.index.Shape)
	}
	if inputs == 0 {
		return g, misfit(t, "%d-bit codes", g.bits)
	}
	g.tiles = compute.Tiles{Rows: outputs, Columns: inputs, Height: 1, Width: l.groupSize(inputs, groups)}
	if g.tiles.Across() != groups {
		return g, misfit(g.scales, "%d inputs in groups of %d", inputs, g.tiles.Width)
	}
	if g.index == nil && groups > 1 && l.Get("desc_act") == true && l.Get("static_groups") != true {
		return g, missing(l.sibling("g_idx"))
	}
	return g, nil
}

// overrides returns the settings of single modules, by name or by pattern.
func (l *layer) overrides() settings {
	if own := l.object("extra_config"); len(own.Metadata) > 0 {
		return own
	}
	return l.object("dynamic")
}

// groupSize returns the module's own size of a group, or the model's. If that does not make the
// given number of groups, it is the size that does, among those that patterns give to modules.
func (l *layer) groupSize(inputs, groups int64) int64 {
	size := groupSizeIn(l.settings, inputs)
	if own := l.overrides().object(parentOf(l.codes.Name)); own.number("group_size") != 0 {
		return groupSizeIn(own, inputs)
	}
	if ceilDiv(inputs, size) == groups {
		return size
	}
	for _, own := range l.overrides().objects() {
		if other := groupSizeIn(own, inputs); own.number("group_size") != 0 && ceilDiv(inputs, other) == groups {
			return other
		}
	}
	return size
}

func groupSizeIn(s settings, inputs int64) int64 {
	const usual = 128
	size := s.number("group_size", "q_group_size")
	if size < 0 || size == 0 && s.method == "gptq" {
		return inputs
	}
	return cmp.Or(size, usual)
}

// zerosAndScales returns the helpers that GPTQ and AWQ have in common. They and the codes are matrices.
func (l *layer) zerosAndScales() (zeros, scales *model.Tensor, err error) {
	if scales, err = l.need(l.sibling("scales")); err != nil {
		return nil, nil, err
	}
	if zeros, err = l.need(l.sibling("qzeros")); err != nil {
		return nil, nil, err
	}
	for _, t := range []*model.Tensor{l.codes, zeros, scales} {
		if len(t.Shape) != 2 || t.Size() == 0 || isInteger(t) == (t == scales) {
			return nil, nil, misfit(t, "%s", l.method)
		}
	}
	return zeros, scales, nil
}

// thenByGroup subtracts zeros and multiplies by scales, both of which are [groups, O].
func (l *layer) thenByGroup(zeros mmapio.Source, scales *model.Tensor, tiles compute.Tiles, index groupIndex) error {
	factors, err := numbers(scales)
	if err != nil {
		return err
	}
	zeros, factors = l.transpose(zeros, tiles.Across(), tiles.Rows), l.transpose(factors, tiles.Across(), tiles.Rows)
	l.operations = []compute.Operation{
		{Op: vector.Subtract, Operands: zeros, Tiles: tiles, Scattered: index},
		{Op: vector.Multiply, Operands: factors, Tiles: tiles, Scattered: index},
	}
	return nil
}

// plusOne undoes the first version's subtracting 1 from each zero point. Where fields
// fill a word, its writer subtracts from the whole word, so a 0 borrows from the next field.
func plusOne(zeros mmapio.Source, bits int, word int64) (mmapio.Source, vector.Packing) {
	packing := vector.Packing{Bits: bits}
	if 8%bits != 0 {
		for code := range 1 << bits {
			packing.Values = append(packing.Values, float32((code+1)%(1<<bits)))
		}
		return zeros, packing
	}
	ones := ^uint64(0) / (1<<bits - 1)
	return mmapio.Units(zeros.Size(), word, func(dst []byte, first int64) error {
		err := mmapio.ReadFull(zeros, dst, first*word)
		for stored := range slices.Chunk(dst, int(word)) {
			var wide [8]byte
			copy(wide[:], stored)
			le.PutUint64(wide[:], le.Uint64(wide[:])+ones)
			copy(stored, wide[:])
		}
		return err
	}), packing
}

// joinPlanes makes a plain stream of a planar one. That has, for every 32 codes, a plane of
// their low 4 bits, one of the next 2 and one of the last, as far as these add up to bits.
func joinPlanes(planes mmapio.Source, bits int) mmapio.Source {
	unit := 4 * bits
	return mmapio.Units(planes.Size(), int64(unit), func(dst []byte, first int64) error {
		err := mmapio.ReadFull(planes, dst, first*int64(unit))
		for stored := range slices.Chunk(dst, unit) {
			var stream [32 + 1]byte
			for width, low := 4, 0; width > 0; low, width = low+bits&width, width/2 {
				for i := 0; i < 32 && bits&width != 0; i++ {
					field, at := uint16(stored[4*low+i*width/8]>>(i*width%8))&(1<<width-1), i*bits+low
					le.PutUint16(stream[at/8:], le.Uint16(stream[at/8:])|field<<(at%8))
				}
			}
			copy(stored, stream[:])
		}
		return err
	})
}
