package overlay

import (
	"errors"
	"os"

	"ztfs/mmapio"
)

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

// fill reads p, of which the staged parts are in the data file. It does not use
// c.written, so it needs no lock.
func (c *content) fill(p []byte, off int64, staged []span) error {
	if len(staged) == 0 {
		return c.fillUnwritten(p, off)
	}
	// A descriptor for each read costs far less than the FUSE request that asks
	// for it, and lets a model have more staged files than a process has descriptors.
	data, err := os.Open(c.dataPath)
	if err != nil {
		return err
	}
	return errors.Join(c.fillFrom(data, p, off, staged), data.Close())
}

// read is for a content that no longer changes.
func (c *content) read(p []byte, off int64) error {
	return c.fill(p, off, c.written.within(off, off+int64(len(p))))
}

func (c *content) fillFrom(data *os.File, p []byte, off int64, staged []span) error {
	at := off
	for _, s := range staged {
		if err := c.fillUnwritten(p[at-off:s.start-off], at); err != nil {
			return err
		}
		if err := mmapio.ReadFull(data, p[s.start-off:s.end-off], s.start); err != nil {
			return err
		}
		at = s.end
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
	if staged, ok := c.written.next(off); ok {
		end = min(end, staged.start)
	}
	if off >= end {
		return mmapio.Extent{}, false
	}
	extent, ok := mmapio.Locate(c.origin, off)
	extent.Length = min(extent.Length, end-off)
	return extent, ok
}

// inherits reports whether any byte still comes from the origin.
func (c *content) inherits() bool { return c.inherited > 0 && !c.written.covers(0, c.inherited) }

// add takes in bytes that have been written to the data file.
func (c *content) add(start, end int64) {
	c.written.add(start, end)
	c.size = max(c.size, end)
}

func (c *content) truncate(size int64) {
	c.size, c.inherited = size, min(c.inherited, size)
	c.written.clip(size)
}
