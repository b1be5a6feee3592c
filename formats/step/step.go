// Package step holds the functions from model to model that flags and views ask
// for: other dtypes, dense forms, slices, shares and so on.
//
// Taking a step reads no tensor data; the work is done by each read. A tensor
// that a step leaves alone keeps its pointer, and a changed part has no Stored.
package step

import (
	"ztfs/formats/model"
)

// mapTensors returns c with change(t) in the place of each tensor t, or without t where that is nil.
func mapTensors(c *model.Model, change func(*model.Tensor) *model.Tensor) *model.Model {
	tensors := make([]*model.Tensor, 0, len(c.Tensors))
	for _, t := range c.Tensors {
		if changed := change(t); changed != nil {
			tensors = append(tensors, changed)
		}
	}
	return c.WithTensors(tensors)
}
