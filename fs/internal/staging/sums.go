package staging

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
)

// A write that was never synced can vanish without a reboot: the disk drops out,
// or writeback fails. The journal may then name bytes that read as zeros. So each
// write is announced by the checksums that its blocks will have, and the lines
// after the last checkpoint are believed only if the data files agree with them.
const (
	// sumBlock is at most a page, which a killed writer leaves wholly old or wholly new.
	sumBlock = 4 << 10
	sumSize  = crc32.Size
	// sumsVersion, in a boot record, says that every write after it is announced.
	sumsVersion = 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// blockSums returns the checksums of the blocks that [off, off+size) touches, as they
// will be once p is written at off. With a nil p, they are those of the file as it is.
func blockSums(file io.ReaderAt, off, size int64, p []byte) (sums []byte, err error) {
	var buffer []byte
	for start := off - off%sumBlock; start < off+size; start += sumBlock {
		written := p[min(max(start-off, 0), int64(len(p))):min(start+sumBlock-off, int64(len(p)))]
		block := written
		if len(written) < sumBlock {
			buffer = append(buffer[:0], make([]byte, sumBlock)...)
			block = buffer
			if _, err := file.ReadAt(block, start); err != nil && !errors.Is(err, io.EOF) {
				return nil, err
			}
			copy(block[max(off-start, 0):], written)
		}
		sums = binary.BigEndian.AppendUint32(sums, crc32.Checksum(block, castagnoli))
	}
	return sums, nil
}

// expectation is what the unsynced lines of a journal say of one data file.
type expectation struct {
	size int64            // the file is at least this long
	sums map[int64][]byte // by the offset of the block
	// inFlight is the latest announcement, whose write may have been cut short.
	inFlight Record
}

func (e *expectation) settle() {
	for start, sum := range e.inFlight.blocks {
		e.sums[start] = sum
	}
	e.inFlight = Record{}
}

// blocks yields the offset and the checksum of each block that a sums record announces.
func (r Record) blocks(yield func(start int64, sum []byte) bool) {
	for i := range len(r.Sums) / sumSize {
		if !yield(r.Offset-r.Offset%sumBlock+int64(i)*sumBlock, r.Sums[i*sumSize:][:sumSize]) {
			return
		}
	}
}

// expectations relies on the writes to one data file being made one at a time.
func expectations(unsynced []journalLine) map[uint64]*expectation {
	files := map[uint64]*expectation{}
	for _, line := range unsynced {
		r := line.records[len(line.records)-1]
		if r.Op == opSums && files[r.Data] == nil {
			files[r.Data] = &expectation{sums: map[int64][]byte{}}
		}
		switch e := files[r.Data]; {
		case r.Op == opSums:
			e.settle()
			e.inFlight = r
		case r.Op == OpWrite && e != nil:
			e.size = max(e.size, r.Offset+r.Size)
			if r.Offset == e.inFlight.Offset && r.Size == e.inFlight.Size {
				e.settle()
			}
		}
	}
	return files
}

func (e *expectation) metBy(path string) (bool, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return len(e.sums) == 0 && e.size == 0, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() < e.size {
		return false, err
	}
	next := maps.Collect(e.inFlight.blocks)
	for _, start := range slices.Sorted(maps.Keys(e.sums)) {
		sum, err := blockSums(file, start, sumBlock, nil)
		if err != nil || !bytes.Equal(sum, e.sums[start]) && !bytes.Equal(sum, next[start]) {
			return false, err
		}
	}
	return true, nil
}

// arrived reports whether the data files hold what was written after the last checkpoint.
func (f *Folder) arrived(h *History) (bool, error) {
	for data, e := range expectations(h.unsynced) {
		if met, err := e.metBy(f.DataPath(data)); !met {
			return false, err
		}
	}
	return true, nil
}
