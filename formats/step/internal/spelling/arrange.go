package spelling

import (
	"math"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
)

// slotToGGUF turns the tensors of transformers that fill a slot into those of its places.
func (t *translation) slotToGGUF(s slot, tensors []*model.Tensor) []*model.Tensor {
	arranged := make([]*model.Tensor, len(tensors))
	for i, tensor := range tensors {
		tensor, rest := storedBlocks(tensor, s)
		arranged[i] = t.arrangeForGGUF(t.inGGMLType(tensor, s), rest)
	}
	places := s.places()
	if s.parts == nil {
		return []*model.Tensor{t.concatenate(places[0], arranged)}
	}
	byName := map[string][]*model.Tensor{}
	for i, piece := range t.deal(arranged[0], s.groups, s.partShapes()) {
		part := s.parts[i]
		byName[part.gguf] = append(byName[part.gguf], t.arrangeForGGUF(piece, part))
	}
	var made []*model.Tensor
	for _, p := range places {
		made = append(made, t.concatenate(p, byName[p.name]))
	}
	return made
}

// slotToTorch undoes [translation.slotToGGUF].
func (t *translation) slotToTorch(s slot, tensors []*model.Tensor) []*model.Tensor {
	if s.stacked {
		tensors = unstack(tensors[0], int64(len(s.torch)))
	}
	if s.parts != nil {
		var pieces []*model.Tensor
		for i, p := range s.places() {
			within := slot{parts: slices.DeleteFunc(slices.Clone(s.parts),
				func(part slot) bool { return part.gguf != p.name })}
			for j, piece := range t.deal(tensors[i], 1, within.partShapes()) {
				pieces = append(pieces, t.arrangeForTorch(piece, within.parts[j]))
			}
		}
		tensors = []*model.Tensor{t.interleave(pieces, s.groups, s.shape)}
	}
	for i, tensor := range tensors {
		tensors[i] = t.arrangeForTorch(tensor, s)
	}
	return tensors
}

func (s slot) partShapes() (shapes [][]int64) {
	for _, part := range s.parts {
		shapes = append(shapes, part.shape)
	}
	return shapes
}

// storedBlocks returns the blocks that a tensor was dequantized from, if any, and the slot that is left to arrange.
func storedBlocks(tensor *model.Tensor, s slot) (*model.Tensor, slot) {
	origin, ok := tensor.Data().(dequantization)
	switch {
	case ok && !origin.transposed:
		return withData(tensor, origin.dtype, tensor.Shape, origin.blocks), s
	case ok && s.flags&transposed != 0:
		return withData(tensor, origin.dtype, s.shape, origin.blocks), s.untransposed()
	}
	return tensor, s
}

func (s slot) untransposed() slot {
	s.flags, s.stored = s.flags&^transposed, s.shape
	return s
}

// inGGMLType returns a tensor in a type that llama.cpp takes for the slot.
func (t *translation) inGGMLType(tensor *model.Tensor, s slot) *model.Tensor {
	dtype := tensor.DType()
	foreign := dtype.Kind() == convert.KindFloat && dtype != convert.Float16 && dtype != convert.BFloat16
	if len(s.shape) == 1 || s.flags&wide != 0 || foreign {
		return t.float32s(tensor)
	}
	return tensor
}

func (t *translation) arrangeForGGUF(tensor *model.Tensor, s slot) *model.Tensor {
	if last := len(s.shape) - 1; s.flags&transposed != 0 {
		tensor = t.swap(tensor, s.shape[last], s.shape[last-1], 1)
	}
	if s.down != 0 {
		tensor = t.swap(tensor, s.down, s.across, s.run)
	}
	switch {
	case s.flags&offByOne != 0:
		tensor = t.mapped(tensor, func(x float32) float32 { return x + 1 })
	case s.flags&logarithmic != 0:
		tensor = t.mapped(tensor, func(x float32) float32 { return float32(-math.Exp(float64(x))) })
	case s.scale != nil:
		by := s.scale(t)
		tensor = t.mapped(tensor, func(x float32) float32 { return x * by })
	}
	return t.reshaped(tensor, s.shape)
}

func (t *translation) arrangeForTorch(tensor *model.Tensor, s slot) *model.Tensor {
	switch {
	case s.flags&offByOne != 0:
		tensor = t.mapped(tensor, func(x float32) float32 { return x - 1 })
	case s.flags&logarithmic != 0:
		tensor = t.mapped(tensor, func(x float32) float32 { return float32(math.Log(float64(-x))) })
	case s.scale != nil:
		by := s.scale(t)
		tensor = t.mapped(tensor, func(x float32) float32 { return x / by })
	}
	if s.down != 0 {
		tensor = t.swap(tensor, s.across, s.down, s.run)
	}
	if last := len(s.shape) - 1; s.flags&transposed != 0 {
		tensor = t.swap(tensor, s.shape[last-1], s.shape[last], 1)
	}
	return t.reshaped(tensor, s.stored)
}
