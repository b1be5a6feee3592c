// Package compute has what steps share to make arrays that are computed as they are read.
package compute

import (
	"sync"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ScratchBytes is small enough that what a read puts in a scratch is still in
// the second-level cache when it is used, and large enough to spread the system calls.
const ScratchBytes = 128 << 10

// Scratch holds the input of one batch of a read.
type Scratch [ScratchBytes]byte

// Scratches holds values of type *[Scratch].
var Scratches = sync.Pool{New: func() any { return new(Scratch) }}

// Units is [mmapio.Units] of what fill makes from the inputs. It is broken if one of them is.
func Units(size, unit int64, fill func(dst []byte, first int64) error, inputs ...model.Part) mmapio.Source {
	sources := make([]mmapio.Source, len(inputs))
	for i, input := range inputs {
		sources[i] = input.Data
		if err := mmapio.Err(input.Data); err != nil {
			return mmapio.Broken(size, err)
		}
	}
	return mmapio.Derived(mmapio.Units(size, unit, fill), sources...)
}
