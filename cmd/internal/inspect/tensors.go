package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"ztfs/cmd/internal/inspect/reduce"
	"ztfs/formats/model"
	"ztfs/formats/values"
	"ztfs/mmapio"
)

const (
	// chunkBytes keeps a chunk of each side in the second-level cache.
	chunkBytes = 128 << 10
	// maxDense bounds the elements that two sparse tensors are expanded to, since a small file can name any number.
	maxDense = 1 << 28
)

type comparer struct {
	cache *mmapio.Cache
	a, b  [chunkBytes]byte
	// gaps sums up all tensors that have been measured.
	gaps reduce.Gaps

	progress       func(bytes int64)
	done, reported int64 // bytes of the tensors before this one, and the most that progress was told
}

// report tells progress that so many bytes of the current tensor are done, unless it knows.
func (c *comparer) report(bytes int64) {
	if c.progress != nil && c.done+bytes > c.reported {
		c.reported = c.done + bytes
		c.progress(c.reported)
	}
}

// tensors returns nil if a and b are the same.
func (c *comparer) tensors(a, b *model.Tensor) (*Change, error) {
	defer func() { c.done += a.Size() }()
	change := &Change{Name: a.Name, A: side(a), B: side(b), Attributes: keys(a.Attributes, b.Attributes).count() > 0}
	if !slices.Equal(a.Shape, b.Shape) {
		return change, nil
	}
	if err := values.CheckBounded(a); err != nil && values.CheckBounded(b) != nil {
		return nil, fmt.Errorf("%w; compare the rest with --exclude", err)
	}
	if a.Layout == b.Layout && !change.Attributes {
		if same, err := c.sameParts(a.Parts, b.Parts, c.report); same || err != nil {
			return nil, err
		}
	}
	x, y, ok, err := c.arrays(a, b)
	if !ok || err != nil {
		return change, err
	}
	d, err := measure(x, y, func(share float64) { c.report(int64(share * float64(a.Size()))) })
	d.describe(change, a.Elements())
	c.gaps = c.gaps.Join(d.finite)
	return change, err
}

func side(t *model.Tensor) Side {
	return Side{DType: t.DType(), Shape: append([]int64{}, t.Shape...), Layout: t.Layout}
}

func (c *comparer) sameParts(a, b []model.Part, report func(int64)) (same bool, err error) {
	same = slices.EqualFunc(a, b, func(a, b model.Part) bool { return a.Role == b.Role && a.DType == b.DType })
	for i := 0; i < len(a) && same && err == nil; i++ {
		same, err = c.sameBytes(a[i].Data, b[i].Data, report)
	}
	return same, err
}

func (c *comparer) sameBytes(a, b mmapio.Source, report func(int64)) (bool, error) {
	if a.Size() != b.Size() {
		return false, nil
	}
	for off := int64(0); off < a.Size(); off += chunkBytes {
		n := min(chunkBytes, a.Size()-off)
		x, y := c.a[:n], c.b[:n]
		if err := errors.Join(mmapio.ReadFull(a, x, off), mmapio.ReadFull(b, y, off)); err != nil || !bytes.Equal(x, y) {
			return false, err
		}
		report(off + n)
	}
	return true, nil
}

// arrays returns plain tensors of one shape that differ as the values of a and b do, if there are any.
func (c *comparer) arrays(a, b *model.Tensor) (x, y *model.Tensor, ok bool, err error) {
	if a.Elements() > maxDense && a.Sparse() && b.Sparse() {
		if ok, err = c.sameParts(a.Parts[1:], b.Parts[1:], quiet); !ok || a.Layout != b.Layout {
			return nil, nil, false, err
		}
		a, b = storedValues(a), storedValues(b)
	}
	x, errA := values.Plain(a, c.cache)
	y, errB := values.Plain(b, c.cache)
	return x, y, errA == nil && errB == nil && slices.Equal(x.Shape, y.Shape), nil
}

func quiet(int64) {}

// storedValues returns the values of a sparse tensor's entries.
func storedValues(t *model.Tensor) *model.Tensor {
	block := t.DType().Block()
	count := t.Data().Size() / int64(max(block.Bytes, 1)) * int64(block.Elements)
	return model.NewTensor(t.Name, t.DType(), []int64{count}, t.Data())
}
