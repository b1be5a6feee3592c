package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"ztfs/mmapio/internal/diskcache"
)

const (
	pageSize = diskcache.PageSize
	// maxStep is how much of a long read is asked for at a time. The rest of it is fetched ahead.
	maxStep = 1 << 20
	// nearGap is the widest gap that costs less to fetch than another request.
	nearGap = 32 << 10
	// The sizes of a request, where there is as much to fetch.
	minChunk, maxChunk = 256 << 10, 8 << 20
)

// File reads an object by range.
type File struct {
	client  *Client
	object  *Object
	address string
	disk    *diskcache.Entry // nil without a disk cache
	chunks  []*chunk         // in order, and apart
	sweeps  sweeps
	shares  []Range // see [Range.Expect]; the latest first
	checker *Checker
	damaged atomic.Bool
}

func newFile(o *Object, address string) *File {
	f := &File{client: o.Site.Client, object: o, address: address}
	if disk := f.client.Disk; disk != nil {
		f.disk = disk.Entry(cmp.Or(o.Key, rand.Text()), address, o.Size)
	}
	f.checker = NewChecker(o.Digest, o.Size, func() string {
		f.damaged.Store(true)
		f.forget()
		return "ztfs keeps none of them, so run the command or mount it again"
	})
	return f
}

// forget takes a damaged file out of the disk cache.
func (f *File) forget() {
	if f.disk != nil && f.damaged.Load() {
		f.disk.Remove()
	}
}

// Range is a part of a file that means something to its reader, such as a tensor or a rank's share
// of one. A reader of its start will probably want its rest, and perhaps nothing after that.
type Range struct {
	file       *File
	start, end int64
	// A range of a sequence lies at this position in it.
	sequence *sequence
	position int64
}

// Whole returns the range of all the file.
func (f *File) Whole() Range { return Range{file: f, end: f.object.Size} }

// Size returns the length of r.
func (r Range) Size() int64 { return r.end - r.start }

// Slice returns a part of r. The caller has checked its bounds.
func (r Range) Slice(off, length int64) Range {
	return Range{file: r.file, start: r.start + off, end: r.start + off + length}
}

// Expect says that r is about to be read through a wider range, as a rank's share of a converted tensor is.
func (r Range) Expect() {
	f := r.file
	f.client.mu.Lock()
	defer f.client.mu.Unlock()
	if !slices.Contains(f.shares, r) {
		f.shares = slices.Insert(f.shares[:min(len(f.shares), maxReaders)], 0, r)
	}
}

// narrowed returns the expected part of r that a read lies in, or else r.
func (r Range) narrowed(off, end int64) Range {
	for _, share := range r.file.shares {
		if r.sequence == nil && r.start <= share.start && share.start <= off && end <= share.end && share.end <= r.end {
			return share
		}
	}
	return r
}

// Fill fills p with the bytes at off, which lie within r.
func (r Range) Fill(ctx context.Context, p []byte, off int64) error {
	f := r.file
	reread := func(p []byte, off, rest int64) error { return f.reread(ctx, p, off, rest) }
	for off += r.start; len(p) > 0; {
		n := min(len(p), maxStep)
		if err := cmp.Or(ctx.Err(), f.client.ctx.Err()); err != nil {
			return err
		}
		began := time.Now()
		err := r.step(ctx, p[:n], off, int64(len(p)-n))
		if errors.Is(err, errOutOfPatience) && time.Since(began) < f.client.Patience*3/4 {
			// The read joined an older request, but is owed a wait of its own.
			err = r.step(ctx, p[:n], off, int64(len(p)-n))
		}
		if err == nil {
			err = f.checker.Saw(p[:n], off, reread)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", f.address, err)
		}
		p, off = p[n:], off+int64(n)
	}
	return nil
}

// step fills p from the file's offset off. Its caller will go on to read rest more bytes.
func (r Range) step(ctx context.Context, p []byte, off, rest int64) error {
	f, c, end := r.file, r.file.client, off+int64(len(p))
	c.mu.Lock()
	defer c.mu.Unlock()
	r = r.narrowed(off, end)
	reader := c.readers.note(r, off, end)
	// A reader whom the disk serves starts no request, so reading the same again fetches nothing.
	if f.readDisk(p, off) {
		return nil
	}
	// Whoever reads a few bytes, of an index or of a small tensor, is likely to want their neighbours.
	f.enqueue(off, end, min(off+nearGap, max(r.end, r.start+nearGap)), minChunk)
	chunks := f.demand(off, end)
	if slices.ContainsFunc(chunks, func(k *chunk) bool { return k.served == 0 }) || rest > 0 {
		reader.fetchAhead(end, rest, c.Memory*3/4/c.readers.active())
	}
	return f.readChunks(ctx, chunks, p, off, (*chunk).spend)
}

