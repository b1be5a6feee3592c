package mmapio

import (
	"container/list"
	"errors"
	"sync"
)

const (
	// minCacheSize leaves room for a block in use and a few ahead of it.
	minCacheSize = 4 << 20
	// maxSpent bounds the blocks that are kept after all their bytes were read.
	maxSpent = 16 << 20
	// blockOverhead is about what a block costs besides its buffer.
	blockOverhead = 256
)

var errCacheClosed = errors.New("the container is closed")

// Cache holds decoded bytes for all compressed sources of one process.
//
// Most bytes are read once, since the kernel keeps what a mount has served. So a
// block that has been read in full is spent, and soon dropped: a plain forward
// read takes little memory and no disk. Other blocks stay until the cache is full,
// and then go to the spill if they are dear to decode. A source that turns out to
// be revisited has no spent blocks from then on.
//
// No decoder runs under the lock, and only a zstd stream waits for what another
// decoder holds: room for its window. That is why a decoder may read another source of the same cache.
type Cache struct {
	size    int64
	workers sync.WaitGroup // started only under mu, and before closed is set

	mu          sync.Mutex // guards what follows, and the state of all blocks and sources
	changed     sync.Cond  // a block is ready, a write to the spill has ended, or a window can be had
	closed      bool
	blocks      map[blockKey]*block
	kept, spent shelf
	queue       []blockKey // frames to decode ahead of their reader
	prefetchers int
	parked      list.List // of *stream with an idle decoder, the latest first
	windows     int64     // bytes, of the zstd streams that are open
	spill       spill
}

type blockKey struct {
	source *cached
	index  int
}

// block is one frame, or one piece of a stream. Its data does not change once it is ready.
type block struct {
	blockKey
	ready bool
	data  *buffer
	err   error

	users  int // readers, and the cache itself while the block is in its map
	served int // bytes read so far
	shelf  *shelf
	place  *list.Element
}

// shelf is a list of blocks, the most recently used first.
type shelf struct {
	blocks list.List
	bytes  int64
}

// NewCache returns a cache of size bytes of memory, or 4 MiB if that is more, that
// spills to an unlinked file in dir. The empty dir is $TMPDIR, or else /var/tmp.
func NewCache(size int64, dir string) *Cache {
	c := &Cache{size: max(size, minCacheSize), blocks: map[blockKey]*block{}, spill: spill{dir: dir, limit: maxSpill}}
	c.changed.L = &c.mu
	return c
}

// Close waits for read-ahead, and releases the cache's memory, decoders and file.
// Reads fail from then on. Close the cache before the files that it decodes.
func (c *Cache) Close() error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.workers.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	for c.parked.Len() > 0 {
		c.closeOldestDecoder()
	}
	for _, b := range c.blocks {
		if b.ready {
			c.forget(b)
		}
	}
	return c.spill.close()
}

// expect adds a block that is not ready, so that all its readers wait for one decode.
func (c *Cache) expect(key blockKey) *block {
	b := &block{blockKey: key, users: 1}
	c.blocks[key] = b
	return b
}

// holds reports whether the block is in memory, on its way there, or in the spill.
func (c *Cache) holds(key blockKey) bool {
	_, spilled := key.source.slots[key.index]
	return spilled || c.blocks[key] != nil
}

// fail ends the wait for b. The next read will try again.
func (c *Cache) fail(b *block, err error) {
	b.ready, b.err = true, err
	c.forget(b)
	c.changed.Broadcast()
}

// publish ends the wait for b, and makes room for it. It may release the lock for a while.
func (c *Cache) publish(b *block, data *buffer) {
	b.ready, b.data = true, data
	b.moveTo(&c.kept)
	c.changed.Broadcast()
	for !c.closed {
		var oldest *block
		switch {
		case c.spent.bytes > min(maxSpent, c.size/4):
			oldest = c.spent.blocks.Back().Value.(*block)
		case c.kept.bytes+c.spent.bytes > c.size && c.kept.blocks.Len() > 1:
			oldest = c.kept.blocks.Back().Value.(*block)
		default:
			return
		}
		switch {
		case !oldest.worthSpilling():
			c.forget(oldest)
		case c.spill.writing >= maxSpillWrites:
			c.changed.Wait()
		default:
			c.writeOut(oldest)
		}
	}
}

// consume notes that n bytes of b were read.
func (c *Cache) consume(b *block, n int) {
	b.served += n
	switch {
	case b.shelf == nil:
	case b.isSpent():
		b.moveTo(&c.spent)
	default:
		b.moveTo(&c.kept)
	}
}

// forget takes b out of the cache. Its readers can still finish.
func (c *Cache) forget(b *block) {
	b.moveTo(nil)
	delete(c.blocks, b.blockKey)
	b.release()
}

func (b *block) release() {
	if b.users--; b.users == 0 && b.data != nil {
		b.data.free()
	}
}

func (b *block) isSpent() bool { return b.served >= len(b.data.bytes) && !b.source.revisited }

// worthSpilling reports whether b may be wanted again, at a higher price than a write.
func (b *block) worthSpilling() bool {
	s := b.source
	return s.count > 1 && len(b.data.bytes) <= slotSize && (s.revisited || s.stream != nil && !b.isSpent())
}

// moveTo puts b first on a shelf, or on none.
func (b *block) moveTo(to *shelf) {
	if b.shelf == to {
		if to != nil {
			to.blocks.MoveToFront(b.place)
		}
		return
	}
	cost := int64(cap(b.data.bytes)) + blockOverhead
	if b.shelf != nil {
		b.shelf.blocks.Remove(b.place)
		b.shelf.bytes -= cost
	}
	if b.shelf = to; to != nil {
		b.place = to.blocks.PushFront(b)
		to.bytes += cost
	}
}
