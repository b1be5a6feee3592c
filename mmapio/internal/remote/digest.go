package remote

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"sync"
	"sync/atomic"

	"ztfs/mmapio/internal/errkind"
)

const (
	// granule is the unit in which reads are counted. It is wider than the padding
	// between tensors, so a reader of all tensors has read the whole file.
	granule = 64 << 10
	// catchUp bounds what one read hashes of the bytes that were read out of order, as a multiple of its length.
	catchUp = 8
)

// Digest is the hash that a server gives for a file. The zero value is none.
type Digest struct {
	// Hex is a SHA-1 or a SHA-256.
	Hex string
	// MayBeGit says that it may be the name of a Git blob, which hashes a header first.
	MayBeGit bool
}

// Reread fills p with the bytes at off, and is told how many more will follow.
type Reread func(p []byte, off, rest int64) error

// Checker hashes a file as it is read. If the digest differs, it fails
// the read that completes the file, and all later ones.
type Checker struct {
	digest Digest
	size   int64
	// remedy is called once, for a file that differs.
	remedy func() string
	damage atomic.Pointer[error]

	mu      sync.Mutex
	touched []bool // by granule
	leading int    // how many granules from the start are touched

	hashing sync.Mutex // guards what follows
	hashes  []hash.Hash
	hashed  int64
	buffer  []byte
}

// NewChecker returns nil if there is no digest. A nil checker accepts everything.
func NewChecker(digest Digest, size int64, remedy func() string) *Checker {
	if digest.Hex == "" {
		return nil
	}
	newHash := sha256.New
	if len(digest.Hex) == 2*sha1.Size {
		newHash = sha1.New
	}
	c := &Checker{digest: digest, size: size, remedy: remedy, hashes: []hash.Hash{newHash()}}
	if digest.MayBeGit {
		c.hashes = append(c.hashes, newHash())
		fmt.Fprintf(c.hashes[1], "blob %d\x00", size)
	}
	return c
}

// Err returns the damage that has been found, if any.
func (c *Checker) Err() error {
	if c == nil || c.damage.Load() == nil {
		return nil
	}
	return *c.damage.Load()
}

// Saw is told that p has been read at off. What was read out of order is hashed later, with reread.
func (c *Checker) Saw(p []byte, off int64, reread Reread) error {
	if c == nil || len(p) == 0 {
		return nil
	}
	end := off + int64(len(p))
	seen := c.touch(off, end)
	if seen == c.size {
		c.hashing.Lock()
	} else if !c.hashing.TryLock() {
		return c.Err() // Only the last read has to wait for another.
	}
	defer c.hashing.Unlock()

	// A granule that was touched may not have been fetched to its end.
	limit := min(max(seen-granule, min(off, seen)), c.hashed+catchUp*int64(len(p))+granule)
	if seen == c.size {
		limit = c.size
	}
	if err := c.hashUpTo(min(off, limit), reread); err != nil {
		return err
	}
	if off <= c.hashed && c.hashed < end {
		c.write(p[c.hashed-off:])
	}
	if err := c.hashUpTo(limit, reread); err != nil {
		return err
	}
	return c.Err()
}

// touch returns how much of the file, from its start, has been read.
func (c *Checker) touch(off, end int64) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := int((end - 1) / granule)
	if last >= len(c.touched) {
		c.touched = append(c.touched, make([]bool, last+1-len(c.touched))...)
	}
	for i := int(off / granule); i <= last; i++ {
		c.touched[i] = true
	}
	for c.leading < len(c.touched) && c.touched[c.leading] {
		c.leading++
	}
	return min(int64(c.leading)*granule, c.size)
}

func (c *Checker) hashUpTo(end int64, reread Reread) error {
	for c.hashed < end {
		n := min(end-c.hashed, minChunk)
		c.buffer = slices.Grow(c.buffer[:0], int(n))[:n]
		if err := reread(c.buffer, c.hashed, end-c.hashed-n); err != nil {
			return err
		}
		c.write(c.buffer)
	}
	return nil
}

// write hashes the next bytes, and after the last it compares.
func (c *Checker) write(p []byte) {
	for _, h := range c.hashes {
		h.Write(p)
	}
	c.hashed += int64(len(p))
	if c.hashed < c.size {
		return
	}
	c.buffer = nil
	matches := func(h hash.Hash) bool { return hex.EncodeToString(h.Sum(nil)) == c.digest.Hex }
	if !slices.ContainsFunc(c.hashes, matches) {
		err := fmt.Errorf("its bytes do not match the Hub's digest %.12s, so some are damaged; %s", c.digest.Hex,
			c.remedy())
		c.damage.Store(new(errkind.Mark(errkind.ErrCorrupt, err)))
	}
}
