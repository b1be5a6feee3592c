package ztensor

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// cellsPerPass bounds the memory of the search for a repeated cell.
const cellsPerPass = 8 << 20

// verifyPart checks a part's digest and the rules for its data.
func (g generation) verifyPart(t *model.Tensor, part model.Part) error {
	for _, other := range t.Parts {
		if err := mmapio.Err(other.Data); err != nil {
			return err
		}
	}
	if err := blobOf(part).verifyDigest(part.Data); err != nil {
		return err
	}
	switch {
	case t.Layout == model.SparseCSR && part.Role == indicesRole:
		return g.verifyCSR(t)
	case t.Layout == model.SparseCOO && part.Role == coordsRole:
		return g.verifyCOO(t, cellsPerPass)
	case part.DType == convert.Bool:
		return verifyBools(part.Data)
	case part.DType == convert.Float4E2M1FN && t.Plain():
		return verifySpareNibble(part.Data, t.Elements())
	case part.DType == convert.Float4E2M1FN && t.Sparse():
		return verifySpareNibble(part.Data, storedValues(t))
	}
	return nil
}

func verifyBools(src mmapio.Source) error {
	return mmapio.EachChunk(src, chunkSize, func(chunk []byte, off int64) error {
		if i := slices.IndexFunc(chunk, func(b byte) bool { return b > 1 }); i >= 0 {
			return fmt.Errorf("element %d is %d, but a bool must be 0 or 1", off+int64(i), chunk[i])
		}
		return nil
	})
}

func verifySpareNibble(src mmapio.Source, count int64) error {
	if count%2 == 0 {
		return nil
	}
	var last [1]byte
	err := mmapio.ReadFull(src, last[:], src.Size()-1)
	if err == nil && last[0]>>4 != 0 {
		err = errors.New("the spare nibble after its last 4-bit float is not zero")
	}
	return err
}

// indexReader reads a run of indices. After an error, which sticks, it gives zeros.
type indexReader struct {
	reader *bufio.Reader
	word   [8]byte
	width  int
	err    error
}

func newIndexReader(part *model.Part, first, count int64) *indexReader {
	width := int64(part.DType.Block().Bytes)
	run := io.NewSectionReader(part.Data, first*width, count*width)
	return &indexReader{reader: bufio.NewReaderSize(run, int(min(run.Size(), chunkSize))), width: int(width)}
}

func (r *indexReader) next() uint64 {
	if r.err == nil {
		_, r.err = io.ReadFull(r.reader, r.word[:r.width])
	}
	if r.err != nil {
		return 0
	}
	return le.Uint64(r.word[:])
}

// verifyCSR checks the row pointers and the columns, whose order only version 2 fixes.
func (g generation) verifyCSR(t *model.Tensor) error {
	rows, columns, count := t.Shape[0], uint64(t.Shape[1]), storedValues(t)
	indptr, indices := newIndexReader(t.Part(indptrRole), 0, rows+1), newIndexReader(t.Part(indicesRole), 0, count)
	at := indptr.next()
	if at != 0 {
		return fmt.Errorf("its indptr starts at %d, not at 0", at)
	}
	for row := range rows {
		end := indptr.next()
		if indptr.err != nil || end < at || end > uint64(count) {
			return cmp.Or(indptr.err, fmt.Errorf("its indptr goes from %d to %d in row %d, with %d values in all", at, end, row, count))
		}
		for least := uint64(0); at < end; at++ {
			column := indices.next()
			switch {
			case indices.err != nil:
				return indices.err
			case column >= columns:
				return fmt.Errorf("row %d has the index %d, but there are %d columns", row, column, columns)
			case column < least && g == generation2:
				return fmt.Errorf("the indices of row %d do not rise strictly", row)
			}
			least = column + 1
		}
	}
	if at != uint64(count) {
		return fmt.Errorf("its indptr ends at %d, but it has %d values", at, count)
	}
	return indptr.err
}

// eachCell calls visit with the row-major position of each value of a COO tensor.
func eachCell(t *model.Tensor, visit func(cell uint64) error) error {
	count, axes := storedValues(t), make([]*indexReader, len(t.Shape))
	for axis := range axes {
		axes[axis] = newIndexReader(t.Part(coordsRole), int64(axis)*count, count)
	}
	for i := range count {
		var cell uint64
		for axis, reader := range axes {
			coordinate, length := reader.next(), uint64(t.Shape[axis])
			if reader.err != nil || coordinate >= length {
				return cmp.Or(reader.err, fmt.Errorf("value %d has the coordinate %d on axis %d, whose length is %d", i, coordinate, axis, length))
			}
			cell = cell*length + coordinate
		}
		if err := visit(cell); err != nil {
			return err
		}
	}
	return nil
}

// verifyCOO checks the coordinates and, in version 2, that no cell is repeated. Unless
// the cells are in order, it sorts about perPass of them at a time, chosen by their hash.
func (g generation) verifyCOO(t *model.Tensor, perPass int) error {
	rising, least := true, uint64(0)
	err := eachCell(t, func(cell uint64) error {
		rising, least = rising && cell >= least, cell+1
		return nil
	})
	if err != nil || rising || g == generation1 {
		return err
	}
	passes, seed := uint64(storedValues(t))/uint64(perPass)+1, maphash.MakeSeed()
	var cells []uint64
	for pass := uint64(0); pass < passes && err == nil; pass++ {
		cells = cells[:0]
		err = eachCell(t, func(cell uint64) error {
			if maphash.Comparable(seed, cell)%passes != pass {
				return nil
			}
			if cells = append(cells, cell); len(cells)%(2*perPass) == 0 {
				return verifyUnique(cells) // Repeats would otherwise swell one pass without bound.
			}
			return nil
		})
		err = cmp.Or(err, verifyUnique(cells))
	}
	return err
}

func verifyUnique(cells []uint64) error {
	slices.Sort(cells)
	for i := 1; i < len(cells); i++ {
		if cells[i] == cells[i-1] {
			return fmt.Errorf("its coords name cell %d, counting in row-major order, more than once", cells[i])
		}
	}
	return nil
}
