package overlay

import (
	"errors"
	"os"
	"slices"
	"sort"

	"ztfs/mmapio"
)

// span is the range of bytes from start up to end.
type span struct{ start, end int64 }

// spans is sorted, and its spans neither overlap nor touch.
type spans []span

// within returns the indexes that bound the spans that overlap [start, end).
func (s spans) within(start, end int64) (first, last int) {
	first = sort.Search(len(s), func(i int) bool { return s[i].end > start })
	last = sort.Search(len(s), func(i int) bool { return s[i].start >= end })
	return first, max(first, last)
}

func (s spans) covers(start, end int64) bool {
	first, last := s.within(start, end)
	return last == first+1 && s[first].start <= start && end <= s[first].end
}

func (s spans) add(start, end int64) spans {
	first, last := s.within(start-1, end+1)
	if first < last {
		start, end = min(start, s[first].start), max(end, s[last-1].end)
	}
	return slices.Replace(s, first, last, span{start, end})
}

func (s spans) clip(size int64) spans {
	_, last := s.within(0, size)
	if s = s[:last]; last > 0 {
		s[last-1].end = min(s[last-1].end, size)
	}
	return s
}

// content is the bytes of a file: what was written, over what is left of its
// origin, over zeros. Only what was written takes up disk, so changing four bytes
// of a large tensor costs four bytes.
type content struct {
	size      int64
	origin    mmapio.Source
	inherited int64  // how much of origin has not been truncated away
	written   spans  // the ranges that the data file holds, at their own offsets
	dataPath  string // the data file, once there is one
}

func (c *content) Size() int64 { return c.size }

func (c *content) ReadAt(p []byte, off int64) (int, error) {
	p, end := mmapio.Clip(p, off, c.size)
	if err := c.fill(p, off); err != nil {
		return 0, err
	}
	return len(p), end
}

func (c *content) fill(p []byte, off int64) (err error) {
	first, last := c.written.within(off, off+int64(len(p)))
	if first == last {
		return c.fillUnwritten(p, off)
	}
	// A descriptor for each read costs far less than the FUSE request that asks
	// for it, and lets a model have more staged files than a process has descriptors.
	data, err := os.Open(c.dataPath)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, data.Close()) }()
	at := off
	for _, s := range c.written[first:last] {
		start, end := max(s.start, off), min(s.end, off+int64(len(p)))
		if err := c.fillUnwritten(p[at-off:start-off], at); err != nil {
			return err
		}
		if err := mmapio.ReadFull(data, p[start-off:end-off], start); err != nil {
			return err
		}
		at = end
	}
	return c.fillUnwritten(p[at-off:], at)
}

func (c *content) fillUnwritten(p []byte, off int64) error {
	n := max(min(int64(len(p)), c.inherited-off), 0)
	clear(p[n:])
	return mmapio.ReadFull(c.origin, p[:n], off)
}

// Locate finds the ranges that still come from the origin.
func (c *content) Locate(off int64) (mmapio.Extent, bool) {
	end := c.inherited
	if first, last := c.written.within(off, end); first < last {
		end = c.written[first].start
	}
	if off >= end {
		return mmapio.Extent{}, false
	}
	extent, ok := mmapio.Locate(c.origin, off)
	extent.Length = min(extent.Length, end-off)
	return extent, ok
}

// detach returns a copy that later changes leave alone, good for reads within [start, end).
func (c *content) detach(start, end int64) content {
	detached := *c
	first, last := c.written.within(start, end)
	detached.written = slices.Clone(c.written[first:last])
	return detached
}

// inherits reports whether any byte still comes from the origin.
func (c *content) inherits() bool { return c.inherited > 0 && !c.written.covers(0, c.inherited) }
