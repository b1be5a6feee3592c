package step

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Entries gives visit the elements of a sparse tensor that have entries, as [Dense] would show them, at a cost
// that does not grow with the shape. They come in batches: their row-major numbers, which rise, and their values.
func Entries(t *model.Tensor, cache *mmapio.Cache, visit func(cells []int64, values []byte)) error {
	if !hasEntries(t) {
		return errors.New("it is no sparse tensor with a whole value for each entry")
	}
	index, err := indexEntries(t, cache, sortedRun)
	if err != nil {
		return err
	}
	width, add := int(blockOf(t.DType()).bytes), adderOf(t.DType())
	var (
		cells  []int64
		values []byte
		room   [8]byte
	)
	err = index.merge(width, func(cell int64, value []byte) error {
		if last := len(cells) - 1; last >= 0 && cells[last] == cell {
			if sum := values[last*width:]; isZero(sum) {
				copy(sum, value)
			} else if !add(sum, value, room[:]) {
				return fmt.Errorf("element %d has several entries, which its type cannot add up; convert it to float32 first", cell)
			}
			return nil
		}
		if len(cells) == entryBatch {
			visit(cells, values)
			cells, values = cells[:0], values[:0]
		}
		cells, values = append(cells, cell), append(values, value...)
		return nil
	})
	if err == nil && len(cells) > 0 {
		visit(cells, values)
	}
	return err
}

// cursor is a place in a run.
type cursor struct {
	batch      *entries
	entry, end int64
	at, loaded int // within batch
}

func (c *cursor) compare(other *cursor) int {
	return cmp.Or(cmp.Compare(c.batch.cells[c.at], other.batch.cells[other.at]), cmp.Compare(c.entry, other.entry))
}

// merge visits all entries in the order of their cells, and those of one cell in their own.
func (x *entryIndex) merge(width int, visit func(cell int64, value []byte) error) error {
	var queue []*cursor // the next comes last
	enqueue := func(c *cursor) error {
		if c.entry == c.end {
			return nil
		}
		if c.at == c.loaded {
			c.at, c.loaded = 0, int(min(entryBatch, c.end-c.entry))
			if err := x.load(c.batch, c.entry, int64(c.loaded)); err != nil {
				return err
			}
		}
		place, _ := slices.BinarySearchFunc(queue, c, func(queued, c *cursor) int { return c.compare(queued) })
		queue = slices.Insert(queue, place, c)
		return nil
	}
	for _, r := range x.runs {
		if err := enqueue(&cursor{batch: new(entries), entry: r.first, end: r.end}); err != nil {
			return err
		}
	}
	for len(queue) > 0 {
		c := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		if err := visit(c.batch.cells[c.at], c.batch.values[c.at*width:][:width]); err != nil {
			return err
		}
		c.at, c.entry = c.at+1, c.entry+1
		if err := enqueue(c); err != nil {
			return err
		}
	}
	return nil
}
