package gguf

import (
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
)

const (
	// trueShapePrefix starts the key, ending in a tensor's name, under which ComfyUI's
	// converter records the shape of a tensor that it stores in longer rows or fewer axes.
	trueShapePrefix = "comfy.gguf.orig_shape."
	// storedShapesKey holds, in another format, the shapes that such tensors had in the GGUF:
	// {"version": 1, "shapes": {NAME: SHAPE}}.
	storedShapesKey     = "ztfs.gguf_shapes"
	storedShapesVersion = int64(1)
)

// WithTrueShapes returns c with the shapes that ComfyUI recorded, and a note of the stored ones.
// A quantized tensor stays as it is if its true rows would cut its blocks.
func WithTrueShapes(c *model.Container) *model.Container {
	result, before := reshape(c, trueShapes(c.Metadata), fillsBlocks)
	if len(before) == 0 {
		return c
	}
	result.Metadata = withStoredShapes(c.Metadata, before)
	return result
}

func withStoredShapes(m, shapes model.Metadata) model.Metadata {
	note := model.Metadata{{Key: "version", Value: storedShapesVersion}, {Key: "shapes", Value: shapes}}
	return m.With(model.Entry{Key: storedShapesKey, Value: note})
}

func storedShapes(m model.Metadata) model.Metadata {
	if m.Object(storedShapesKey).Get("version") != any(storedShapesVersion) {
		return nil
	}
	return slices.Clone(m.Object(storedShapesKey, "shapes"))
}

// WithStoredShapes undoes [WithTrueShapes].
func WithStoredShapes(c *model.Container) *model.Container {
	shapes := storedShapes(c.Metadata)
	if shapes == nil {
		return c
	}
	// Without its key, a tensor's true shape would be lost.
	shapes = slices.DeleteFunc(shapes, func(e model.Entry) bool { return c.Metadata.Get(trueShapePrefix+e.Key) == nil })
	result, _ := reshape(c, shapes, fillsBlocks)
	result.Metadata = c.Metadata.Without(storedShapesKey)
	return result
}

// Comparable returns c with all its true shapes and no note, whichever form it was in. It is not for writing.
func Comparable(c *model.Container) *model.Container {
	result, _ := reshape(c, trueShapes(c.Metadata), func(*model.Tensor) bool { return true })
	result.Metadata = c.Metadata.Without(storedShapesKey)
	return result
}

// RenameShapes returns m with its records of shapes under the new names of their tensors.
func RenameShapes(m model.Metadata, newName func(string) string) model.Metadata {
	m = slices.Clone(m)
	for i, entry := range m {
		if name, ok := strings.CutPrefix(entry.Key, trueShapePrefix); ok {
			m[i].Key = trueShapePrefix + newName(name)
		}
	}
	shapes := storedShapes(m)
	for i := range shapes {
		shapes[i].Key = newName(shapes[i].Key)
	}
	if shapes != nil {
		m = withStoredShapes(m, shapes)
	}
	return m
}

func trueShapes(m model.Metadata) (shapes model.Metadata) {
	for _, entry := range m {
		if name, ok := strings.CutPrefix(entry.Key, trueShapePrefix); ok {
			shapes = append(shapes, model.Entry{Key: name, Value: entry.Value})
		}
	}
	return shapes
}

func fillsBlocks(t *model.Tensor) bool { return fits(t, t.DType()) }

// reshape returns a copy of c whose tensors have the shapes, given by name, that count as many
// elements and leave them valid. It also returns the former shapes of the tensors that changed.
func reshape(c *model.Container, shapes model.Metadata, valid func(*model.Tensor) bool) (result *model.Container, before model.Metadata) {
	byName := shapes.Map()
	result = c.WithTensors(slices.Clone(c.Tensors))
	for i, t := range c.Tensors {
		shape, ok := model.Naturals(byName[t.Name])
		if !ok || len(shape) > model.MaxRank || !t.Plain() || slices.Equal(shape, t.Shape) || !sameCount(shape, t.Shape) {
			continue
		}
		reshaped := *t
		if reshaped.Shape = shape; !valid(&reshaped) {
			continue
		}
		dims := make([]any, len(t.Shape))
		for axis, dim := range t.Shape {
			dims[axis] = dim
		}
		result.Tensors[i], before = &reshaped, append(before, model.Entry{Key: t.Name, Value: dims})
	}
	return result, before
}

func sameCount(a, b []int64) bool {
	countA, errA := convert.Elements(a)
	countB, errB := convert.Elements(b)
	return errA == nil && errB == nil && countA == countB
}
