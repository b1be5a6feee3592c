package fusefs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"ztfs/mmapio"
)

// mappedReply is the size from which a copy costs more than the page faults of the mapping.
const mappedReply = 64 << 10

var smallBuffers = sync.Pool{New: func() any { return new([mappedReply]byte) }}

// prime puts a small file in the kernel's cache at its first open. That saves the
// round trip of a read, which costs far more than its bytes. A file that takes
// writes is left alone, since this would overwrite pages that someone has dirtied.
func (f *filesystem) prime(n *inode) {
	size := n.Data.Size()
	if n.Writable() || size == 0 || size > mappedReply || n.primed.Swap(true) {
		return
	}
	buffer := smallBuffers.Get().(*[mappedReply]byte)
	defer smallBuffers.Put(buffer)
	if mmapio.ReadFull(n.Data, buffer[:size], 0) == nil { // The read will meet any error again.
		f.server.InodeNotifyStoreCache(n.id, 0, buffer[:size])
	}
}

// Read fills the request or fails: the kernel takes a short reply for the end of the file.
func (f *filesystem) Read(interrupt <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	f.reads.Add(1)
	defer f.reads.Add(-1)
	n := f.inodes.get(in.NodeId)
	// A process that waits for read-ahead can die by itself, so most reads are spared the cost of await.
	if f.remote || in.Flags&openDirect != 0 {
		return f.awaitRead(interrupt, in.Pid, n, int64(in.Offset), buffer)
	}
	return f.read(n, int64(in.Offset), buffer)
}

var readBuffers = sync.Pool{New: func() any { return new([maxRequest]byte) }}

// awaitRead copies the data to go-fuse's own buffer, unless it is mapped: only the kernel may touch that.
func (f *filesystem) awaitRead(
	interrupt <-chan struct{}, pid uint32, n *inode, off int64, dest []byte,
) (fuse.ReadResult, fuse.Status) {
	var result fuse.ReadResult
	buffer := readBuffers.Get().(*[maxRequest]byte)
	status := f.await(interrupt, pid, func() (status fuse.Status) {
		result, status = f.read(n, off, buffer[:len(dest)])
		return status
	}, func() { result.Done() })
	if !status.Ok() {
		return nil, status // The read may still be filling the buffer.
	}
	defer readBuffers.Put(buffer)
	if _, mapped := result.(uncopiedReply); mapped {
		return result, status
	}
	defer result.Done()
	data, status := result.Bytes(dest)
	return fuse.ReadResultData(dest[:copy(dest, data)]), status
}

func (f *filesystem) read(n *inode, off int64, buffer []byte) (fuse.ReadResult, fuse.Status) {
	buffer, _ = mmapio.Clip(buffer, off, n.Data.Size())
	r := replies.Get().(*reply)
	if err := r.fill(n.Data, buffer, off); err != nil {
		r.release()
		f.tree.Log.Printf("read %q at %d: %v", n.name, off, err)
		return nil, fuse.EIO
	}
	r.filesystem, r.inode = f, n
	if r.mapped != nil {
		r.slices[0] = r.data
		return uncopiedReply{r}, fuse.OK
	}
	return r, fuse.OK
}

var replies = sync.Pool{New: func() any { return new(reply) }}

// reply is a [fuse.ReadResult] that costs no allocation.
type reply struct {
	data []byte
	// mapped is the file whose mapping data lies in, if it does.
	mapped     *mmapio.File
	slices     [1][]byte // data again, for [uncopiedReply]
	filesystem *filesystem
	inode      *inode
}

func (r *reply) fill(src mmapio.Source, buffer []byte, off int64) error {
	size := int64(len(buffer))
	extent, plain := mmapio.Locate(src, off)
	if plain {
		extent.File.HandOver(extent.Offset, min(extent.Length, size))
	}
	if plain && size >= mappedReply && extent.Length >= size {
		if data := extent.File.Lend(extent.Offset, size); data != nil {
			r.data, r.mapped = data, extent.File
			return extent.File.Check()
		}
	}
	r.data, r.mapped = buffer, nil
	return mmapio.ReadFull(src, buffer, off)
}

func (r *reply) Size() int                          { return len(r.data) }
func (r *reply) Bytes([]byte) ([]byte, fuse.Status) { return r.data, fuse.OK }

// uncopiedReply is a reply whose data lies in a mapping. go-fuse calls Done
// before it sends the bytes of a result, unless that has Slices.
type uncopiedReply struct{ *reply }

func (r uncopiedReply) Slices() ([][]byte, fuse.Status) { return r.slices[:], fuse.OK }

// Done runs after the kernel has copied mapped data. If another program has written
// to the container since fill checked it, the pages must not stay in the cache.
func (r *reply) Done() {
	if r.mapped != nil && r.mapped.Check() != nil {
		go r.filesystem.server.InodeNotify(r.inode.id, 0, 0)
	}
	r.release()
}

func (r *reply) release() {
	if r.mapped != nil {
		r.mapped.Return()
	}
	*r = reply{}
	replies.Put(r)
}
