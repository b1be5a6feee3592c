package step

import (
	"errors"
	"fmt"
	"sort"

	"ztfs/convert"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
)

// isSparse also asks for the values, which a sidecar may have left out.
func isSparse(t *model.Tensor) bool { return t.Sparse() && t.Parts[0].Role == "values" }

// countElements returns how many elements a part has room for: none if it is missing or of an unknown type.
func countElements(part *model.Part) int64 {
	if part == nil || part.DType.Kind() == convert.KindUnknown {
		return 0
	}
	b := blockOf(part.DType)
	return part.Data.Size() / b.bytes * b.elements
}

// countValues returns the number of entries of a sparse tensor.
func countValues(t *model.Tensor) int64 {
	count := countElements(&t.Parts[0])
	if t.DType().Block().Elements == 1 {
		return count
	}
	// The last byte may be partly used, which only the indices tell.
	if t.Layout == model.SparseCSR {
		return min(count, countElements(t.Part("indices")))
	}
	return min(count, countElements(t.Part("coords"))/int64(max(len(t.Shape), 1)))
}

// entryBatch is the most entries that are handled at a time.
const entryBatch = 4 << 10

// entries is a batch of entries, with the room to work it out.
type entries struct {
	cells  [entryBatch]int64 // row-major numbers of the dense elements
	values [entryBatch * 16]byte

	indices [entryBatch]int64
	room    [8]byte // for an adder
}

// A locator works out the cells of n entries, from the one numbered first on.
type locator func(batch *entries, first, n int64) error

// locate checks the parts of a sparse tensor that has count entries, and returns its locator.
func locate(t *model.Tensor, count int64, batch *entries) (locator, error) {
	if t.Layout == model.SparseCOO {
		coords, err := indexPart(t, "coords", count*int64(len(t.Shape)))
		return coo{t.Shape, count, coords}.locate, err
	}
	columns, columnsErr := indexPart(t, "indices", count)
	starts, startsErr := indexPart(t, "indptr", t.Shape[0]+1)
	if err := errors.Join(columnsErr, startsErr); err != nil {
		return nil, err
	}
	matrix := csr{t.Shape[0], t.Shape[1], columns, starts}
	return matrix.locate, matrix.checkStarts(count, batch)
}

type coo struct {
	shape  []int64
	count  int64
	coords indexArray
}

func (c coo) locate(batch *entries, first, n int64) error {
	cells := batch.cells[:n]
	clear(cells)
	for axis, length := range c.shape {
		indices, err := c.coords.read(batch, int64(axis)*c.count+first, n)
		if err != nil {
			return err
		}
		if err := descend(cells, indices, first, axis, length); err != nil {
			return err
		}
	}
	return nil
}

// descend takes cells one axis further in.
func descend(cells, indices []int64, first int64, axis int, length int64) error {
	for i, index := range indices {
		if index < 0 || index >= length {
			return fmt.Errorf("entry %d has index %d on axis %d, whose length is %d", first+int64(i), index, axis, length)
		}
		cells[i] = cells[i]*length + index
	}
	return nil
}

type csr struct {
	height, width   int64
	columns, starts indexArray
}

func (c csr) checkStarts(count int64, batch *entries) error {
	previous := int64(0)
	for row := int64(0); row <= c.height; {
		starts, err := c.starts.read(batch, row, min(entryBatch, c.height+1-row))
		if err != nil {
			return err
		}
		for _, start := range starts {
			if start < previous || row == 0 && start != 0 || row == c.height && start != count {
				return fmt.Errorf("indptr must rise from 0 to %d, but is %d at row %d", count, start, row)
			}
			previous, row = start, row+1
		}
	}
	return nil
}

func (c csr) locate(batch *entries, first, n int64) error {
	// Searching anew for each batch of rows skips any number of empty ones.
	for entry := first; entry < first+n; {
		row, err := c.rowOf(entry, batch)
		if err != nil {
			return err
		}
		ends, err := c.starts.read(batch, row+1, min(n, c.height-row))
		if err != nil {
			return err
		}
		if len(ends) == 0 || ends[0] <= entry {
			return errors.New("indptr changed while it was read")
		}
		for i, end := range ends {
			for ; entry < min(end, first+n); entry++ {
				batch.cells[entry-first] = row + int64(i)
			}
		}
	}
	columns, err := c.columns.read(batch, first, n)
	if err != nil {
		return err
	}
	return descend(batch.cells[:n], columns, first, 1, c.width)
}

func (c csr) rowOf(entry int64, batch *entries) (row int64, failure error) {
	row = int64(sort.Search(int(c.height), func(row int) bool {
		end, err := c.starts.read(batch, int64(row)+1, 1)
		if err != nil {
			failure = err
		}
		return err != nil || end[0] > entry
	}))
	return row, failure
}

// indexArray is a part of integers.
type indexArray model.Part

func indexPart(t *model.Tensor, role string, count int64) (indexArray, error) {
	switch part := t.Part(role); {
	case part == nil:
		return indexArray{}, fmt.Errorf("it has no part %q", role)
	case !torchsla.IsInteger(part.DType):
		return indexArray{}, fmt.Errorf("its part %q is %s, not integers", role, part.DType)
	case countElements(part) != count:
		return indexArray{}, fmt.Errorf("its part %q has %d elements instead of %d", role, countElements(part), count)
	default:
		return indexArray(*part), nil
	}
}

// read returns n indices, which last until the next read into batch.
func (a indexArray) read(batch *entries, first, n int64) ([]int64, error) {
	return batch.indices[:n], torchsla.ReadIntegers(model.Part(a), batch.indices[:n], first)
}
