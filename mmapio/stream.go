package mmapio

import (
	"container/list"
	"slices"
)

// maxParked bounds the decoders that wait for their reader to go on.
const maxParked = 64

// decoder makes the blocks of a stream in order. One goroutine at a time uses it.
type decoder interface {
	// entry returns the last block, no later than i, at which decoding can begin.
	entry(i int) int
	// decode fills dst with block i, which is an entry or follows the last one decoded.
	decode(i int, dst []byte) error
	// close releases what the decoder holds. It can begin again afterwards.
	close()
}

// stream drives the decoder of a source that decodes only forwards. Its goroutine
// runs while there are blocks to decode; in between, the decoder is parked.
type stream struct {
	source    *cached
	decoder   decoder
	blockSize int64
	successor *stream // see [InSeries]

	busy    bool          // a goroutine is using the decoder
	parking *list.Element // in the cache's list, while the decoder is idle and open
	open    bool          // the decoder can go on at next
	next    int
	passed  int      // the first block never decoded
	goal    int      // the last block to decode ahead
	wanted  []*block // those that readers wait for

	// A stream whose decoder was closed to make room, and is needed after all, runs
	// to its end. Otherwise streams that are read in turn would restart for ever.
	displaced, draining bool

	damage   error // why the blocks from damageAt on cannot be decoded
	damageAt int
}

func (c *Cache) newStream(size, blockSize int64, d decoder) Source {
	switch {
	case size <= 0:
		return Zeros(0)
	case size <= blockSize:
		return c.Frames([]int64{size}, func(_ int, dst []byte) error {
			defer d.close()
			return d.decode(0, dst)
		})
	}
	s := &cached{cache: c, size: size, count: int((size-1)/blockSize + 1)}
	s.stream = &stream{source: s, decoder: d, blockSize: blockSize}
	return s
}

// want has b decoded, or fails it.
func (s *stream) want(b *block) {
	if s.damage != nil && b.index >= s.damageAt {
		s.source.cache.fail(b, s.damage)
		return
	}
	s.wanted = append(s.wanted, b)
	s.wake()
}

// decodeThrough has an open decoder go on as far as block last.
func (s *stream) decodeThrough(last int) {
	if s.goal = last; s.open && s.next <= last {
		s.wake()
	}
}

func (s *stream) wake() {
	c := s.source.cache
	if s.busy {
		return
	}
	s.busy = true
	if s.parking != nil {
		c.parked.Remove(s.parking)
		s.parking = nil
	}
	c.workers.Go(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for !c.closed && s.position() {
			s.step()
		}
		s.park()
	})
}

// position chooses the next block to decode, and reports whether there is one. Readers
// ahead of the decoder are served before it goes back for those behind.
func (s *stream) position() bool {
	if len(s.wanted) == 0 {
		for s.next <= s.goal && s.decoder.entry(s.next+1) > s.next && s.source.cache.holds(blockKey{s.source, s.next}) {
			s.next++
		}
		return s.open && s.next < s.source.count && (s.draining || s.next <= s.goal)
	}
	if ahead, ok := s.firstWanted(s.next); ok && s.open {
		s.next = max(s.next, s.decoder.entry(ahead))
		return true
	}
	earliest, _ := s.firstWanted(0)
	s.next, s.open = s.decoder.entry(earliest), true
	s.source.revisited = s.source.revisited || earliest < s.passed
	s.draining, s.displaced = s.displaced && s.next < earliest, false
	return true
}

// firstWanted returns the first block from the given one on that a reader waits for.
func (s *stream) firstWanted(from int) (first int, ok bool) {
	for _, b := range s.wanted {
		if b.index >= from && (!ok || b.index < first) {
			first, ok = b.index, true
		}
	}
	return first, ok
}

// step decodes one block.
func (s *stream) step() {
	c, key := s.source.cache, blockKey{s.source, s.next}
	data, err := s.source.decodeBlock(key.index, s.decoder.decode)
	s.next++
	if err != nil || s.next == s.source.count {
		s.closeDecoder()
	}
	if err != nil {
		s.failFrom(key.index, err)
		// The system may do better next time. Damaged data will not, and reaching it is dear.
		if Lasting(err) {
			s.damage, s.damageAt = err, key.index
		}
		return
	}
	s.passed = max(s.passed, s.next)
	switch i := slices.Index(s.wanted, c.blocks[key]); {
	case i >= 0:
		s.wanted = slices.Delete(s.wanted, i, i+1)
		c.publish(c.blocks[key], data)
	case c.holds(key):
		data.free()
	default:
		c.publish(c.expect(key), data)
	}
}

func (s *stream) failFrom(first int, err error) {
	s.wanted = slices.DeleteFunc(s.wanted, func(b *block) bool {
		if b.index >= first {
			s.source.cache.fail(b, err)
		}
		return b.ready
	})
}

func (s *stream) closeDecoder() {
	s.open = false
	s.source.cache.mu.Unlock()
	defer s.source.cache.mu.Lock()
	_ = guard(func() error { s.decoder.close(); return nil }) // Nothing that was read depends on it.
}

// park leaves the decoder where it is, and closes the oldest others if there are too many.
func (s *stream) park() {
	c := s.source.cache
	s.busy = false
	s.failFrom(0, errCacheClosed) // Only closing the cache leaves readers waiting.
	if s.open {
		s.parking = c.parked.PushFront(s)
		c.changed.Broadcast() // Another stream may be waiting for its window.
	}
	for c.parked.Len() > maxParked || c.parked.Len() > 1 && c.windows > max(c.size/2, minIdleWindows) {
		c.closeOldestDecoder()
	}
}

func (c *Cache) closeOldestDecoder() {
	s := c.parked.Remove(c.parked.Back()).(*stream)
	s.parking, s.busy, s.displaced = nil, true, true
	s.closeDecoder()
	s.busy = false
	if c.closed {
		s.failFrom(0, errCacheClosed)
	} else if len(s.wanted) > 0 {
		s.wake()
	}
}
