package mmapio

import (
	"container/list"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sort"
)

const (
	// reorderSlack is how far from the front of a run a read may land and still
	// belong to it. The kernel's read-ahead requests overtake one another.
	reorderSlack = 4 << 20
	// aheadPerByte is how fast read-ahead grows with the length of a run.
	aheadPerByte = 8
	// maxQueue bounds the frames that wait to be decoded ahead.
	maxQueue = 256
)

// cached is a source whose blocks are decoded on demand and held by a [Cache].
type cached struct {
	cache *Cache
	size  int64
	count int // of blocks

	// Frames have ends and decodeFrame; the others have a stream.
	ends        []int64
	decodeFrame func(i int, dst []byte) error
	stream      *stream

	revisited bool // some block was needed again after it was dropped
	decodes   int  // of frames

	front   int64 // where the current run of forward reads has got to
	run     int64 // bytes read in that run
	horizon int   // the first block that read-ahead has not been asked for

	slots      map[int]int64 // where each spilled block lies in the spill
	spillPlace *list.Element
	spillEpoch int // counts the times that the slots were taken away
}

// Frames returns a source of independently decodable pieces. ends[i] is the decoded
// offset at which frame i ends. decode fills dst, the whole frame, or fails. It is
// called concurrently, and must not keep dst.
func (c *Cache) Frames(ends []int64, decode func(i int, dst []byte) error) Source {
	if len(ends) == 0 {
		return Zeros(0)
	}
	return &cached{cache: c, size: ends[len(ends)-1], count: len(ends), ends: ends, decodeFrame: decode}
}

func (s *cached) Size() int64 { return s.size }

func (s *cached) blockAt(off int64) int {
	if s.stream != nil {
		return int(off / s.stream.blockSize)
	}
	return sort.Search(s.count, func(i int) bool { return s.ends[i] > off })
}

func (s *cached) bounds(i int) (start, length int64) {
	if s.stream != nil {
		start = int64(i) * s.stream.blockSize
		return start, min(s.stream.blockSize, s.size-start)
	}
	if i > 0 {
		start = s.ends[i-1]
	}
	return start, s.ends[i] - start
}

func (s *cached) ReadAt(p []byte, off int64) (int, error) {
	p, end := Clip(p, off, s.size)
	if len(p) == 0 {
		return 0, end
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	s.readAhead(off, int64(len(p)))
	for done := 0; done < len(p); {
		at := off + int64(done)
		i := s.blockAt(at)
		start, length := s.bounds(i)
		n := int(min(int64(len(p)-done), start+length-at))
		if err := s.readBlock(i, p[done:done+n], at-start); err != nil {
			return done, err
		}
		done += n
	}
	return len(p), end
}

// readBlock fills p from block i. Like all that follows, it is called with the
// cache's lock, and releases it while it copies, decodes or waits.
func (s *cached) readBlock(i int, p []byte, within int64) error {
	c, key := s.cache, blockKey{s, i}
	if c.readSpilled(key, p, within) {
		return nil
	}
	if c.closed {
		return errCacheClosed
	}
	b, present := c.blocks[key]
	if !present {
		b = c.expect(key)
	}
	b.users++
	defer b.release()
	switch {
	case present:
	case s.stream != nil:
		s.stream.want(b)
	default:
		c.queue = slices.DeleteFunc(c.queue, func(queued blockKey) bool { return queued == key })
		s.loadFrame(b)
	}
	for !b.ready {
		c.changed.Wait()
	}
	if b.err != nil {
		return b.err
	}
	c.mu.Unlock()
	copy(p, b.data.bytes[within:])
	c.mu.Lock()
	c.consume(b, len(p))
	return nil
}

func (s *cached) loadFrame(b *block) {
	s.decodes++
	s.revisited = s.decodes > 2*s.count // A second pass, as for a digest, is not worth a spill.
	if data, err := s.decodeBlock(b.index, s.decodeFrame); err != nil {
		s.cache.fail(b, err)
	} else {
		s.cache.publish(b, data)
	}
}

// decodeBlock runs decode on a buffer for block i.
func (s *cached) decodeBlock(i int, decode func(i int, dst []byte) error) (data *buffer, err error) {
	_, length := s.bounds(i)
	s.cache.mu.Unlock()
	defer s.cache.mu.Lock()
	err = guard(func() error {
		data = newBuffer(int(length))
		return decode(i, data.bytes[:length:length])
	})
	if err != nil && data != nil {
		data.free()
	}
	return data, err
}

// guard runs a decoder. It turns a panic into an error, and io.EOF, which a reader
// would take for the end of the source, into another.
func guard(decoder func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the decoder failed on damaged data: %v", cause)
		}
	}()
	if err = decoder(); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", err.Error(), io.ErrUnexpectedEOF)
	}
	return err
}

// readAhead starts on the later blocks of a read and, in a run of forward reads, on those after it.
func (s *cached) readAhead(off, length int64) {
	if s.count == 1 || s.cache.closed {
		return
	}
	if off < s.front-reorderSlack || off-reorderSlack > s.front {
		s.front, s.run, s.horizon = off, 0, 0
	}
	end, ahead := off+length, int64(0)
	if end > s.front {
		s.front, ahead = end, min(s.run, s.cache.size)*aheadPerByte
	}
	s.run += length
	first := s.blockAt(off)
	if start, size := s.bounds(first); ahead <= start+size-end {
		return
	}
	limit := min(s.cache.size/4, int64(2+2*runtime.GOMAXPROCS(0))<<20)
	last := s.blockAt(off + min(length+min(ahead, limit), s.cache.size/2, s.size-off) - 1)
	if s.stream != nil {
		if s.stream.decodeThrough(last); s.run > slotSize {
			s.stream.startSuccessors()
		}
		return
	}
	for s.horizon = max(s.horizon, first+1); s.horizon <= last && len(s.cache.queue) < maxQueue; s.horizon++ {
		if _, size := s.bounds(s.horizon); size > 0 && size <= limit {
			s.cache.prefetch(blockKey{s, s.horizon})
		}
	}
}

// prefetch queues a frame. A reader never waits for the queue: if its frame has
// not been started, it decodes the frame itself.
func (c *Cache) prefetch(key blockKey) {
	if c.holds(key) {
		return
	}
	c.queue = append(c.queue, key)
	if c.prefetchers >= runtime.GOMAXPROCS(0) {
		return
	}
	c.prefetchers++
	c.workers.Go(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for len(c.queue) > 0 && !c.closed {
			next := c.queue[0]
			if c.queue = c.queue[1:]; !c.holds(next) {
				next.source.loadFrame(c.expect(next))
			}
		}
		c.prefetchers--
	})
}
