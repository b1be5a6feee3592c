// Package remote reads files over HTTP by range: in parallel, ahead of their readers, and
// through a cache on disk. Its subpackages find the files of a web server, the Hub and S3.
package remote

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"ztfs/mmapio/internal/diskcache"
)

// Config is what a [Client] may use.
type Config struct {
	// Memory bounds the bytes that are on their way or wait for their reader.
	Memory int64
	// Disk is nil if nothing is to be kept.
	Disk *diskcache.Cache
	// Patience is how long a request is tried again without progress.
	Patience time.Duration
	// Notify tells the user of what does not stop a read.
	Notify func(notice string)
}

// Client fetches for all the remote files of a volume, which share its memory and connections.
type Client struct {
	Config
	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup // started only under mu, and before ctx has ended
	fetched  atomic.Int64
	diskFull sync.Once

	mu      sync.Mutex // guards what follows, and the state of all files and chunks
	queue   []*chunk   // to be fetched ahead of their readers
	running int
	held    int64 // bytes of the chunks that are running or on a shelf
	// Complete chunks lie on one of these shelves, the least recently used first.
	unspent, spent list.List
	spentBytes     int64
	spares         spares
	readers        readers
}

// NewClient returns a client that works until it is closed.
func NewClient(config Config) *Client {
	c := &Client{Config: config, spares: spares{limit: config.Memory / 8}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Fetched returns how many bytes of files have come over the network.
func (c *Client) Fetched() int64 { return c.fetched.Load() }

// Close ends all requests, and waits until what has arrived is on disk.
func (c *Client) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.workers.Wait()
}

// keep writes to the disk cache. A failure costs only a later fetch, so it is told once and reading goes on.
func (c *Client) keep(entry *diskcache.Entry, p []byte, off int64) {
	err := entry.Write(p, off)
	if err == nil {
		return
	}
	remedy := "name another folder with --cache-dir, or keep none with --disk-cache-size 0"
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		remedy = "the cache's disk is full: run `ztfs cache clear`, lower --disk-cache-size, or name another disk with --cache-dir"
	}
	c.diskFull.Do(func() { c.Notify(fmt.Sprintf("fetched data is not being kept (%v); %s", err, remedy)) })
}
