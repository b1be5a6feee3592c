package mmapio

import (
	"math/bits"

	"ztfs/mmapio/internal/remote"
)

// Derived returns result, which is computed from the inputs in their order, as a converted tensor is.
// A slice of it then fetches only the same share of each remote input, however far a reader is fetched ahead for.
func Derived(result Source, inputs ...Source) Source {
	var ranges []remote.Range
	for _, input := range inputs {
		switch input := Unchecked(input).(type) {
		case fetched:
			ranges = append(ranges, input.remote().bounds)
		case *derived:
			ranges = append(ranges, input.inputs...)
		}
	}
	if ranges == nil || Err(result) != nil {
		return result
	}
	return &derived{Source: result, inputs: ranges}
}

type derived struct {
	Source
	inputs []remote.Range
	// narrowed says that inputs tell more than the ranges that Source reads:
	// they are shares of those, or have an order.
	narrowed bool
}

func (d *derived) slice(off, length int64) Source {
	share := &derived{Source: &slice{d.Source, off, length}, narrowed: true}
	for _, input := range d.inputs {
		start, end := scale(off, input.Size(), d.Size()), scale(off+length, input.Size(), d.Size())
		share.inputs = append(share.inputs, input.Slice(start, end-start))
	}
	return share
}

func (d *derived) ReadAt(p []byte, off int64) (int, error) {
	if d.narrowed {
		for _, input := range d.inputs {
			input.Expect()
		}
	}
	return d.Source.ReadAt(p, off)
}

// scale returns off * to / from, where off is at most from.
func scale(off, to, from int64) int64 {
	high, low := bits.Mul64(uint64(off), uint64(to))
	quotient, _ := bits.Div64(high, low, uint64(from))
	return int64(quotient)
}
