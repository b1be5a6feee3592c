package quant

import (
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
)

var inOrder = [8]int{0, 1, 2, 3, 4, 5, 6, 7}

// gptOSS reads MXFP4 experts: X_blocks [E, R, G, 16] of E2M1 pairs, and the exponents
// X_scales [E, R, G]. The dense checkpoint has X transposed, as [E, 32G, R].
func gptOSS(l *layer) (*model.Tensor, error) {
	t := l.codes
	name, ok := strings.CutSuffix(t.Name, "_blocks")
	if !ok || t.DType() != convert.Uint8 || len(t.Shape) < 3 {
		return nil, nil
	}
	scales, err := l.need(name + "_scales")
	if err != nil {
		return nil, err
	}
	scales = bytesAs(convert.Float8E8M0FNU, scales)
	fits := t.Size() > 0 && slices.Equal(t.Shape, slices.Concat(scales.Shape, []int64{16}))
	if !fits || scales.DType() != convert.Float8E8M0FNU {
		return nil, misfit(scales, "blocks of shape %s", convert.FormatShape(t.Shape))
	}
	last := len(scales.Shape) - 1
	rows, groups := scales.Shape[last-1], scales.Shape[last]
	factors, err := numbers(scales)
	if err != nil {
		return nil, err
	}
	tiles := compute.Tiles{Rows: 32 * groups, Columns: rows, Height: 32, Width: 1}
	factors = l.transpose(factors, rows, groups)
	l.operations = []compute.Operation{{Op: vector.Multiply, Operands: factors, Tiles: tiles}}
	values := unpackRows(l.transposeNibbles(t.Data(), rows, 4*groups, inOrder), 2*t.Size()/rows, rows, e2m1)
	return l.finish(name, slices.Concat(scales.Shape[:last-1], []int64{32 * groups, rows}), values), nil
}
