package mmapio

import (
	"io"
	"sync"
	"sync/atomic"
)

const (
	// maxAhead bounds the reads that a check remembers for having come before their turn.
	maxAhead = 256
	// maxHeader is how much the first read may skip, and still have its bytes hashed as they pass.
	maxHeader = 4 << 10
	// hashStep is how much is read at once for a digest alone. It stays in the processor's cache.
	hashStep = 128 << 10
)

// Digest is given the bytes of a source in order, and then judges them.
type Digest interface {
	io.Writer
	// Check returns an error if the bytes were not the expected ones.
	Check() error
}

// Checked returns src with a guard: the read that completes it fails if its digest is wrong, and so
// does every later one. Bytes are hashed as they pass, so a reader that goes in order pays for no second read.
//
// It counts bytes rather than ranges, so reading one range over and over also sets off the check.
// [Locate] finds nothing in it until it has passed, since a copy by the kernel would go around the guard.
func Checked(src Source, start func() Digest) Source {
	if src.Size() == 0 || Err(src) != nil {
		return src
	}
	return checked{src, 0, &check{whole: src, start: start, due: src.Size()}}
}

// CheckAfter has a [Checked] source count as read once n more bytes are, since its other bytes are
// of no use to anyone, as a header or padding is. It does nothing to any other source.
func CheckAfter(src Source, n int64) {
	if c, ok := src.(checked); ok {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.due = c.seen + min(n, c.whole.Size())
	}
}

// CheckNow reads what a [Checked] source has not hashed yet, and returns its verdict. It is nil for any other source.
func CheckNow(src Source) error {
	c, ok := src.(checked)
	if !ok {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.finish()
}

// checkFirst is for a reader that will take size bytes of src in small scattered reads. If that is most
// of a local [Checked] source, one pass for the digest costs far less than the guard on each read.
func checkFirst(src Source, size int64) error {
	c, ok := src.(checked)
	if !ok || size <= c.whole.Size()/2 {
		return nil
	}
	if _, local := Locate(c.whole, 0); !local {
		return nil
	}
	return CheckNow(src)
}

// Unchecked returns src without the guard of [Checked].
func Unchecked(src Source) Source {
	if c, ok := src.(checked); ok {
		return c.Source
	}
	return src
}

// checked is the range of a guarded source that starts at offset.
type checked struct {
	Source
	offset int64
	*check
}

func (c checked) ReadAt(p []byte, off int64) (int, error) {
	p, end := Clip(p, off, c.Size())
	if err := ReadFull(c.Source, p, off); err != nil {
		return 0, err
	}
	if len(p) > 0 && !c.passed.Load() {
		if err := c.see(p, c.offset+off); err != nil {
			return 0, err
		}
	}
	return len(p), end
}

func (c checked) Locate(off int64) (Extent, bool) {
	if !c.passed.Load() {
		return Extent{}, false
	}
	return Locate(c.Source, off)
}

// check is the progress of one digest, which all ranges of its source share.
type check struct {
	whole  Source
	start  func() Digest
	passed atomic.Bool

	mu        sync.Mutex
	digest    Digest
	hashed    int64           // the digest has had the bytes before this offset
	ahead     map[int64]int64 // ends of reads beyond hashed, by their offsets
	seen, due int64           // bytes read so far, and how many set off the check
	damage    error
}

// see takes note of bytes that were read.
func (c *check) see(p []byte, off int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.passed.Load() || c.damage != nil {
		return c.damage
	}
	if c.hashed == 0 && off <= maxHeader && c.due < c.whole.Size() {
		if err := c.hashUpTo(off); err != nil {
			return err
		}
	}
	end := off + int64(len(p))
	inTurn := off <= c.hashed && c.hashed < end
	if inTurn {
		c.hash(p[c.hashed-off:])
	} else if off > c.hashed && len(c.ahead) < maxAhead {
		if c.ahead == nil {
			c.ahead = map[int64]int64{}
		}
		c.ahead[off] = max(c.ahead[off], end)
	}
	c.seen += int64(len(p))
	switch {
	case c.seen >= c.due:
		return c.finish()
	case inTurn:
		return c.catchUp()
	}
	return nil
}

func (c *check) hash(p []byte) {
	if c.digest == nil {
		c.digest = c.start()
	}
	_, _ = c.digest.Write(p) // A hash does not fail.
	c.hashed += int64(len(p))
}

// catchUp hashes what parallel readers took before its turn, while it is still in a cache.
func (c *check) catchUp() error {
	for again := true; again; {
		again = false
		for off, end := range c.ahead {
			if off > c.hashed {
				continue
			}
			if err := c.hashUpTo(end); err != nil {
				return err
			}
			delete(c.ahead, off)
			again = true
		}
	}
	return nil
}

var hashBuffers = sync.Pool{New: func() any { return new([hashStep]byte) }}

func (c *check) hashUpTo(end int64) error {
	for c.hashed < end {
		buffer := hashBuffers.Get().(*[hashStep]byte)
		p := buffer[:min(end-c.hashed, hashStep)]
		err := ReadFull(c.whole, p, c.hashed)
		if err == nil {
			c.hash(p)
		}
		hashBuffers.Put(buffer)
		if err != nil {
			return err
		}
	}
	return nil
}

// finish keeps a verdict, but not the failure of a read.
func (c *check) finish() error {
	if c.passed.Load() || c.damage != nil {
		return c.damage
	}
	if err := c.hashUpTo(c.whole.Size()); err != nil {
		return err
	}
	c.damage = Mark(ErrCorrupt, c.digest.Check())
	c.passed.Store(c.damage == nil)
	c.digest, c.ahead = nil, nil
	return c.damage
}
