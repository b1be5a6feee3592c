package ztensor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
)

// The attributes by which a gguf layout describes its blocks.
const (
	blockElementsKey = "elems_per_block"
	blockBytesKey    = "block_bytes"
)

// A manifest's object is held in a [model.Tensor] that always has a layout and
// roles. This file maps objects to the tensors that users see, and back.

// newObject returns an object that has no parts yet.
func (g generation) newObject(name string, shape []uint64, layoutID string) (*model.Tensor, error) {
	if len(shape) > model.MaxRank {
		return nil, fmt.Errorf("its shape has rank %d, over the limit of %d", len(shape), model.MaxRank)
	}
	object := &model.Tensor{Name: name, Shape: make([]int64, len(shape)), Layout: g.layout(layoutID)}
	for i, dim := range shape {
		if dim > math.MaxInt64 {
			return nil, fmt.Errorf("its shape overflows, with a dimension of %d", dim)
		}
		object.Shape[i] = int64(dim)
	}
	_, err := convert.Elements(object.Shape)
	return object, err
}

// finishObject checks an object that was read, and makes a tensor of it.
func (g generation) finishObject(t *model.Tensor, encodedAttributes item) (err error) {
	if len(t.Parts) == 0 {
		return errors.New("it has no parts")
	}
	model.SortParts(t.Parts)
	attributes := storedAttributes{g, encodedAttributes}
	blobOf(t.Parts[0]).attributes = attributes
	if t.Attributes, err = attributes.decode(); err != nil {
		return err
	}
	if err := g.checkLayout(t); err != nil {
		return err
	}
	dtype, isGGUF := ggufType(t.Layout)
	switch {
	case t.Layout == denseLayout && len(t.Parts) == 1:
		t.Layout, t.Parts[0].Role = "", ""
	case isGGUF && fillsBlocksOf(t, dtype):
		t.Layout, t.Parts[0].Role, t.Parts[0].DType = "", "", dtype
		if t.Attributes = t.Attributes.Without(blockElementsKey, blockBytesKey); len(t.Attributes) == 0 {
			t.Attributes = nil
		}
	}
	for i, part := range t.Parts {
		blobOf(part).tensor = t.Name
		part.Stored.Verify = func() error { return g.verifyPart(t, t.Parts[i]) }
	}
	return nil
}

// fillsBlocksOf reports whether an object of a gguf layout agrees with what ztfs knows
// of its type. If not, it stays a layout of its own, and its bytes are served as they are.
func fillsBlocksOf(object *model.Tensor, dtype convert.DType) bool {
	_, err := dtype.Size(object.Shape)
	return err == nil && dtype.Kind() == convert.KindQuantized &&
		checkRoles(object, dataRole) == nil && object.DType() == convert.Uint8 &&
		object.Attributes.Get(blockElementsKey) == int64(dtype.Block().Elements) &&
		object.Attributes.Get(blockBytesKey) == int64(dtype.Block().Bytes)
}

// object returns t as a manifest describes it, with its parts in the order of their roles.
func (g generation) object(t *model.Tensor) *model.Tensor {
	object := *t
	object.Parts = slices.SortedFunc(slices.Values(t.Parts), func(a, b model.Part) int { return strings.Compare(a.Role, b.Role) })
	if t.Plain() {
		object.Layout, object.Parts[0].Role = denseLayout, dataRole
	}
	if t.Plain() && t.DType().Kind() == convert.KindQuantized {
		block := t.DType().Block()
		object.Layout, object.Parts[0].DType = ggufLayout(t.DType()), convert.Uint8
		object.Attributes = t.Attributes.
			With(model.Entry{Key: blockElementsKey, Value: int64(block.Elements)}).
			With(model.Entry{Key: blockBytesKey, Value: int64(block.Bytes)})
	}
	for i, part := range object.Parts {
		if unsigned, signed := unsignedIndex[part.DType]; signed && g == generation2 && isIndex(t, part) {
			object.Parts[i].DType = unsigned
		}
	}
	return &object
}

// unsignedIndex gives the type as which version 2 stores a signed index. The bits are the same.
var unsignedIndex = map[convert.DType]convert.DType{convert.Int32: convert.Uint32, convert.Int64: convert.Uint64}

func isIndex(t *model.Tensor, part model.Part) bool { return t.Sparse() && part.Role != valuesRole }

// objectAttributes encodes the attributes of an object. Unlike that of metadata, their order is not worth a note.
func (g generation) objectAttributes(object *model.Tensor) item {
	var original storedAttributes
	for _, part := range object.Parts {
		if b := blobOf(part); b != nil && b.attributes.item != nil {
			original = b.attributes
		}
	}
	return g.encodeAttributes(g.inKeyOrder(object.Attributes).(model.Metadata), original)
}
