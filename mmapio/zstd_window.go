package mmapio

import (
	"errors"
	"time"
)

const (
	// minWindows is the room for the windows of open zstd streams, however small the cache. It is what one read may need.
	minWindows = 2 * maxZstdWindow
	// minIdleWindows is how much of that may be left to streams that nobody reads.
	minIdleWindows = 32 << 20
	// windowPatience ends a wait that could last for ever, were one zstd stream stored inside another.
	windowPatience = time.Minute
)

var errNoWindow = Mark(ErrTemporary, errors.New("other zstd streams hold all the memory for windows; read fewer tensors at once, or raise --cache-size"))

// takeWindow makes room for the window of a stream: it closes idle decoders, or waits for busy ones.
func (c *Cache) takeWindow(size int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var deadline time.Time
	for c.windows+size > max(c.size/2, minWindows) {
		switch {
		case c.closed:
			return errCacheClosed
		case c.parked.Len() > 0:
			c.closeOldestDecoder()
		case deadline.IsZero():
			deadline = time.Now().Add(windowPatience)
			defer time.AfterFunc(windowPatience, c.changed.Broadcast).Stop()
		case time.Now().Before(deadline):
			c.changed.Wait()
		default:
			return errNoWindow
		}
	}
	c.windows += size
	return nil
}

func (c *Cache) returnWindow(size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.windows -= size
	c.changed.Broadcast()
}
