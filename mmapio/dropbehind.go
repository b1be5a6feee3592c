package mmapio

import (
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// probeSpan is far more than the kernel reads ahead, so the span after the one in use is still as we found it.
	probeSpan = 32 << 20
	// dropBlock is a multiple of the largest folio, which the kernel drops only whole.
	dropBlock = 2 << 20
	// dropSlack stands for the padding and the tiny tensors in a block, which are not handed over.
	dropSlack = 128 << 10
)

// dropBehind keeps a file that was cold out of the page cache, while another cache takes its bytes.
type dropBehind struct {
	mu     sync.Mutex
	cold   map[int64]bool  // by span
	handed map[int64]int64 // bytes, by block
	// spent is the blocks that have been handed over whole. The latest few may still have reads in flight.
	spent []int64
}

// HandOver says that a range is about to be copied into another cache, as a mount's reply is. If that part of the
// file had to come from the disk, its pages are dropped a little later. What was cached already stays so.
func (f *File) HandOver(off, length int64) {
	if f.file == nil {
		return
	}
	for _, block := range f.dropBehind.add(f, off, length) {
		start := block * dropBlock
		if data := f.mapped(); data != nil { // The kernel keeps a page that is mapped.
			_ = unix.Madvise(data[start:min(start+dropBlock, f.Size())], unix.MADV_DONTNEED)
		}
		dropCached(f.fd, start, dropBlock)
	}
}

// add returns the blocks to drop now.
func (d *dropBehind) add(f *File, off, length int64) (drop []int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cold == nil {
		d.cold, d.handed = map[int64]bool{}, map[int64]int64{}
	}
	span := off / probeSpan
	for _, s := range [...]int64{span, span + 1} {
		if _, probed := d.cold[s]; !probed {
			d.cold[s] = isCold(f.fd, s*probeSpan, min(probeSpan, f.Size()-s*probeSpan))
		}
	}
	for end := off + length; off < end && d.cold[span]; {
		block := off / dropBlock
		size := min(end, (block+1)*dropBlock) - off
		off += size
		d.handed[block] += size
		if d.handed[block] >= dropBlock-dropSlack {
			delete(d.handed, block)
			d.spent = append(d.spent, block)
		}
	}
	old := max(len(d.spent)-2, 0)
	drop, d.spent = d.spent[:old], d.spent[old:]
	return drop
}
