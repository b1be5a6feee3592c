// Package literals writes and reads zstd frames that hold only literals. A plane of
// weights has skewed bytes but no repeats, and looking for some costs both time and
// size. Such blocks are also independent: all cores can work on one frame, and a
// read decodes only the blocks that it touches.
package literals

import (
	"errors"
	"hash/crc32"
	"sort"
	"sync"

	"github.com/klauspost/compress/zstd"

	"ztfs/mmapio"
)

const (
	// scanStride is how many decoded bytes are indexed at a time. The checksum of a
	// frame is known once its last stride is, so none of that is served unchecked.
	scanStride = 1 << 20
	// leastMeanBlock bounds the memory of the index.
	leastMeanBlock = 4 << 10
)

// errGeneral means that a frame has matches, or is damaged. The general decoder can tell which.
var errGeneral = errors.New("the zstd frame is not one of plain literals")

// Open returns the content of the frame in stored, whose bytes have the given CRC-32.
// general has the same content, and takes over at the first block that is not plain literals.
func Open(stored mmapio.Source, crc uint32, general mmapio.Source) mmapio.Source {
	f := &frame{stored: stored, size: general.Size(), wantCRC: crc, general: stored.Size() == 0}
	return mmapio.Func(f.size, func(p []byte, off int64) error {
		if err := f.fill(p, off); !errors.Is(err, errGeneral) {
			return err
		}
		return mmapio.ReadFull(general, p, off)
	})
}

type frame struct {
	stored  mmapio.Source
	size    int64
	wantCRC uint32

	mu sync.Mutex // guards what follows
	// bounds has the start of each block found so far, and the end of the last.
	bounds  []place
	ended   bool  // the last block has been found
	scanned int64 // stored bytes
	crc     uint32
	general bool
}

// place is an offset in the frame, and the one in its content.
type place struct{ stored, decoded int64 }

func (f *frame) fill(p []byte, off int64) error {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	bounds, err := f.index(off+int64(len(p)), d.input[:])
	if err != nil {
		return err
	}
	for i := sort.Search(len(bounds), func(i int) bool { return bounds[i].decoded > off }); len(p) > 0 && err == nil; i++ {
		n := min(int64(len(p)), bounds[i].decoded-off)
		err = d.read(p[:n], off-bounds[i-1].decoded, f, bounds[i-1], bounds[i])
		p, off = p[n:], off+n
	}
	return err
}

// index returns the bounds of the blocks, at least as far as the decoded offset end.
func (f *frame) index(end int64, buffer []byte) ([]place, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	end += -end & (scanStride - 1)
	for !f.general && f.scanned < f.stored.Size() && (f.bounds == nil || end >= f.size || f.last().decoded < end) {
		// Reads overlap, so that each has the whole of any header that starts in its own share.
		data, _ := mmapio.Clip(buffer, f.scanned, f.stored.Size())
		if err := mmapio.ReadFull(f.stored, data, f.scanned); err != nil {
			return nil, err
		}
		f.general = !f.scan(data, min(len(data), len(buffer)-maxHeaderBytes))
	}
	if f.general {
		return nil, errGeneral
	}
	return f.bounds, nil
}

func (f *frame) last() place { return f.bounds[len(f.bounds)-1] }

// scan notes the blocks that start in the next n bytes, and reports whether the frame is plain and sound so far.
func (f *frame) scan(data []byte, n int) bool {
	if f.bounds == nil {
		var header zstd.Header
		if header.Decode(data) != nil || header.Skippable || header.HasCheckSum || header.DictionaryID != 0 ||
			header.HasFCS && header.FrameContentSize != uint64(f.size) {
			return false
		}
		f.bounds = []place{{stored: int64(header.HeaderSize)}}
	}
	for at := f.last(); !f.ended && at.stored < f.scanned+int64(n); at = f.last() {
		b, ok := parseBlock(data[at.stored-f.scanned:])
		if !ok || int64(len(f.bounds)) > 2+at.decoded/leastMeanBlock {
			return false
		}
		f.bounds, f.ended = append(f.bounds, place{at.stored + int64(b.stored), at.decoded + int64(b.decoded)}), b.last
	}
	f.scanned, f.crc = f.scanned+int64(n), crc32.Update(f.crc, crc32.IEEETable, data[:n])
	if f.scanned < f.stored.Size() {
		return f.last().stored <= f.stored.Size()
	}
	return f.ended && f.last() == place{f.scanned, f.size} && f.crc == f.wantCRC
}
