package ztensor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	valuesRole  = "values"
	indicesRole = "indices"
	indptrRole  = "indptr"
	coordsRole  = "coords"
)

// checkLayout applies the rules of an object's layout that need none of its data.
// Reading and writing share them, so what is written can be read.
func (g generation) checkLayout(t *model.Tensor) error {
	switch _, isGGUF := ggufType(t.Layout); {
	case t.Layout == denseLayout:
		return g.checkDense(t)
	case isGGUF:
		return checkGGUF(t)
	case slices.ContainsFunc(t.Parts, func(p model.Part) bool { return mmapio.Err(p.Data) != nil }):
		return nil // The size of a part that cannot be decoded may be a guess.
	case t.Layout == model.SparseCSR:
		return g.checkCSR(t)
	case t.Layout == model.SparseCOO:
		return g.checkCOO(t)
	case t.Layout == model.MX:
		return checkMX(t)
	case t.Layout == model.QuantGroup:
		return checkQuantGroup(t)
	}
	return nil
}

func checkRoles(t *model.Tensor, roles ...string) error {
	if len(t.Parts) != len(roles) || slices.ContainsFunc(roles, func(role string) bool { return t.Part(role) == nil }) {
		return fmt.Errorf("its %s layout needs exactly the parts %s", t.Layout, strings.Join(roles, ", "))
	}
	return nil
}

// checkCount checks that a part holds count elements. One of an unknown type may have any size.
func checkCount(part *model.Part, count int64) error {
	if part.DType.Kind() == convert.KindUnknown {
		return nil
	}
	want, err := part.DType.Size([]int64{count})
	if err == nil && part.Data.Size() != want {
		err = fmt.Errorf("the size of its %s part is %d bytes, but %d elements of %s need %d", part.Role, part.Data.Size(), count, part.DType, want)
	}
	return err
}

func (g generation) checkDense(t *model.Tensor) error {
	if g == generation2 || t.Part(dataRole) == nil {
		if err := checkRoles(t, dataRole); err != nil {
			return err
		}
	}
	return checkCount(t.Part(dataRole), t.Elements())
}

func (g generation) checkIndexType(part *model.Part) error {
	_, signed := unsignedIndex[part.DType]
	if part.DType == convert.Uint32 || part.DType == convert.Uint64 || signed && g == generation1 {
		return nil
	}
	return fmt.Errorf("its %s part is %s, but a sparse index must be uint32 or uint64", part.Role, part.DType)
}

// storedValues returns how many values a sparse tensor has, going by its index.
func storedValues(t *model.Tensor) int64 {
	if t.Layout == model.SparseCSR {
		return indexCount(t.Part(indicesRole))
	}
	return indexCount(t.Part(coordsRole)) / int64(len(t.Shape))
}

func indexCount(part *model.Part) int64 { return part.Data.Size() / int64(part.DType.Block().Bytes) }

func (g generation) checkCSR(t *model.Tensor) error {
	if err := checkRoles(t, valuesRole, indicesRole, indptrRole); err != nil {
		return err
	}
	if len(t.Shape) != 2 || t.Shape[0] == math.MaxInt64 {
		return fmt.Errorf("its shape %s is not that of a sparse_csr matrix", convert.FormatShape(t.Shape))
	}
	indices, indptr := t.Part(indicesRole), t.Part(indptrRole)
	if err := cmp.Or(g.checkIndexType(indices), g.checkIndexType(indptr)); err != nil {
		return err
	}
	if g == generation2 && indices.DType != indptr.DType {
		return fmt.Errorf("its indices are %s and its indptr is %s, but they must be alike", indices.DType, indptr.DType)
	}
	count := storedValues(t)
	return cmp.Or(checkCount(indptr, t.Shape[0]+1), checkCount(indices, count), checkCount(t.Part(valuesRole), count))
}

func (g generation) checkCOO(t *model.Tensor) error {
	if err := checkRoles(t, valuesRole, coordsRole); err != nil {
		return err
	}
	if len(t.Shape) == 0 {
		return errors.New("a scalar cannot be sparse_coo")
	}
	coords := t.Part(coordsRole)
	if err := g.checkIndexType(coords); err != nil {
		return err
	}
	count := storedValues(t)
	return cmp.Or(checkCount(coords, count*int64(len(t.Shape))), checkCount(t.Part(valuesRole), count))
}
