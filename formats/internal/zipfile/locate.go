package zipfile

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"ztfs/mmapio"
)

// place takes what the directory says of where the entry lies.
func (e *Entry) place(header, storedSize, size uint64) error {
	e.header, e.storedSize, e.Size = int64(header), int64(storedSize), int64(size)
	switch total := uint64(e.archive.Size()); {
	case header > total || localSize > total-header:
		return damaged("an entry's header (%d bytes at offset %d) lies outside the file's %d bytes", localSize, header, total)
	case storedSize > total:
		return e.outside(e.header)
	case e.Size < 0, e.Method == Store && !e.encrypted && size != storedSize, e.Method == Deflate && size/maxInflation > storedSize:
		return damaged("entry %q cannot hold %d bytes in %d", e.Name, size, storedSize)
	}
	return nil
}

func (e *Entry) outside(off int64) error {
	return damaged("entry %q (%d bytes at offset %d) lies outside the file's %d bytes", e.Name, uint64(e.storedSize), off, e.archive.Size())
}

// findStored finds the stored bytes, which follow a local header of varying length.
func (e *Entry) findStored() (stored mmapio.Source, off int64, err error) {
	local, err := mmapio.ReadAll(mmapio.Slice(e.archive, e.header, localSize))
	if err != nil {
		return nil, 0, err
	}
	off = e.header + localSize + int64(le.Uint16(local[26:])) + int64(le.Uint16(local[28:]))
	switch {
	case !bytes.HasPrefix(local, []byte(localMagic)):
		return nil, 0, damaged("entry %q is not at offset %d", e.Name, e.header)
	case e.storedSize > e.archive.Size()-off:
		return nil, 0, e.outside(off)
	}
	return mmapio.Slice(e.archive, off, e.storedSize), off, nil
}

// locateAll gives each entry its stored bytes. In a remote archive, each local header would cost a
// request. But a writer leaves the same gap after all entries of one kind, so the first of each kind
// tells the others' offsets. Those are only for show: a read goes by the entry's own header.
func locateAll(entries []*Entry, directoryStart int64) (err error) {
	type kind struct{ streamed, large, far bool }
	gaps := map[kind]int64{}
	entries = slices.SortedStableFunc(slices.Values(entries), func(a, b *Entry) int { return cmp.Compare(a.header, b.header) })
	for i, e := range entries {
		next, k := directoryStart, kind{e.streamed, max(e.Size, e.storedSize) >= inZip64, e.header >= inZip64}
		if i+1 < len(entries) {
			next = entries[i+1].header
		}
		gap, known := gaps[k]
		e.Offset = next - gap - e.storedSize
		if extra := e.Offset - e.header - localSize - int64(len(e.Name)); known && 0 <= extra && extra <= math.MaxUint16 {
			e.Stored = mmapio.Defer(e.storedSize, func() (mmapio.Source, error) {
				stored, _, err := e.findStored()
				return stored, err
			})
			continue
		}
		if e.Stored, e.Offset, err = e.findStored(); err != nil {
			return err
		}
		if gap := next - e.Offset - e.storedSize; gap >= 0 && mmapio.IsFetched(e.archive) {
			gaps[k] = gap
		}
	}
	return nil
}
