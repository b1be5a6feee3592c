// Package step maps containers onto containers: other dtypes, dense forms, slices and shares.
//
// Applying a view reads no tensor data; the work is done by each read. A tensor
// that a view leaves alone keeps its pointer, and a changed part has no Stored.
package step

import (
	"sync"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// mapTensors returns c with change(t) in the place of each tensor t, or without t where that is nil.
func mapTensors(c *model.Container, change func(*model.Tensor) *model.Tensor) *model.Container {
	tensors := make([]*model.Tensor, 0, len(c.Tensors))
	for _, t := range c.Tensors {
		if changed := change(t); changed != nil {
			tensors = append(tensors, changed)
		}
	}
	return c.WithTensors(tensors)
}

// scratchBytes is small enough that what a read puts in a scratch is still in
// the second-level cache when it is used, and large enough to spread the system calls.
const scratchBytes = 128 << 10

type scratch [scratchBytes]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// computed is [mmapio.Units] of what fill makes from the inputs. It is broken if one of them is.
func computed(size, unit int64, fill func(dst []byte, first int64) error, inputs ...model.Part) mmapio.Source {
	for _, input := range inputs {
		if err := mmapio.Err(input.Data); err != nil {
			return mmapio.Broken(size, err)
		}
	}
	return mmapio.Units(size, unit, fill)
}
