package torchsla

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// partition is one rank's share of a matrix, in local indices. Its first rows
// are its own; entries in the others are placeholders for a neighbour's.
type partition struct {
	entries
	prefix   string
	owned    int64
	toGlobal func() ([]int64, error)
}

func findPartition(tensors map[string]*model.Tensor, prefix string) (*partition, bool) {
	entries, ok := findEntries(tensors, prefix)
	owned, mapping := length(tensors[prefix+"owned_nodes"]), tensors[prefix+"local_to_global"]
	if !ok || owned < 0 || !holdsIndices(mapping) {
		return nil, false
	}
	return &partition{entries, prefix, owned, mmapio.Once(func() ([]int64, error) {
		return AllIntegers(mapping.Parts[0])
	})}, true
}

// gather returns the values and the global coordinates of all owned entries.
func gather(partitions []*partition) (values, coords mmapio.Source) {
	type fields struct{ values, coords mmapio.Source }
	pieces := mmapio.Once(func() (_ fields, failure error) {
		var valueRuns, rowRuns, colRuns []mmapio.Source
		for _, p := range partitions {
			values, rows, cols := p.ownedEntries()
			valueRuns, rowRuns, colRuns = append(valueRuns, values), append(rowRuns, rows), append(colRuns, cols)
			failure = errors.Join(failure, mmapio.Err(values))
		}
		return fields{mmapio.Join(valueRuns...), mmapio.Join(append(rowRuns, colRuns...)...)}, failure
	})
	// After a failure the fields are broken, and tell it to their readers.
	return deferred(func() mmapio.Source { f, _ := pieces(); return f.values }),
		deferred(func() mmapio.Source { f, _ := pieces(); return f.coords })
}

// deferred is a source that is not worked out before it is needed.
type deferred func() mmapio.Source

func (d deferred) Size() int64                             { return d().Size() }
func (d deferred) ReadAt(p []byte, off int64) (int, error) { return d().ReadAt(p, off) }

func (p *partition) ownedEntries() (values, rows, cols mmapio.Source) {
	ends, err := p.countOwned()
	if err != nil {
		indices := mmapio.Broken(8*Count(p.rows), err)
		return mmapio.Broken(p.values.Data.Size(), err), indices, indices
	}
	width := int64(p.values.DType.Block().Bytes)
	values = p.filtered(ends, width, func(s *scratch, first, n int64) ([]byte, error) {
		return s.bytes[:n*width], mmapio.ReadFull(p.values.Data, s.bytes[:n*width], first*width)
	})
	return values, p.filtered(ends, 8, p.global(p.rows)), p.filtered(ends, 8, p.global(p.cols))
}

// countOwned returns the number of owned entries before each batch, and in all.
func (p *partition) countOwned() ([]int64, error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	ends, owned := []int64{0}, int64(0)
	for first, total := int64(0), Count(p.rows); first < total; first += batch {
		rows := s.rows[:min(batch, total-first)]
		if err := ReadIntegers(p.rows, rows, first); err != nil {
			return nil, err
		}
		for _, row := range rows {
			if row < p.owned {
				owned++
			}
		}
		ends = append(ends, owned)
	}
	return ends, nil
}

// A loader returns, in s.bytes, one field of n entries from first on.
type loader func(s *scratch, first, n int64) ([]byte, error)

// global loads the local indices of part as global ones.
func (p *partition) global(part model.Part) loader {
	return func(s *scratch, first, n int64) ([]byte, error) {
		table, err := p.toGlobal()
		if err != nil {
			return nil, err
		}
		indices := s.cols[:n]
		if err := ReadIntegers(part, indices, first); err != nil {
			return nil, err
		}
		for i, local := range indices {
			if local < 0 || local >= int64(len(table)) {
				return nil, fmt.Errorf("the index %d lies outside tensor %q of %d elements; save the matrix again",
					local, p.prefix+"local_to_global", len(table))
			}
			indices[i] = table[local]
		}
		return s.encode(indices), nil
	}
}

// filtered returns one field, of width bytes, of the owned entries.
func (p *partition) filtered(ends []int64, width int64, load loader) mmapio.Source {
	total := Count(p.rows)
	return mmapio.Func(ends[len(ends)-1]*width, func(dst []byte, off int64) error {
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		for len(dst) > 0 {
			next, _ := slices.BinarySearch(ends, off/width+1)
			first := int64(next-1) * batch
			rows := s.rows[:min(batch, total-first)]
			field, err := load(s, first, int64(len(rows)))
			if err == nil && ends[next]-ends[next-1] < int64(len(rows)) {
				if err = ReadIntegers(p.rows, rows, first); err == nil {
					field = p.keepOwned(field, rows, int(width))
				}
			}
			if err != nil {
				return err
			}
			n := copy(dst, field[off-ends[next-1]*width:])
			dst, off = dst[n:], off+int64(n)
		}
		return nil
	})
}

func (p *partition) keepOwned(field []byte, rows []int64, width int) []byte {
	kept := field[:0]
	for i, row := range rows {
		if row < p.owned {
			kept = append(kept, field[i*width:][:width]...)
		}
	}
	return kept
}