// reread is a [Reread]. It says nothing of what readers want, and so leaves their record alone.
func (f *File) reread(ctx context.Context, p []byte, off, rest int64) error {
	c, end := f.client, off+int64(len(p))
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.readDisk(p, off) {
		return nil
	}
	ahead := end + min(rest, c.Memory/4)
	f.enqueue(off, ahead, min(ahead+maxStep, end+rest), maxStep)
	return f.readChunks(ctx, f.demand(off, end), p, off, func(*chunk, int) {})
}

// demand starts the queued chunks from off to end, and holds them for [File.readChunks].
func (f *File) demand(off, end int64) []*chunk {
	chunks := slices.Clone(f.chunks[f.search(off) : f.search(end-1)+1])
	for _, k := range chunks {
		k.users++
	}
	for _, k := range chunks {
		f.client.demand(k)
	}
	return chunks
}

func (f *File) readChunks(ctx context.Context, chunks []*chunk, p []byte, off int64, count func(*chunk, int)) error {
	for _, k := range chunks {
		defer k.release()
	}
	f.client.dispatch()
	for _, k := range chunks {
		n, err := k.read(ctx, p, off)
		if err != nil {
			return err
		}
		count(k, n)
		p, off = p[n:], off+int64(n)
	}
	return nil
}

// readDisk fills p if the disk cache has all of it, and memory none. It releases the client's lock meanwhile.
func (f *File) readDisk(p []byte, off int64) bool {
	if i := f.search(off); f.disk == nil || i < len(f.chunks) && f.chunks[i].start < off+int64(len(p)) {
		return false
	}
	start := pageStart(off)
	buffer := f.client.spares.take(f.pageEnd(off+int64(len(p))) - start)
	defer f.client.spares.put(buffer)
	f.client.mu.Unlock()
	defer f.client.mu.Lock()
	from, to := f.disk.Read(buffer, start)
	if from == to {
		copy(p, buffer[off-start:])
	}
	return from == to
}

func pageStart(off int64) int64 { return off - off%pageSize }

func (f *File) pageEnd(off int64) int64 { return min(pageStart(off+pageSize-1), f.object.Size) }

// search returns the index of the first chunk that ends after off.
func (f *File) search(off int64) int {
	return sort.Search(len(f.chunks), func(i int) bool { return f.chunks[i].end > off })
}

// enqueue queues chunks of at most size bytes for whatever is missing from start to end. The last may go on to reach.
func (f *File) enqueue(start, end, reach, size int64) {
	at, end, reach := pageStart(start), f.pageEnd(end), f.pageEnd(max(end, reach))
	for i := f.search(at); at < end; i++ {
		if i == len(f.chunks) || f.chunks[i].start > at {
			k := &chunk{file: f, start: at, end: min(at+size, reach)}
			if i < len(f.chunks) {
				k.end = min(k.end, f.chunks[i].start)
			}
			f.chunks, f.client.queue = slices.Insert(f.chunks, i, k), append(f.client.queue, k)
		}
		at = f.chunks[i].end
	}
}

// Prefetch starts to fetch ranges that are about to be read, in parallel, and those that lie near each
// other as one. It stops where they would no longer fit in memory.
func Prefetch(ranges []Range) {
	if len(ranges) == 0 {
		return
	}
	c := ranges[0].file.client
	c.mu.Lock()
	defer c.mu.Unlock()
	room := c.Memory / 2
	for _, r := range joinNear(ranges) {
		if room -= r.Size() + pageSize; room < 0 {
			break
		}
		r.file.enqueue(r.start, r.end, r.end, 4*minChunk)
	}
	c.dispatch()
}

// joinNear merges each range into the one before it if it follows closely. Their positions stay.
func joinNear(ranges []Range) (joined []Range) {
	for _, r := range ranges {
		if last := len(joined) - 1; last >= 0 && r.follows(joined[last]) {
			joined[last].end = max(joined[last].end, r.end)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

func (r Range) follows(other Range) bool {
	return r.file == other.file && r.start > other.start && r.start <= other.end+nearGap
}
