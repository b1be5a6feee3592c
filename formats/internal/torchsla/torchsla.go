// Package torchsla maps the sparse saves of torch-sla to COO tensors and back.
//
// A save is a set of plain tensors and metadata, so it is recognised in any
// container. The reader of a partitioned save's folder is in the subpackage
// partitioned, because it needs package safetensors, which imports this one.
package torchsla

import (
	"encoding/binary"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// MatrixName is the name of the one tensor that a save stands for.
const MatrixName = "matrix"

const (
	formatKey   = "format"
	wholeFormat = "sparse_tensor"

	valuesName = "values"
	rowsName   = "row_indices"
	colsName   = "col_indices"
	shapeName  = "shape"
)

// wholeConstants is the metadata that is the same in every save of one matrix.
var wholeConstants = model.Metadata{
	{Key: "version", Value: "1.0"}, {Key: "sparse_dim_0", Value: "0"}, {Key: "sparse_dim_1", Value: "1"},
}

// Matrix returns a save, whole or partitioned, as a container with the COO tensor
// "matrix" in place of the save's tensors and keys. It returns any other container
// as it is, and so too a batched save. It reads only the shape; the parts of a
// partitioned matrix count their entries when first asked for their size.
func Matrix(c *model.Container) *model.Container {
	var matrix *model.Container
	switch c.Metadata.Get(formatKey) {
	case wholeFormat:
		matrix = fromWhole(c)
	case partitionedFormat:
		matrix = fromPartitions(c)
	}
	if matrix == nil || slices.ContainsFunc(matrix.Tensors[1:], func(t *model.Tensor) bool { return t.Name == MatrixName }) {
		return c
	}
	return matrix
}

func fromWhole(c *model.Container) *model.Container {
	tensors := plainByName(c)
	entries, ok := findEntries(tensors, "")
	if !ok || length(tensors[shapeName]) != 2 || !holdsIndices(tensors[shapeName]) {
		return nil
	}
	shape := make([]int64, 2)
	if err := ReadIntegers(tensors[shapeName].Parts[0], shape, 0); err != nil {
		return nil
	}
	coords := mmapio.Join(asInt64(entries.rows), asInt64(entries.cols))
	matrix := withMatrix(c, shape, entries.values, coords, func(name string) bool {
		return name == valuesName || name == rowsName || name == colsName || name == shapeName
	})
	if matrix != nil {
		matrix.Metadata = slices.DeleteFunc(c.Metadata.Without(formatKey, "dtype"), func(e model.Entry) bool {
			return slices.ContainsFunc(wholeConstants, func(k model.Entry) bool { return k.Key == e.Key && k.Value == e.Value })
		})
	}
	return matrix
}

// withMatrix returns c with a matrix in place of the tensors that it was made
// from, or nil if no tensor can have that shape.
func withMatrix(c *model.Container, shape []int64, values model.Part, coords mmapio.Source, used func(name string) bool) *model.Container {
	if _, err := convert.Elements(shape); err != nil {
		return nil
	}
	tensors := []*model.Tensor{{Name: MatrixName, Shape: shape, Layout: model.SparseCOO, Parts: []model.Part{
		{Role: "values", DType: values.DType, Data: values.Data},
		{Role: "coords", DType: convert.Int64, Data: coords},
	}}}
	for _, t := range c.Tensors {
		if !used(t.Name) {
			tensors = append(tensors, t)
		}
	}
	return c.WithTensors(tensors)
}

// Lower returns a lone COO tensor named "matrix" as the tensors and metadata of a
// save, and any other container as it is.
func Lower(c *model.Container) *model.Container {
	if len(c.Tensors) != 1 {
		return c
	}
	t := c.Tensors[0]
	values, coords := t.Part("values"), t.Part("coords")
	if t.Name != MatrixName || t.Layout != model.SparseCOO || len(t.Shape) != 2 || len(t.Parts) != 2 || values == nil || coords == nil {
		return c
	}
	count := Count(*values)
	if count < 0 || !IsInteger(coords.DType) || Count(*coords) != 2*count {
		return c
	}
	indices := asInt64(*coords)
	shape, _ := binary.Append(nil, binary.LittleEndian, t.Shape) // It fails only for a type of no fixed size.
	save := c.WithTensors([]*model.Tensor{
		model.NewTensor(colsName, convert.Int64, []int64{count}, mmapio.Slice(indices, 8*count, 8*count)),
		model.NewTensor(rowsName, convert.Int64, []int64{count}, mmapio.Slice(indices, 0, 8*count)),
		model.NewTensor(shapeName, convert.Int64, []int64{2}, mmapio.Bytes(shape)),
		model.NewTensor(valuesName, values.DType, []int64{count}, values.Data),
	})
	save.Tensors[3].Attributes = t.Attributes
	save.Metadata = c.Metadata.With(model.Entry{Key: formatKey, Value: wholeFormat})
	for _, entry := range wholeConstants.With(model.Entry{Key: "dtype", Value: "torch." + string(values.DType)}) {
		if _, taken := save.Metadata.Find(entry.Key); !taken {
			save.Metadata = append(save.Metadata, entry)
		}
	}
	return save
}

// entries are the three arrays, of one length, that list a matrix.
type entries struct{ values, rows, cols model.Part }

func findEntries(tensors map[string]*model.Tensor, prefix string) (entries, bool) {
	values, rows, cols := tensors[prefix+valuesName], tensors[prefix+rowsName], tensors[prefix+colsName]
	if !holdsIndices(rows) || !holdsIndices(cols) || length(values) != length(rows) || length(values) != length(cols) {
		return entries{}, false
	}
	return entries{values.Parts[0], rows.Parts[0], cols.Parts[0]}, true
}

func plainByName(c *model.Container) map[string]*model.Tensor {
	tensors := make(map[string]*model.Tensor, len(c.Tensors))
	for _, t := range c.Tensors {
		if t.Plain() {
			tensors[t.Name] = t
		}
	}
	return tensors
}

// length returns the number of elements in a vector, and -1 for anything else.
func length(t *model.Tensor) int64 {
	if t == nil || len(t.Shape) != 1 {
		return -1
	}
	return Count(t.Parts[0])
}

func holdsIndices(t *model.Tensor) bool { return length(t) >= 0 && IsInteger(t.DType()) }
