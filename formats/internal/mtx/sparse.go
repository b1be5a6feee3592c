package mtx

import (
	"encoding/binary"
	"errors"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/inorder"
	"ztfs/mmapio"
)

// repeat is a cell that is named more than once. Its first entry gets the sum.
type repeat struct {
	first int64
	sum   number
}

func (h *header) cell(e entry) int64 { return e.row*h.cols + e.col }

// addUpRepeats is for entries in no order. While it runs it holds a number for
// each cell, and not for each entry: a small gzip file can name one cell without end.
func (f *file) addUpRepeats() error {
	f.repeats = map[int64]repeat{}
	cells := make([]int64, 0, min(f.entries, 1<<23))
	noteRepeats := func() {
		sortCells(cells)
		for i := 1; i < len(cells); i++ {
			if cells[i] == cells[i-1] {
				f.repeats[cells[i]] = repeat{first: -1}
			}
		}
		cells = slices.Compact(cells)
	}
	err := f.eachEntry(placesOnly, func(_ *block, index int64, e entry) error {
		if len(cells) == cap(cells) {
			noteRepeats()
			cells = slices.Grow(cells, min(3*len(cells), int(f.entries-index)))
		}
		cells = append(cells, f.cell(e))
		return nil
	})
	noteRepeats()
	if err != nil || len(f.repeats) == 0 {
		return err
	}
	return f.eachEntry(withValues, f.addToRepeat)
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
func (f *file) eachEntry(detail detail, visit func(b *block, index int64, e entry) error) error {
	var queue inorder.Queue
	for i := range f.blocks {
		b := &f.blocks[i]
		var p *parsed
		err := queue.Go(func() (err error) { p, err = f.load(*b, detail); return err }, func() error {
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

// yield returns how many elements of the tensor come from b.
func (b block) yield() int64 { return b.count + b.mirrors - b.dropped }

// sparse returns the parts of the tensor. A block is one frame of rows, columns
// and values, so that it is parsed once for all three.
func (f *file) sparse(cache *mmapio.Cache) []model.Part {
	blocks := slices.DeleteFunc(slices.Clone(f.blocks), func(b block) bool { return b.yield() == 0 })
	width := f.field.width()
	ends, end := make([]int64, len(blocks)), int64(0)
	for i, b := range blocks {
		end += b.yield() * (16 + width)
		ends[i] = end
	}
	frames := cache.Frames(ends, func(i int, dst []byte) error { return f.decodeSparse(blocks[i], dst) })
	var rows, cols, values []mmapio.Source
	for i, b := range blocks {
		n := b.yield()
		start := ends[i] - n*(16+width)
		rows = append(rows, mmapio.Slice(frames, start, 8*n))
		cols = append(cols, mmapio.Slice(frames, start+8*n, 8*n))
		values = append(values, mmapio.Slice(frames, start+16*n, width*n))
	}
	return []model.Part{
		{Role: "values", DType: f.field.dtype(), Data: mmapio.Join(values...)},
		{Role: "coords", DType: convert.Int64, Data: mmapio.Join(append(rows, cols...)...)},
	}
}

func (f *file) decodeSparse(b block, dst []byte) error {
	p, err := f.load(b, withValues)
	if err != nil {
		return err
	}
	defer parsedPool.Put(p)
	n, width, filled := b.yield(), f.field.width(), int64(0)
	add := func(e entry) {
		if filled < n {
			binary.LittleEndian.PutUint64(dst[8*filled:], uint64(e.row))
			binary.LittleEndian.PutUint64(dst[8*(n+filled):], uint64(e.col))
			f.field.put(dst[16*n+width*filled:], e.value)
		}
		filled++
	}
	for i, e := range p.entries {
		if r, repeated := f.repeats[f.cell(e)]; repeated {
			if e.value = r.sum; r.first != b.first+int64(i) {
				continue
			}
		}
		if add(e); f.hasMirror(e) {
			add(f.mirrored(e))
		}
	}
	if filled != n {
		return mmapio.ErrChanged
	}
	return nil
}
