package mtx

import (
	"errors"
	"slices"

	"ztfs/internal/inorder"
)

// repeat is a cell that is named more than once. Its first entry gets the sum.
type repeat struct {
	first int64
	sum   number
}

func (h *header) cell(e entry) int64 { return e.row*h.cols + e.col }

// order is what a scan has learned of the entries' order. If they rise strictly, by row or by column, they name no cell twice.
type order struct {
	row, col              int64 // of the last entry
	notByRow, notByColumn bool
	// risingThrough is how many blocks passed before both failed. The cells of later ones are noted.
	risingThrough int
	// cells has a number for each cell, and not for each entry: a small gzip file can name one cell without end.
	cells []int64
}

func (s *scan) checkOrder(entries []entry) {
	o := &s.order
	if o.cells == nil {
		for i := range entries {
			row, col := entries[i].row, entries[i].col
			o.notByRow = o.notByRow || row < o.row || row == o.row && col <= o.col
			o.notByColumn = o.notByColumn || col < o.col || col == o.col && row <= o.row
			o.row, o.col = row, col
		}
		if !o.notByRow || !o.notByColumn {
			return
		}
		o.risingThrough, o.cells = len(s.blocks), make([]int64, 0, min(s.entries, 1<<23))
		s.repeats = map[int64]repeat{}
	}
	for _, e := range entries {
		s.noteCell(e)
	}
}

func (s *scan) noteCell(e entry) {
	o := &s.order
	if len(o.cells) == cap(o.cells) {
		s.findRepeats()
		o.cells = slices.Grow(o.cells, min(3*len(o.cells), int(s.entries)-len(o.cells)))
	}
	o.cells = append(o.cells, s.cell(e))
}

func (s *scan) findRepeats() {
	cells := s.order.cells
	sortCells(cells)
	for i := 1; i < len(cells); i++ {
		if cells[i] == cells[i-1] {
			s.repeats[cells[i]] = repeat{first: -1}
		}
	}
	s.order.cells = slices.Compact(cells)
}

// addUpRepeats ends the scan.
func (s *scan) addUpRepeats() error {
	err := s.eachEntry(s.blocks[:s.order.risingThrough], func(_ *block, _ int64, e entry) error {
		s.noteCell(e)
		return nil
	})
	s.findRepeats()
	if s.order.cells = nil; err != nil || len(s.repeats) == 0 {
		return err
	}
	return s.eachEntry(s.blocks, s.addToRepeat)
}

// sortCells is a radix sort, which takes a fifth of the time of [slices.Sort] for millions of cells.
func sortCells(cells []int64) {
	const digitBits = 11
	var all int64
	for _, cell := range cells {
		all |= cell
	}
	from, to := cells, make([]int64, len(cells))
	for shift := 0; all>>shift != 0; shift += digitBits {
		var places [1 << digitBits]int
		digit := func(cell int64) int64 { return cell >> shift & (1<<digitBits - 1) }
		for _, cell := range from {
			places[digit(cell)]++
		}
		next := 0
		for i, count := range places {
			places[i], next = next, next+count
		}
		for _, cell := range from {
			to[places[digit(cell)]] = cell
			places[digit(cell)]++
		}
		from, to = to, from
	}
	copy(cells, from)
}

func (f *file) addToRepeat(b *block, index int64, e entry) error {
	r, repeated := f.repeats[f.cell(e)]
	switch {
	case !repeated:
		return nil
	case r.first < 0:
		r = repeat{index, e.value}
	case f.overflows(r.sum.whole, e.value.whole):
		return errors.New("the entries for this cell add up to more than 64 bits hold")
	default:
		r.sum = r.sum.plus(e.value)
		if b.dropped++; f.hasMirror(e) {
			b.dropped++
		}
	}
	f.repeats[f.cell(e)] = r
	return nil
}

func (h *header) overflows(a, b int64) bool {
	if h.field == unsignedField {
		return uint64(a+b) < uint64(a)
	}
	return (a+b < a) != (b < 0) || h.symmetry == skew && a+b != 0 && a+b == -(a+b)
}

// eachEntry visits the entries in order, and adds the line to an error.
func (f *file) eachEntry(blocks []block, visit func(b *block, index int64, e entry) error) error {
	var queue inorder.Queue
	for i := range blocks {
		b := &blocks[i]
		var p *parsed
		err := queue.Go(func() (err error) { p, err = f.load(*b); return err }, func() error {
			defer parsedPool.Put(p)
			for i, e := range p.entries {
				if err := visit(b, b.first+int64(i), e); err != nil {
					return &lineError{b.line + int64(p.lineOf[i]), err}
				}
			}
			return nil
		})
		if err != nil {
			break
		}
	}
	return queue.Wait()
}
