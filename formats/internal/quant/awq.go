package quant

import (
	"cmp"
	"slices"
	"strconv"

	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// A word of AWQ's holds the outputs 0, 2, 4, 6, 1, 3, 5, 7.
var awqPlaces = [8]int{0, 4, 1, 5, 2, 6, 3, 7}

func awqVersion(s settings) string { return s.text("version", "checkpoint_format", "format") }

const awqKeys = `w_bit q_group_size version zero_point do_fuse fuse_max_seq_len modules_to_fuse ` + gptqKeys

func checkAWQ(s settings) error {
	if s.text("backend") == "llm-awq" {
		return oneOf("backend", "llm-awq", "autoawq")
	}
	bits := strconv.FormatInt(cmp.Or(s.number("bits", "w_bit"), 4), 10)
	return cmp.Or(oneOf("version", awqVersion(s), "gemm", "gemv"), oneOf("number of bits", bits, "4"),
		s.object("dynamic").eachOnly(gptqOverrideKeys))
}

// awq reads qweight [I, O/8], qzeros [groups, O/8] and scales [groups, O]. A weight is (code - zero) * scale.
func awq(l *layer) (*model.Tensor, error) {
	t := l.codes
	if leafOf(t.Name) != "qweight" {
		return nil, nil
	}
	zeros, scales, err := l.zerosAndScales()
	if err != nil {
		return nil, err
	}
	if wordBits(t) != 32 || wordBits(zeros) != 32 {
		return nil, misfit(t, "32-bit words, as qzeros must too")
	}
	if awqVersion(l.settings) == "gemv" {
		return l.awqGEMV(zeros, scales)
	}
	tiles := compute.Tiles{Rows: 8 * t.Shape[1], Columns: t.Shape[0], Height: 1}
	tiles.Width = l.groupSize(tiles.Columns, scales.Shape[0])
	if !slices.Equal(scales.Shape, []int64{tiles.Across(), tiles.Rows}) {
		return nil, misfit(scales, "%d outputs and %d inputs in groups of %d", tiles.Rows, tiles.Columns, tiles.Width)
	}
	if !slices.Equal(zeros.Shape, []int64{tiles.Across(), t.Shape[1]}) {
		return nil, misfit(zeros, "the scales")
	}
	zeroValues := unpack(zeros.Data(), product(scales.Shape), vector.Packing{Bits: 4, Places: &awqPlaces})
	if err := l.thenByGroup(zeroValues, scales, tiles, nil); err != nil {
		return nil, err
	}
	codes := l.transposeNibbles(t.Data(), t.Shape[0], t.Shape[1], awqPlaces)
	return l.finishAWQ(tiles, unpackRows(codes, tiles.Rows, tiles.Columns, vector.Packing{Bits: 4}))
}

// afterActivation are the matrices that follow the activation of an MLP with no gate.
var afterActivation = []string{"c_proj", "dense_4h_to_h", "down_proj", "fc_out"}

// finishAWQ folds in the scales by which AWQ divides such an activation, since a plain model has no place for them.
func (l *layer) finishAWQ(tiles compute.Tiles, values mmapio.Source) (*model.Tensor, error) {
	shape, module := []int64{tiles.Rows, tiles.Columns}, parentOf(l.codes.Name)
	if slices.Contains(afterActivation, leafOf(module)) {
		if scales := l.take(moduleOf(module)+"act.scales", moduleOf(module)+"gelu_impl.scales"); scales != nil {
			if err := l.thenByColumn(vector.Divide, scales, shape); err != nil {
				return nil, err
			}
		}
	}
	return l.asTheModelHasIt(l.finish(l.sibling("weight"), shape, values))
}

// awqGEMV reads qweight [O, I/8], qzeros [O, groups/8] and scales [O, groups], whose groups are padded.
func (l *layer) awqGEMV(zeros, scales *model.Tensor) (*model.Tensor, error) {
	packing := vector.Packing{Bits: 4}
	tiles := compute.Tiles{Rows: l.codes.Shape[0], Columns: 8 * l.codes.Shape[1], Height: 1}
	tiles.Width = groupSizeIn(l.settings, tiles.Columns)
	outputs, groups, padded := tiles.Rows, tiles.Across(), 8*zeros.Shape[1]
	factors, err := numbers(scales)
	if err != nil {
		return nil, err
	}
	if zeros.Shape[0] != outputs || padded < groups || !slices.Equal(scales.Shape, []int64{outputs, padded}) {
		return nil, misfit(scales, "qzeros, or %d outputs in %d groups", outputs, groups)
	}
	l.operations = []compute.Operation{
		{Op: vector.Subtract, Operands: unpackRows(zeros.Data(), outputs, groups, packing), Tiles: tiles},
		{Op: vector.Multiply, Operands: crop(factors, outputs, 4*padded, 4*groups), Tiles: tiles},
	}
	return l.finishAWQ(tiles, unpack(l.codes.Data(), outputs*tiles.Columns, packing))
}
