package step

import (
	"errors"
	"io"
	"slices"

	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	// sortedRun is how many unordered entries are sorted in memory at a time.
	sortedRun = 512 << 10
	// spareRuns is how many runs beyond what sorting would leave are searched rather than sorted.
	spareRuns = 16
	// A run has a fence every minPage entries, or further apart if that would make more than maxFences.
	minPage, maxFences = 256, 64 << 10
)

// entryIndex finds the entries of a range of cells. It sees them as a few runs,
// in each of which the cells never fall. Entries that come in order are read where
// they lie; others are sorted run by run into the cache, which spills to disk.
type entryIndex struct {
	// load fills in the cells and values of n entries, from the one numbered first on.
	load        func(batch *entries, first, n int64) error
	count, page int64
	runLength   int64 // of the runs that sorting makes
	runs        []run
}

type run struct {
	first, end int64   // entries
	fences     []int64 // the cell of the first entry of each page
	lastCell   int64
}

// around returns a range of entries that holds all of the run's with a cell from first to end.
func (r run) around(first, end, page int64) (from, to int64) {
	if first > r.lastCell {
		return 0, 0
	}
	low, _ := slices.BinarySearch(r.fences, first)
	high, _ := slices.BinarySearch(r.fences, end)
	return r.first + int64(max(low-1, 0))*page, min(r.first+int64(high)*page, r.end)
}

var errUnordered = errors.New("its entries are not in order")

func indexEntries(t *model.Tensor, cache *mmapio.Cache, runLength int64) (*entryIndex, error) {
	batch := entryBatches.Get().(*entries)
	defer entryBatches.Put(batch)
	count, width := countValues(t), blockOf(t.DType()).bytes
	locator, err := locate(t, count, batch)
	if err != nil {
		return nil, err
	}
	index := &entryIndex{count: count, page: max(minPage, count/maxFences), runLength: runLength}
	index.load = func(batch *entries, first, n int64) error {
		if err := locator(batch, first, n); err != nil {
			return err
		}
		return mmapio.ReadFull(t.Data(), batch.values[:n*width], first*width)
	}
	if err := index.survey(batch); !errors.Is(err, errUnordered) {
		return index, err
	}
	index = index.sorted(width, cache)
	return index, index.survey(batch)
}

// survey finds the runs, unless there are too many.
func (x *entryIndex) survey(batch *entries) error {
	var current *run
	nextFence := int64(0)
	for entry := int64(0); entry < x.count; {
		n := min(entryBatch, x.count-entry)
		if err := x.load(batch, entry, n); err != nil {
			return err
		}
		for _, cell := range batch.cells[:n] {
			if current == nil || cell < current.lastCell {
				if int64(len(x.runs)) > x.count/x.runLength+spareRuns {
					return errUnordered
				}
				x.runs = append(x.runs, run{first: entry})
				current, nextFence = &x.runs[len(x.runs)-1], entry
			}
			if entry == nextFence {
				current.fences, nextFence = append(current.fences, cell), entry+x.page
			}
			entry++
			current.end, current.lastCell = entry, cell
		}
	}
	return nil
}

// sorted returns an index, yet to be surveyed, over a table of records: a cell, then width bytes of value.
func (x *entryIndex) sorted(width int64, cache *mmapio.Cache) *entryIndex {
	record := 8 + width
	table := cache.Stream(x.count*record, func() (io.ReadCloser, error) {
		return io.NopCloser(&sorter{from: x, width: width}), nil
	})
	load := func(batch *entries, first, n int64) error {
		buffer := compute.Scratches.Get().(*compute.Scratch)
		defer compute.Scratches.Put(buffer)
		if err := mmapio.ReadFull(table, buffer[:n*record], first*record); err != nil {
			return err
		}
		for i := range n {
			batch.cells[i] = int64(le.Uint64(buffer[i*record:]))
			copy(batch.values[i*width:], buffer[i*record+8:][:width])
		}
		return nil
	}
	return &entryIndex{load: load, count: x.count, page: x.page, runLength: x.runLength}
}

// sorter streams the records of the entries, a sorted run at a time.
type sorter struct {
	from        *entryIndex
	width, next int64
	pending     []byte
}

func (s *sorter) Read(p []byte) (n int, err error) {
	if len(s.pending) == 0 {
		if s.next == s.from.count {
			return 0, io.EOF
		}
		count := min(s.from.runLength, s.from.count-s.next)
		if s.pending, err = s.sort(s.next, count); err != nil {
			return 0, err
		}
		s.next += count
	}
	n = copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

func (s *sorter) sort(first, count int64) ([]byte, error) {
	batch := entryBatches.Get().(*entries)
	defer entryBatches.Put(batch)
	keys, values := make([]key, 0, count), make([]byte, 0, count*s.width)
	for done := int64(0); done < count; done += entryBatch {
		n := min(entryBatch, count-done)
		if err := s.from.load(batch, first+done, n); err != nil {
			return nil, err
		}
		for i := range n {
			keys = append(keys, key{batch.cells[i], done + i})
		}
		values = append(values, batch.values[:n*s.width]...)
	}
	records := make([]byte, 0, count*(8+s.width))
	for _, k := range sortKeys(keys) {
		records = append(le.AppendUint64(records, uint64(k.cell)), values[k.entry*s.width:][:s.width]...)
	}
	return records, nil
}

type key struct{ cell, entry int64 }

// sortKeys is a radix sort by cell. Entries of one cell keep their order, on which a sum of floats depends.
func sortKeys(keys []key) []key {
	const digitBits, digitMask = 11, 1<<11 - 1
	var used int64
	for _, k := range keys {
		used |= k.cell
	}
	spare := make([]key, len(keys))
	for shift := uint(0); used>>shift != 0; shift += digitBits {
		var places [1 << digitBits]int
		for _, k := range keys {
			places[k.cell>>shift&digitMask]++
		}
		next := 0
		for digit, count := range places {
			places[digit], next = next, next+count
		}
		for _, k := range keys {
			place := &places[k.cell>>shift&digitMask]
			spare[*place] = k
			*place++
		}
		keys, spare = spare, keys
	}
	return keys
}
