// Package values reads the elements of any tensor as numbers, whatever its type and layout.
package values

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

const (
	// Batch is the most elements that are handed over at a time. It is a multiple of
	// every block, and few enough to stay in the first-level cache.
	Batch = 2048
	// chunkBytes spreads the system calls, and stays in the second-level cache.
	chunkBytes = 128 << 10
	// maxRepeated bounds a broadcast tensor, since a tiny file can name any size.
	maxRepeated = 16 << 30
)

// Plain returns t as a single array. It fails with [errors.ErrUnsupported] if ztfs cannot tell the values.
func Plain(t *model.Tensor, cache *mmapio.Cache) (*model.Tensor, error) {
	plain := t
	if !plain.Plain() {
		plain = step.Dense(model.Of(t), cache).Tensors[0]
	}
	if !plain.Plain() {
		plain = step.Dense(model.Of(asFloat32(t)), cache).Tensors[0]
	}
	switch {
	case !plain.Plain():
		return nil, unknown("layout " + printable.Name(t.Layout))
	case !convert.Widen(plain.DType(), nil, nil):
		return nil, unknown("type " + printable.Name(string(t.DType())))
	}
	return plain, nil
}

func unknown(kind string) error {
	return mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("ztfs cannot tell the values of %s", kind))
}

func asFloat32(t *model.Tensor) *model.Tensor {
	return step.As(model.Of(t), convert.Float32, step.Env{}).Tensors[0]
}

// CheckBounded refuses a broadcast that is too large to go through, as one may be without end.
func CheckBounded(t *model.Tensor) error {
	if stored := t.Parts[0].Stored; stored != nil && stored.Repeated != nil && t.Size() > maxRepeated {
		return mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("it repeats its storage to a size of %s, over the limit of %s",
			printable.Size(t.Size()), printable.Size(maxRepeated)))
	}
	return nil
}

// Walkable is [Plain] for going through every element.
func Walkable(t *model.Tensor, cache *mmapio.Cache) (*model.Tensor, error) {
	if err := CheckBounded(t); err != nil {
		return nil, err
	}
	return Plain(t, cache)
}

// Reader goes through a range of a result of [Plain], in batches.
type Reader struct {
	tensor    *model.Tensor
	next, end int64
	unread    []byte

	chunk  [chunkBytes]byte
	values [2 * Batch]float64
}

var readers = sync.Pool{New: func() any { return new(Reader) }}

// NewReader reads the elements from first, which starts a block, up to end.
func NewReader(t *model.Tensor, first, end int64) *Reader {
	r := readers.Get().(*Reader)
	r.tensor, r.next, r.end, r.unread = t, first, end, nil
	return r
}

// Close ends the use of r, and of what it has returned.
func (r *Reader) Close() {
	r.tensor = nil
	readers.Put(r)
}

// Next returns the values of the next batch, in which a complex number takes two places, and
// its bytes. Both last until the next call, and are empty at the end.
func (r *Reader) Next() (values []float64, raw []byte, err error) {
	count := min(Batch, r.end-r.next)
	if count == 0 {
		return nil, nil, nil
	}
	dtype := r.tensor.DType()
	block := dtype.Block()
	bytesOf := func(elements int64) int64 { return ((elements-1)/int64(block.Elements) + 1) * int64(block.Bytes) }
	if len(r.unread) == 0 {
		r.unread = r.chunk[:bytesOf(min(chunkBytes/bytesOf(Batch)*Batch, r.end-r.next))]
		off := r.next / int64(block.Elements) * int64(block.Bytes)
		stored, _ := mmapio.Clip(r.unread, off, r.tensor.Data().Size()) // The last block of 6-bit floats may be partial.
		if err := mmapio.ReadFull(r.tensor.Data(), stored, off); err != nil {
			return nil, nil, err
		}
	}
	raw, r.unread, r.next = r.unread[:bytesOf(count)], r.unread[bytesOf(count):], r.next+count
	values = r.values[:count*places(dtype)]
	convert.Widen(dtype, values, raw)
	return values, raw, nil
}

func places(dtype convert.DType) int64 {
	if dtype.Kind() == convert.KindComplex {
		return 2
	}
	return 1
}

// Walk gives visit a range of a result of [Plain] in batches, each with the number of
// its first element. A complex number counts as its magnitude.
func Walk(t *model.Tensor, first, end int64, visit func(first int64, values []float64)) error {
	r := NewReader(t, first, end)
	defer r.Close()
	for ; first < end; first += Batch {
		values, _, err := r.Next()
		if err != nil {
			return err
		}
		visit(first, toReal(t.DType(), values))
	}
	return nil
}

// WalkSparse is [Walk] for the elements of a sparse tensor that have entries, each with its row-major number.
func WalkSparse(t *model.Tensor, cache *mmapio.Cache, visit func(cells []int64, values []float64)) error {
	if t.DType().Block().Elements > 1 {
		t = asFloat32(t)
	}
	dtype := t.DType()
	if !convert.Widen(dtype, nil, nil) {
		return unknown("type " + printable.Name(string(dtype)))
	}
	var values []float64
	return step.Entries(t, cache, func(cells []int64, raw []byte) {
		values = append(values[:0], make([]float64, int64(len(cells))*places(dtype))...)
		convert.Widen(dtype, values, raw)
		visit(cells, toReal(dtype, values))
	})
}

func toReal(dtype convert.DType, values []float64) []float64 {
	if places(dtype) == 1 {
		return values
	}
	for i := range len(values) / 2 {
		re, im := values[2*i], values[2*i+1]
		if values[i] = math.Hypot(re, im); math.IsNaN(re) || math.IsNaN(im) {
			values[i] = math.NaN() // Hypot lets an infinite part hide it.
		}
	}
	return values[:len(values)/2]
}
