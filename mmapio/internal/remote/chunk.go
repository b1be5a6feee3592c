package remote

import (
	"cmp"
	"container/list"
	"context"
	"slices"
)

const (
	// maxPrefetches leaves the other connections to ranges that a reader waits for.
	maxPrefetches  = 32
	maxConnections = 64
)

// chunk is a range of a file that one request fetches: queued, then running, then on a shelf.
// Its methods, and the client's in this file, are called with the client's lock unless they take it.
type chunk struct {
	file       *File
	start, end int64

	data    []byte // nil while queued; data[:filled] does not change
	filled  int
	err     error
	waiters []waiter
	// users counts its readers, and its file from its start until it is dropped. The last one returns data.
	users int

	served int64 // bytes read so far
	shelf  *list.List
	place  *list.Element
}

// waiter is a reader that needs the first bytes of a chunk.
type waiter struct {
	needs int
	ready chan struct{}
}

func (k *chunk) size() int64 { return k.end - k.start }

func (k *chunk) release() {
	if k.users--; k.users == 0 && k.data != nil {
		k.file.client.spares.put(k.data)
	}
}

// dispatch starts queued chunks while there are connections and memory for them.
func (c *Client) dispatch() {
	for len(c.queue) > 0 && c.running < maxPrefetches && c.ctx.Err() == nil && c.makeRoom(roomFor(c.queue[0].size())) {
		c.start(c.queue[0])
	}
}

// demand starts k at once, ahead of the queue.
func (c *Client) demand(k *chunk) {
	if k.data == nil && c.ctx.Err() == nil {
		c.makeRoom(roomFor(k.size()))
		c.start(k)
	}
}

func (c *Client) start(k *chunk) {
	i := slices.Index(c.queue, k)
	c.queue = slices.Delete(c.queue, i, i+1)
	k.data = c.spares.take(k.size())
	c.running, c.held, k.users = c.running+1, c.held+int64(cap(k.data)), k.users+1
	c.workers.Go(k.load)
}

// makeRoom drops complete chunks until size more bytes fit, and reports whether they do.
func (c *Client) makeRoom(size int64) bool {
	for c.held+size > c.Memory || c.spentBytes > c.Memory/4 {
		switch {
		case c.spent.Len() > 0:
			c.drop(c.spent.Front().Value.(*chunk))
		case c.unspent.Len() > 0:
			c.drop(c.unspent.Front().Value.(*chunk))
		default:
			return false
		}
	}
	return true
}

// drop takes k out of its file. Its readers can still finish.
func (c *Client) drop(k *chunk) {
	c.shelve(k, nil)
	if k.data != nil {
		c.held -= int64(cap(k.data))
		k.release()
	}
	i := k.file.search(k.start)
	k.file.chunks = slices.Delete(k.file.chunks, i, i+1)
}

// shelve puts k last on a shelf, or on none.
func (c *Client) shelve(k *chunk, shelf *list.List) {
	if k.shelf != nil {
		k.shelf.Remove(k.place)
	}
	if k.shelf == &c.spent {
		c.spentBytes -= k.size()
	}
	if k.shelf = shelf; shelf != nil {
		k.place = shelf.PushBack(k)
	}
	if k.shelf == &c.spent {
		c.spentBytes += k.size()
	}
}

// shelfFor tells apart the chunks that have been read in full, since most bytes are read once.
func (c *Client) shelfFor(k *chunk) *list.List {
	if k.served >= k.size() {
		return &c.spent
	}
	return &c.unspent
}

// load fills k from the disk cache and the network. Readers get each byte as it arrives.
func (k *chunk) load() {
	f, c := k.file, k.file.client
	from, to := 0, len(k.data)
	if f.disk != nil {
		from, to = f.disk.Read(k.data, k.start)
	}
	var err error
	if from < to {
		off, fetched := k.start+int64(from), 0
		k.advance(from)
		err = f.object.fetch(c.ctx, k.data[from:to], off, func(done int) {
			fetched = done
			k.advance(from + done)
		})
		if err != nil {
			fetched = int(pageStart(int64(fetched)))
		}
		if f.disk != nil && fetched > 0 {
			c.keep(f.disk, k.data[from:from+fetched], off)
			f.forget() // The damage may have been found meanwhile.
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.running--
	if k.err = err; err == nil {
		k.filled = len(k.data)
		c.shelve(k, c.shelfFor(k))
	} else {
		// No failure is remembered: the next read tries again. Until then, nothing is fetched on a guess.
		for _, failed := range append(c.queue, k) {
			c.drop(failed)
		}
		c.queue = nil
	}
	k.wake()
	c.dispatch()
}

func (k *chunk) advance(filled int) {
	k.file.client.mu.Lock()
	defer k.file.client.mu.Unlock()
	k.filled = filled
	k.wake()
}

func (k *chunk) wake() {
	k.waiters = slices.DeleteFunc(k.waiters, func(w waiter) bool {
		done := w.needs <= k.filled || k.err != nil
		if done {
			close(w.ready)
		}
		return done
	})
}

// read copies to p what k, which has been started, has of the bytes at off. It releases the lock while it waits and copies.
func (k *chunk) read(ctx context.Context, p []byte, off int64) (int, error) {
	c := k.file.client
	from, to := int(off-k.start), int(min(off+int64(len(p)), k.end)-k.start)
	if k.filled < to && k.err == nil {
		ready := make(chan struct{})
		k.waiters = append(k.waiters, waiter{to, ready})
		c.mu.Unlock()
		select {
		case <-ready:
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
		c.mu.Lock()
	}
	if k.filled < to {
		return 0, cmp.Or(k.err, ctx.Err(), c.ctx.Err())
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	return copy(p, k.data[from:to]), nil
}

// spend notes that n bytes of k were read.
func (k *chunk) spend(n int) {
	k.served += int64(n)
	if c := k.file.client; k.shelf != nil {
		c.shelve(k, c.shelfFor(k))
	}
}
