package mtx

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"ztfs/convert"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/internal/inorder"
	"ztfs/mmapio"
)

// batchSize is how many entries of a tensor are worked on at a time.
const batchSize = 4096

// matrix is a tensor that is to be written, and the header that it will get.
type matrix struct {
	header
	name string
	// natural is the field that holds every value of the tensor's dtype.
	natural field
	values  model.Part // of an array, in columns
	count   int64
	// locate gives a batch of entries their places.
	locate func(b *batch, first int64) error
	// inRows is the data of an array as the tensor has it.
	inRows model.Part
	// anyDiagonal says that the values were read from a file that already had them under this symmetry.
	anyDiagonal bool
}

// batch is a run of entries, and room to load and print them.
type batch struct {
	entries  []entry
	text     []byte
	integers [batchSize]int64
	floats   [2 * batchSize]float64
	raw      [16 * batchSize]byte
}

var batches = sync.Pool{New: func() any { return &batch{entries: make([]entry, batchSize)} }}

// newMatrix reads no data.
func newMatrix(t *model.Tensor, metadata model.Metadata) (m *matrix, err error) {
	if len(t.Shape) != 2 {
		return nil, fmt.Errorf("a Matrix Market file holds a tensor of rank 2, not of shape %s; take a matrix from it with .slice/", convert.FormatShape(t.Shape))
	}
	m = &matrix{name: t.Name, values: t.Parts[0], count: torchsla.Count(t.Parts[0]), natural: naturalField(t.DType())}
	m.header = header{coordinate: !t.Plain(), field: m.natural, symmetry: general, rows: t.Shape[0], cols: t.Shape[1]}
	switch {
	case m.count < 0 || !convert.Widen(t.DType(), nil, nil):
		err = fmt.Errorf("a Matrix Market file cannot hold %s; convert it with --dtype float32 or .as/float32/", t.DType())
	case t.Plain():
		m.usePlain()
	case t.Layout == model.SparseCOO:
		err = m.useCOO(t.Part("coords"))
	case t.Layout == model.SparseCSR:
		err = m.useCSR(t.Part("indices"), t.Part("indptr"))
	default:
		err = fmt.Errorf("a Matrix Market file cannot hold the layout %s; convert it with .as/float32/", t.Layout)
	}
	if err != nil {
		return nil, err
	}
	m.adopt(metadata)
	if err := errors.Join(m.validateKind(), m.validateShape()); err != nil {
		return nil, fmt.Errorf("%w; change or remove the metadata key %q or %q", err, fieldKey, symmetryKey)
	}
	return m, nil
}

func naturalField(dtype convert.DType) field {
	switch {
	case dtype == convert.Uint64:
		return unsignedField
	case dtype == convert.Bool || torchsla.IsInteger(dtype):
		return integerField
	case dtype.Kind() == convert.KindComplex:
		return complexField
	}
	return realField
}

func (m *matrix) usePlain() {
	m.inRows = m.values
	m.values.Data = mmapio.FromColumnMajor(m.inRows.Data, int64(m.values.DType.Block().Bytes), m.cols, m.rows) // Transposed.
	m.locate = func(b *batch, first int64) error {
		for i := range b.entries {
			b.entries[i].row, b.entries[i].col = (first+int64(i))%m.rows, (first+int64(i))/m.rows
		}
		return nil
	}
}

var errMismatchedParts = errors.New("its indices do not match its values and shape; correct its parts")

func holdsIndices(part *model.Part, count int64) bool {
	return part != nil && torchsla.IsInteger(part.DType) && torchsla.Count(*part) == count
}

func (m *matrix) useCOO(coords *model.Part) error {
	if !holdsIndices(coords, 2*m.count) {
		return errMismatchedParts
	}
	m.locate = func(b *batch, first int64) error {
		if err := b.loadIntegers(*coords, first, func(e *entry, n int64) { e.row = n }); err != nil {
			return err
		}
		return b.loadIntegers(*coords, m.count+first, func(e *entry, n int64) { e.col = n })
	}
	return nil
}

func (m *matrix) useCSR(indices, indptr *model.Part) error {
	if !holdsIndices(indices, m.count) || !holdsIndices(indptr, m.rows+1) {
		return errMismatchedParts
	}
	rowStarts := mmapio.Once(func() ([]int64, error) {
		starts, err := torchsla.AllIntegers(*indptr)
		if err == nil && (starts[0] != 0 || starts[m.rows] != m.count || !slices.IsSorted(starts)) {
			err = errMismatchedParts
		}
		return starts, err
	})
	m.locate = func(b *batch, first int64) error {
		starts, err := rowStarts()
		if err != nil {
			return err
		}
		next, _ := slices.BinarySearch(starts, first+1)
		for i := range b.entries {
			for starts[next] <= first+int64(i) {
				next++
			}
			b.entries[i].row = int64(next - 1)
		}
		return b.loadIntegers(*indices, first, func(e *entry, n int64) { e.col = n })
	}
	return nil
}

func (b *batch) loadIntegers(part model.Part, first int64, set func(e *entry, n int64)) error {
	err := torchsla.ReadIntegers(part, b.integers[:len(b.entries)], first)
	for i := range b.entries {
		set(&b.entries[i], b.integers[i])
	}
	return err
}

// loadValues gives the entries the elements of part from first on.
func (b *batch) loadValues(part model.Part, first int64) error {
	switch {
	case part.DType == convert.Bool:
		return b.loadIntegers(part, first, func(e *entry, n int64) { e.value = number{whole: min(n, 1)} })
	case torchsla.IsInteger(part.DType):
		return b.loadIntegers(part, first, func(e *entry, n int64) { e.value = number{whole: n} })
	}
	width := part.DType.Block().Bytes
	raw := b.raw[:len(b.entries)*width]
	if err := mmapio.ReadFull(part.Data, raw, first*int64(width)); err != nil {
		return err
	}
	convert.Widen(part.DType, b.floats[:], raw)
	isComplex := part.DType.Kind() == convert.KindComplex
	for i := range b.entries {
		if b.entries[i].value = (number{re: b.floats[i]}); isComplex {
			b.entries[i].value = number{re: b.floats[2*i], im: b.floats[2*i+1]}
		}
	}
	return nil
}

// load fills b with the entries from first on.
func (m *matrix) load(b *batch, first int64) error {
	b.entries = b.entries[:min(batchSize, m.count-first)]
	if err := m.locate(b, first); err != nil {
		return err
	}
	for _, e := range b.entries {
		if e.row < 0 || e.row >= m.rows || e.col < 0 || e.col >= m.cols {
			return fmt.Errorf("an entry at [%d, %d] lies outside its shape; correct its indices", e.row, e.col)
		}
	}
	return b.loadValues(m.values, first)
}

// eachBatch loads the entries between two indices and calls work on all cores, and
// then finish in order. Either may be nil.
func (m *matrix) eachBatch(from, to int64, work, finish func(b *batch, first int64) error) error {
	var queue inorder.Queue
	for first := from; first < to; first += batchSize {
		b := batches.Get().(*batch)
		err := queue.Go(func() error {
			if err := m.load(b, first); err != nil || work == nil {
				return err
			}
			return work(b, first)
		}, func() error {
			defer batches.Put(b)
			if finish == nil {
				return nil
			}
			return finish(b, first)
		})
		if err != nil {
			break
		}
	}
	return queue.Wait()
}
