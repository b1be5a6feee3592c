package overlay

import (
	"math"

	"github.com/tidwall/btree"
)

// span is the range of bytes from start up to end.
type span struct{ start, end int64 }

// spans is a set of bytes. Its spans neither overlap nor touch. The zero value is empty.
type spans struct {
	startByEnd *btree.Map[int64, int64]
}

// within returns the parts of the spans that lie in [start, end), in order.
func (s spans) within(start, end int64) (parts []span) {
	if s.startByEnd == nil || start >= end {
		return nil
	}
	s.startByEnd.Ascend(start+1, func(to, from int64) bool {
		if from < end {
			parts = append(parts, span{max(from, start), min(to, end)})
		}
		return to < end
	})
	return parts
}

// next returns the first span that ends after off.
func (s spans) next(off int64) (found span, ok bool) {
	if s.startByEnd != nil {
		s.startByEnd.Ascend(off+1, func(end, start int64) bool {
			found, ok = span{start, end}, true
			return false
		})
	}
	return found, ok
}

func (s spans) covers(start, end int64) bool {
	first, ok := s.next(start)
	return ok && first.start <= start && end <= first.end
}

func (s spans) overlaps(start, end int64) bool {
	first, ok := s.next(start)
	return ok && first.start < end
}

func (s *spans) add(start, end int64) {
	if s.startByEnd == nil {
		s.startByEnd = new(btree.Map[int64, int64])
	}
	for joined, ok := s.next(start - 1); ok && joined.start <= end; joined, ok = s.next(start - 1) {
		s.startByEnd.Delete(joined.end)
		start, end = min(start, joined.start), max(end, joined.end)
	}
	s.startByEnd.Set(end, start)
}

func (s spans) empty() bool { return s.startByEnd == nil || s.startByEnd.Len() == 0 }

func (s *spans) remove(start, end int64) {
	for cut, ok := s.next(start); ok && cut.start < end; cut, ok = s.next(start) {
		s.startByEnd.Delete(cut.end)
		if cut.start < start {
			s.startByEnd.Set(start, cut.start)
		}
		if cut.end > end {
			s.startByEnd.Set(cut.end, end)
		}
	}
}

// clip removes the bytes from size on.
func (s *spans) clip(size int64) { s.remove(size, math.MaxInt64) }

// clone takes constant time. It counts as a write to s.
func (s spans) clone() spans {
	if s.startByEnd == nil {
		return s
	}
	return spans{s.startByEnd.Copy()}
}
