package mmapio

import (
	"cmp"
	"container/list"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// slotSize is the room that a block gets in the spill, and the block size of streams.
	slotSize = 1 << 20
	// maxSpill bounds the spill, as does half of the space that was free when it began.
	maxSpill = 64 << 30
	// maxSpillWrites bounds the blocks on their way to disk while decoding goes on.
	maxSpillWrites = 3
	// spillPause is how long the spill stops growing after its disk has failed.
	spillPause = 10 * time.Second
)

// spill is an unlinked file for the blocks that memory has no room for. It only
// saves time: whatever goes wrong with it, the block is decoded again.
type spill struct {
	dir      string
	file     *os.File // nil until the first write
	size     int64
	limit    int64
	free     []int64   // offsets of slots
	owners   list.List // of *cached, the most recently used first
	writing  int
	failedAt time.Time
}

// writeOut moves b to the spill in the background. It can be read in the meantime.
func (c *Cache) writeOut(b *block) {
	slot, ok := c.spill.takeSlot(b.source)
	if !ok {
		c.lose(b)
		return
	}
	b.moveTo(nil)
	c.spill.writing++
	file := c.spill.file
	c.workers.Go(func() {
		_, err := file.WriteAt(b.data.bytes, slot)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.spill.writing--
		c.changed.Broadcast()
		if err != nil {
			c.spill.failedAt = time.Now()
			c.lose(b)
			return
		}
		c.spill.record(b.blockKey, slot)
		c.forget(b)
	})
}

// lose drops a block that the spill has no room for. Decoding far ahead is then of no use.
func (c *Cache) lose(b *block) {
	if b.source.stream != nil {
		b.source.stream.draining = false
	}
	c.forget(b)
}

// readSpilled fills p from a block in the spill, and reports whether it could.
func (c *Cache) readSpilled(key blockKey, p []byte, within int64) bool {
	s := key.source
	for {
		slot, ok := s.slots[key.index]
		if !ok {
			return false
		}
		c.spill.owners.MoveToFront(s.spillPlace)
		file, epoch := c.spill.file, s.spillEpoch
		c.mu.Unlock()
		err := ReadFull(file, p, slot+within)
		c.mu.Lock()
		switch {
		case epoch != s.spillEpoch: // The slot may have gone to another block during the read.
		case err != nil:
			c.spill.reclaim(s)
		default:
			return true
		}
	}
}

// takeSlot finds room for a block of s, at the cost of another source if need be.
func (sp *spill) takeSlot(s *cached) (slot int64, ok bool) {
	if len(sp.free) == 0 && sp.canGrow() {
		sp.size += slotSize
		return sp.size - slotSize, true
	}
	if oldest := sp.owners.Back(); len(sp.free) == 0 && oldest != nil {
		if oldest.Value == s {
			oldest = oldest.Prev()
		}
		if oldest != nil {
			sp.reclaim(oldest.Value.(*cached))
		}
	}
	if len(sp.free) == 0 {
		return 0, false
	}
	slot, sp.free = sp.free[len(sp.free)-1], sp.free[:len(sp.free)-1]
	return slot, true
}

func (sp *spill) canGrow() bool {
	if !sp.failedAt.IsZero() && time.Since(sp.failedAt) < spillPause {
		return false
	}
	if sp.file == nil && sp.create() != nil {
		sp.failedAt = time.Now()
		return false
	}
	return sp.size+slotSize <= sp.limit
}

// CreateSpill makes an unlinked file in dir. The empty dir is $TMPDIR, or else /var/tmp: /tmp is often held in memory.
func CreateSpill(dir string) (*os.File, error) {
	file, err := os.CreateTemp(cmp.Or(dir, os.Getenv("TMPDIR"), "/var/tmp"), "ztfs-spill-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (sp *spill) create() error {
	file, err := CreateSpill(sp.dir)
	if err != nil {
		return err
	}
	var disk unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &disk) == nil && disk.Blocks > 0 {
		sp.limit = int64(min(uint64(sp.limit), disk.Bavail*uint64(disk.Bsize)/2))
	}
	sp.file = file
	return nil
}

func (sp *spill) record(key blockKey, slot int64) {
	s := key.source
	if s.slots == nil {
		s.slots, s.spillPlace = map[int]int64{}, sp.owners.PushFront(s)
	}
	s.slots[key.index] = slot
	sp.owners.MoveToFront(s.spillPlace)
}

// reclaim takes all of a source's slots.
func (sp *spill) reclaim(s *cached) {
	for _, slot := range s.slots {
		sp.free = append(sp.free, slot)
	}
	sp.owners.Remove(s.spillPlace)
	s.slots, s.spillPlace = nil, nil
	s.spillEpoch++
}

func (sp *spill) close() error {
	for sp.owners.Len() > 0 {
		sp.reclaim(sp.owners.Back().Value.(*cached))
	}
	file := sp.file
	if sp.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
