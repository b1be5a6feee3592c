package remote

import (
	"slices"
	"sort"
	"time"
)

const (
	maxReaders = 64
	// slack is how far from a reader's front a read may land and still be that reader's. The
	// kernel reads this far ahead of a program, with requests that overtake one another.
	slack = 2 << 20
	// idleAfter is when a reader gives up its share of the memory.
	idleAfter = 2 * time.Second
	// Within its range, a reader is fetched for eight times as far as it has come.
	growth = 8
	// Beyond its range, it is fetched for an eighth of its run, which is then the most that is wasted.
	caution = 8
	// Earlier ranges of more than a usual layer show that it wants the whole model. It is then fetched
	// for far enough to hide the latency at each new range.
	usualLayer, maxLead = 32 << 20, 64 << 20
	// maxIndex is more than the index at the start of any usual file.
	maxIndex = 16 << 20
	// maxHop is the largest tensor that a parser's skip is fetched through: it takes less time than a request.
	maxHop = 256 << 10
	// maxRangesAhead bounds the work of one read.
	maxRangesAhead = 256
)

// readers tells apart the runs of forward reads in a client's files. A mapped
// file has one handle for all its threads, so only the offsets can do that.
type readers struct {
	all []*reader // the least recently used first
	// credit grows as ranges are read to their end, and lets the next start at full speed.
	credit int64
}

// reader is a run of forward reads within one range.
type reader struct {
	Range
	front  int64 // the offset in the file that it has come to
	read   int64 // bytes of this range
	run    int64 // bytes of this range and of those that led to it
	hopped int64 // bytes of read that were skipped
	credit int64
	used   time.Time
}

// note records a read of r from off to end, and returns its reader.
func (rs *readers) note(r Range, off, end int64) *reader {
	i := slices.IndexFunc(rs.all, func(old *reader) bool { return old.Range == r && near(off, old.front) })
	var current *reader
	if i >= 0 {
		current = rs.all[i]
		rs.all = slices.Delete(rs.all, i, i+1)
	} else {
		current = rs.newReader(r, off)
		rs.all = slices.Delete(rs.all, 0, len(rs.all)/maxReaders)
	}
	rs.all = append(rs.all, current)
	gained := end - off
	if off < current.front && end <= current.front && gained < nearGap {
		gained = 0 // A parser goes over the same bytes many times.
	} else if gap := off - current.front; gap > 0 && gap <= nearGap {
		gained += gap
	} else if gap > 0 && gap <= maxHop && r.isWhole() {
		gained, current.hopped = gained+gap, current.hopped+gap
	}
	if end == r.end && current.front < end {
		rs.credit += current.read + gained
	}
	current.front, current.used = max(current.front, end), time.Now()
	current.read, current.run = current.read+gained, current.run+gained
	if s := r.file.sweeps.note(off, end); s.isDense() && s.start < r.start && r.sequence == nil {
		current.run = max(current.run, s.read)
	}
	return current
}

func near(a, b int64) bool { return max(a-b, b-a) <= slack }

// newReader inherits the run of any reader that has led to r.
func (rs *readers) newReader(r Range, off int64) *reader {
	fresh := &reader{Range: r, front: off}
	atStart := near(off, r.start)
	for _, old := range rs.all {
		leads := atStart && r.follows(old.Range) && r.start >= old.end
		if r.sequence != nil {
			leads = r.sequence == old.sequence && near(r.positionOf(off), old.positionOf(old.front))
		}
		if leads {
			fresh.run = max(fresh.run, old.run)
		}
	}
	switch {
	case r.sequence != nil && fresh.run > 0:
		fresh.read = -slack // It may be only the kernel that has come this far.
	case r.sequence == nil && atStart && !r.isWhole():
		fresh.credit = rs.credit
		rs.credit /= 2
	}
	return fresh
}

// active counts the readers that share the memory. It is at least 1.
func (rs *readers) active() (count int64) {
	now := time.Now()
	for _, r := range rs.all {
		if r.front < r.end && r.run >= minChunk && now.Sub(r.used) < idleAfter {
			count++
		}
	}
	return max(count, 1)
}

func (r Range) isWhole() bool { return r.Size() == r.file.object.Size }

// fetchAhead queues what the reader is likely to want after off: at least rest bytes, and at most window.
func (r *reader) fetchAhead(off, rest, window int64) {
	within, requests := growth*max(r.read, 0)+r.credit, int64(maxPrefetches)
	if r.isWhole() && r.read-r.hopped < maxIndex {
		within, requests = r.read/2, 2 // This may be an index, whose end only its parser knows.
	} else if r.read < nearGap {
		within = r.credit
	}
	ahead := min(max(within, rest), r.end-off)
	if r.run > r.read { // The reader has come from another range, so it may go on to the next.
		ahead += max(r.run/caution, min((r.run-r.read-usualLayer)/2, maxLead))
	}
	if r.sequence != nil && r.sequence.certain {
		ahead = window
	}
	ahead = min(ahead, window)
	if ahead <= 0 {
		return
	}
	size := min(max(roomFor(max(ahead/requests, 1)), minChunk), maxChunk)
	for _, next := range r.onward(off) {
		// A request is not cut short by the window, which would leave a sliver for each later read to fetch.
		end := min(next.start+ahead, next.end)
		reach := min(end+min(size, ahead/2), next.end)
		if next.start < r.end && end <= r.end && next.file == r.file && r.run == r.read {
			reach = min(reach, r.end)
		}
		next.file.enqueue(next.start, end, reach, size)
		if ahead -= end - next.start; ahead <= 0 {
			return
		}
	}
}

// onward returns what lies ahead of off: the rest of the sequence, or else of the file.
func (r Range) onward(off int64) []Range {
	if r.sequence == nil {
		return []Range{{file: r.file, start: off, end: r.file.object.Size}}
	}
	runs := r.sequence.runs
	i := sort.Search(len(runs), func(i int) bool { return runs[i].position > r.position }) - 1
	onward := slices.Clone(runs[i:min(i+maxRangesAhead, len(runs))])
	onward[0].start = off
	return onward
}

// sequence is the order in which ranges appear in some other file, such as an export.
type sequence struct {
	runs []Range
	// certain says that all of it will be read, so fetching ahead wastes nothing.
	certain bool
}

// Link records that the ranges are read in their order, so that fetching runs ahead from each into the next.
func Link(ranges []Range, certain bool) {
	s, position := &sequence{certain: certain}, int64(0)
	for i := range ranges {
		ranges[i].sequence, ranges[i].position = s, position
		position += ranges[i].Size()
	}
	s.runs = joinNear(ranges)
}

func (r Range) positionOf(off int64) int64 { return r.position + off - r.start }
