package diskcache

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
)

// A segment is a sparse file: a label in JSON, a checksum for each page, then the pages.
const (
	// PageSize is the unit in which bytes are kept.
	PageSize     = 4 << 10
	segmentSize  = 16 << 20
	checksumSize = 8
	tableStart   = PageSize
	dataStart    = tableStart + segmentSize/PageSize*checksumSize
)

// touchAfter is how old a segment's time may get while the segment is being read.
const touchAfter = time.Minute

// Entry is the place of one version of one file. Its methods take ranges that start
// on a page, and end on one or at the end of the file.
type Entry struct {
	cache *Cache
	name  string
	seed  uint64
	label label
}

// label says what a segment is part of, for [Cache.List] alone.
type label struct {
	Address string `json:"address"`
	Size    int64  `json:"size"`
}

// Entry returns the place of the content that key stands for. Only a digest of key is stored.
func (c *Cache) Entry(key, address string, size int64) *Entry {
	digest := sha256.Sum256(fmt.Appendf(nil, "%d %s", size, key))
	return &Entry{c, fmt.Sprintf("%x", digest[:16]), binary.LittleEndian.Uint64(digest[16:]), label{address, size}}
}

func (e *Entry) path(off int64) string {
	return filepath.Join(e.cache.dir, fmt.Sprintf("%s-%d", e.name, off/segmentSize))
}

// checksum depends on the page's place too, so that a sound page in the wrong place fails it.
func (e *Entry) checksum(page []byte, off int64) uint64 {
	return xxh3.Hash(page) ^ (e.seed + uint64(off))
}

func pages(p []byte) int          { return (len(p) + PageSize - 1) / PageSize }
func page(p []byte, i int) []byte { return p[i*PageSize : min((i+1)*PageSize, len(p))] }
func tableOffset(off int64) int64 { return tableStart + off%segmentSize/PageSize*checksumSize }

// withinSegment cuts p, which lies at off, at the end of its first segment.
func withinSegment(p []byte, off int64) []byte {
	return p[:min(int64(len(p)), segmentSize-off%segmentSize)]
}

// Read fills p with the bytes at off, except for p[from:to], which holds every page that is missing or damaged.
func (e *Entry) Read(p []byte, off int64) (from, to int) {
	if e.cache.check() != nil {
		return 0, len(p)
	}
	for done := 0; done < len(p); {
		at := off + int64(done)
		piece := withinSegment(p[done:], at)
		table := e.load(piece, at)
		for i := range pages(piece) {
			data, sum := page(piece, i), binary.LittleEndian.Uint64(table[i*checksumSize:])
			if sum == 0 || sum != e.checksum(data, off+int64(done)) {
				if from == to {
					from = done
				}
				to = done + len(data)
			}
			done += len(data)
		}
	}
	return from, to
}

// load reads pages of one segment and returns their checksums. Any failure shows in those.
func (e *Entry) load(p []byte, off int64) (table []byte) {
	table = make([]byte, pages(p)*checksumSize)
	file, err := os.Open(e.path(off))
	if err != nil {
		return table
	}
	defer file.Close()
	_, _ = file.ReadAt(table, tableOffset(off))
	if !slices.ContainsFunc(table, func(b byte) bool { return b != 0 }) {
		return table
	}
	_, _ = file.ReadAt(p, dataStart+off%segmentSize)
	if info, err := file.Stat(); err == nil && time.Since(info.ModTime()) > touchAfter {
		_ = os.Chtimes(file.Name(), time.Time{}, time.Now()) // Otherwise it is only evicted sooner.
	}
	return table
}

// Write keeps p as the bytes at off, and evicts what no longer fits.
func (e *Entry) Write(p []byte, off int64) error {
	if err := errors.Join(os.MkdirAll(e.cache.dir, 0o700), e.cache.check()); err != nil {
		return err
	}
	for len(p) > 0 {
		piece := withinSegment(p, off)
		// Labels and checksums take room too, in whole pages.
		room := int64(len(piece) + pages(piece)*checksumSize + 4*PageSize)
		fits, err := e.cache.charge(room)
		if fits {
			err = errors.Join(err, e.store(piece, off))
			e.cache.writing.Add(-room)
		}
		if err != nil {
			return err
		}
		p, off = p[len(piece):], off+int64(len(piece))
	}
	return nil
}

func (e *Entry) store(p []byte, off int64) error {
	table := make([]byte, 0, pages(p)*checksumSize)
	for i := range pages(p) {
		table = binary.LittleEndian.AppendUint64(table, e.checksum(page(p, i), off+int64(i)*PageSize))
	}
	text, _ := json.Marshal(e.label) // A string and a number cannot fail.
	file, err := os.OpenFile(e.path(off), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(text[:min(len(text), tableStart)], 0)
	if err == nil {
		_, err = file.WriteAt(p, dataStart+off%segmentSize)
	}
	if err == nil {
		_, err = file.WriteAt(table, tableOffset(off))
	}
	return errors.Join(err, file.Close())
}

// Remove drops all that is kept of the file.
func (e *Entry) Remove() {
	for off := int64(0); off < e.label.Size && e.cache.check() == nil; off += segmentSize {
		_ = os.Remove(e.path(off)) // Most segments may never have been written.
	}
}
