package step

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var denseStep = &Step{
	View: ".dense", Help: "sparse tensors as dense ones",
	parse: func([]string) (function, error) {
		return func(c *model.Model, env Env) (*model.Model, error) { return Dense(c, env.Cache), nil }, nil
	},
}

// Dense shows sparse tensors as plain ones, in which entries that name the same
// element add up. The first read of a tensor goes through its indices once, to check
// and index them, so keep the result rather than apply the view again.
func Dense(c *model.Model, cache *mmapio.Cache) *model.Model {
	return mapTensors(c.WithContainer(torchsla.Matrix(&c.Container)), func(t *model.Tensor) *model.Tensor { return densify(t, cache) })
}

// hasEntries reports whether t is sparse, with entries that each have a cell and a value of whole bytes.
func hasEntries(t *model.Tensor) bool {
	return isSparse(t) && t.DType().Block().Elements == 1 && (t.Layout != model.SparseCSR || len(t.Shape) == 2)
}

func densify(t *model.Tensor, cache *mmapio.Cache) *model.Tensor {
	if !hasEntries(t) {
		return t
	}
	size, err := t.DType().Size(t.Shape)
	if err != nil {
		return t
	}
	d := &dense{name: t.Name, width: blockOf(t.DType()).bytes, add: adderOf(t.DType())}
	d.index = mmapio.Once(func() (*entryIndex, error) { return indexEntries(t, cache, sortedRun) })
	plain := model.NewTensor(t.Name, t.DType(), t.Shape, compute.Units(size, d.width, d.fill, t.Parts...))
	plain.Attributes = t.Attributes
	return plain
}

type dense struct {
	name  string
	width int64
	add   adder
	index func() (*entryIndex, error)
}

var entryBatches = sync.Pool{New: func() any { return new(entries) }}

func (d *dense) fill(dst []byte, first int64) error {
	index, err := d.index()
	if err == nil {
		clear(dst)
		err = d.place(dst, first, index)
	}
	if err != nil {
		return fmt.Errorf("sparse tensor %q: %w", d.name, err)
	}
	return nil
}

// place puts into dst, which starts at the cell numbered first, the entries that fall within it.
func (d *dense) place(dst []byte, first int64, index *entryIndex) error {
	batch := entryBatches.Get().(*entries)
	defer entryBatches.Put(batch)
	end := first + int64(len(dst))/d.width
	for _, r := range index.runs {
		for entry, last := r.around(first, end, index.page); entry < last; entry += entryBatch {
			n := min(entryBatch, last-entry)
			if err := index.load(batch, entry, n); err != nil {
				return err
			}
			for i, cell := range batch.cells[:n] {
				if cell < first || cell >= end {
					continue
				}
				sum, value := dst[(cell-first)*d.width:][:d.width], batch.values[int64(i)*d.width:][:d.width]
				// Copying a lone entry keeps its bits: -0, and the payload of a NaN.
				if isZero(sum) {
					copy(sum, value)
				} else if !d.add(sum, value, batch.room[:]) {
					return fmt.Errorf("element %d has several entries, which its type cannot add up; read .as/float32/.dense/", cell)
				}
			}
		}
	}
	return nil
}

func isZero(value []byte) bool {
	return !slices.ContainsFunc(value, func(b byte) bool { return b != 0 })
}

// An adder adds value to sum as NumPy would, with 8 bytes of room to work in. It reports whether it could.
type adder func(sum, value, room []byte) bool

func adderOf(t convert.DType) adder {
	switch t {
	case convert.Bool:
		return func(_, _, _ []byte) bool { return true } // sum is true already
	case convert.Float32, convert.Complex64:
		return addFloat32s
	case convert.Float64, convert.Complex128:
		return addFloat64s
	}
	if t.Kind() != convert.KindFloat {
		return addIntegers
	}
	narrow, ok := convert.New(convert.Float64, t)
	return func(sum, value, room []byte) bool {
		var terms [2]float64
		if ok {
			convert.Widen(t, terms[:1], sum)
			convert.Widen(t, terms[1:], value)
			le.PutUint64(room, math.Float64bits(terms[0]+terms[1]))
			narrow.Convert(sum, room)
		}
		return ok
	}
}

func addFloat32s(sum, value, _ []byte) bool {
	for ; len(sum) > 0; sum, value = sum[4:], value[4:] {
		le.PutUint32(sum, math.Float32bits(math.Float32frombits(le.Uint32(sum))+math.Float32frombits(le.Uint32(value))))
	}
	return true
}

func addFloat64s(sum, value, _ []byte) bool {
	for ; len(sum) > 0; sum, value = sum[8:], value[8:] {
		le.PutUint64(sum, math.Float64bits(math.Float64frombits(le.Uint64(sum))+math.Float64frombits(le.Uint64(value))))
	}
	return true
}

func addIntegers(sum, value, _ []byte) bool {
	carry := 0
	for i := range sum {
		carry += int(sum[i]) + int(value[i])
		sum[i], carry = byte(carry), carry>>8
	}
	return true
}
