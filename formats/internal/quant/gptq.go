package quant

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

func gptqFormat(s settings) string { return cmp.Or(s.text("checkpoint_format", "format"), "gptq") }

func checkGPTQ(s settings) error {
	if s.Get("is_marlin_format") == true || s.text("rotation") != "" {
		return errors.New("ztfs does not know GPTQ in Marlin's order or with a rotation")
	}
	if s.number("bits") == 0 {
		return errors.New("its bits is missing or not a whole number")
	}
	return oneOf("checkpoint_format", gptqFormat(s), "gptq", "gptq_v2", "gptq_p")
}

// gptq reads qweight [I*bits/word, O], qzeros [groups, O*bits/word] and scales [groups, O].
// A weight is (code - zero) * scale, and g_idx gives the group of each input.
func gptq(l *layer) (*model.Tensor, error) {
	t := l.codes
	if leafOf(t.Name) != "qweight" {
		return nil, nil
	}
	zeros, scales, err := l.zerosAndScales()
	if err != nil {
		return nil, err
	}
	groups, outputs, word := scales.Shape[0], scales.Shape[1], wordBits(t)
	if t.Shape[1] != outputs {
		return nil, misfit(scales, "the %d outputs of qweight", t.Shape[1])
	}
	bits, size := l.number("bits"), l.number("group_size")
	overridden := len(l.object("dynamic").Metadata) > 0
	if overridden && rowBits(zeros)%outputs == 0 {
		bits = rowBits(zeros) / outputs
	}
	if bits < 2 || bits > 8 || zeros.DType() != t.DType() || !slices.Equal(zeros.Shape, []int64{groups, ceilDiv(outputs*bits, word)}) {
		return nil, misfit(zeros, "%d groups of %d outputs at %d bits", groups, outputs, bits)
	}
	inputs, index := t.Shape[0]*word/bits, l.take(l.sibling("g_idx"))
	if index != nil && ceilDiv(product(index.Shape)*bits, word) == t.Shape[0] {
		inputs = product(index.Shape)
	}
	if size <= 0 {
		size = inputs
	}
	if overridden && ceilDiv(inputs, size) != groups {
		size = ceilDiv(inputs, groups)
	}
	tiles := compute.Tiles{Rows: outputs, Columns: inputs, Height: 1, Width: size}
	if inputs == 0 || tiles.Across() != groups {
		return nil, misfit(scales, "%d inputs in groups of %d", inputs, size)
	}
	if index == nil && groups > 1 && l.Get("desc_act") == true && l.Get("static_groups") != true {
		return nil, missing(l.sibling("g_idx"))
	}
	scattered, err := l.scatter(index, tiles)
	if err != nil {
		return nil, err
	}

	codes, zeroCodes := l.transpose(t.Data(), t.Shape[0], outputs), zeros.Data()
	if word != 32 {
		codes = l.cache.FromColumnMajor(t.Data(), word/8, outputs, t.Shape[0])
	}
	if bits > 4 && bits < 8 || bits == 3 && gptqFormat(l.settings) == "gptq_p" {
		if word != 32 || inputs%32 != 0 || outputs%32 != 0 {
			return nil, misfit(t, "planes of 32 codes")
		}
		codes, zeroCodes = joinPlanes(codes, int(bits)), joinPlanes(zeroCodes, int(bits))
	}
	packing := vector.Packing{Bits: int(bits)}
	zeroPacking := packing
	if gptqFormat(l.settings) == "gptq" {
		zeroCodes, zeroPacking = plusOne(zeroCodes, int(bits), word/8)
	}
	if err := l.thenByGroup(unpackRows(zeroCodes, groups, outputs, zeroPacking), scales, tiles, scattered); err != nil {
		return nil, err
	}
	return l.finish(l.sibling("weight"), []int64{outputs, inputs}, unpackRows(codes, outputs, inputs, packing)), nil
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
func (l *layer) thenByGroup(zeros mmapio.Source, scales *model.Tensor, tiles compute.Tiles, scattered func() (mmapio.Source, error)) error {
	factors, err := numbers(scales)
	if err != nil {
		return err
	}
	l.operations = []compute.Operation{
		{Op: vector.Subtract, Operands: l.transpose(zeros, tiles.Across(), tiles.Rows), Tiles: tiles, Scattered: scattered},
		{Op: vector.Multiply, Operands: l.transpose(factors, tiles.Across(), tiles.Rows), Tiles: tiles, Scattered: scattered},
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
			binary.LittleEndian.PutUint64(wide[:], binary.LittleEndian.Uint64(wide[:])+ones)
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
					binary.LittleEndian.PutUint16(stream[at/8:], binary.LittleEndian.Uint16(stream[at/8:])|field<<(at%8))
				}
			}
			copy(stored, stream[:])
		}
		return err
	})
}
