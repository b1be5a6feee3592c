package step

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// Retyping is what --dtype makes of a container, and what the user should know of that.
type Retyping struct {
	Container *model.Container

	dtype    convert.DType
	unscaled []string

	mu         sync.Mutex
	overflowed map[string]bool
}

// Retype applies --dtype. spareVectors is for GGUF, whose norms must stay wide.
func Retype(c *model.Container, dtype convert.DType, spareVectors bool) *Retyping {
	r := &Retyping{dtype: dtype, unscaled: UnappliedScales(c, dtype), overflowed: map[string]bool{}}
	r.Container = As(c, dtype, AsOptions{SpareVectors: spareVectors, OnOverflow: func(tensor string, _ int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.overflowed[tensor] = true
	}})
	return r
}

// Warnings covers the data that has been read so far.
func (r *Retyping) Warnings() (warnings []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.overflowed) > 0 {
		warnings = append(warnings, fmt.Sprintf("finite values too large for %s became infinities or NaN in: %s; a wider type would keep them",
			r.dtype, printable.Some(slices.Sorted(maps.Keys(r.overflowed)))))
	}
	if len(r.unscaled) > 0 {
		warnings = append(warnings, fmt.Sprintf("FP8 weights were converted without applying their scale tensors: %s; multiply by those before use",
			printable.Some(r.unscaled)))
	}
	return warnings
}
