package mmapio

import (
	"fmt"
	"sort"
)

// Slice returns length bytes of src from off on. The caller has checked the
// range; if it is wrong all the same, the result is [Broken].
func Slice(src Source, off, length int64) Source {
	if off < 0 || length < 0 || off > src.Size() || length > src.Size()-off {
		return Broken(max(length, 0), fmt.Errorf("%d bytes at offset %d lie outside a source of %d", length, off, src.Size()))
	}
	if length == src.Size() {
		return src
	}
	switch src := src.(type) {
	case *broken:
		return Broken(length, src.cause)
	case *slice:
		return &slice{src.whole, src.start + off, length}
	case checked:
		return checked{Slice(src.Source, off, length), src.offset + off, src.check}
	case fetched:
		return src.remote().slice(off, length)
	case *deferred:
		return src.slice(off, length)
	case *derived:
		return src.slice(off, length)
	}
	return &slice{src, off, length}
}

type slice struct {
	whole       Source
	start, size int64
}

func (s *slice) Size() int64 { return s.size }

func (s *slice) ReadAt(p []byte, off int64) (int, error) {
	p, end := Clip(p, off, s.size)
	if err := ReadFull(s.whole, p, s.start+off); err != nil {
		return 0, err
	}
	return len(p), end
}

func (s *slice) Locate(off int64) (Extent, bool) {
	extent, ok := Locate(s.whole, s.start+off)
	extent.Length = min(extent.Length, s.size-off)
	return extent, ok
}

// Join returns the pieces, one after another, as one source.
func Join(pieces ...Source) Source {
	if len(pieces) == 1 {
		return pieces[0]
	}
	j := &joined{}
	for _, piece := range pieces {
		if piece.Size() > 0 {
			j.pieces = append(j.pieces, piece)
			j.starts = append(j.starts, j.size)
			j.size += piece.Size()
		}
	}
	linkRemote(j.pieces, false)
	return j
}

type joined struct {
	pieces []Source // none is empty
	starts []int64
	size   int64
}

func (j *joined) Size() int64 { return j.size }

func (j *joined) pieceAt(off int64) int {
	return sort.Search(len(j.starts), func(i int) bool { return j.starts[i] > off }) - 1
}

func (j *joined) ReadAt(p []byte, off int64) (int, error) {
	p, end := Clip(p, off, j.size)
	for i, done := j.pieceAt(off), 0; done < len(p); i++ {
		within := off + int64(done) - j.starts[i]
		n := int(min(int64(len(p)-done), j.pieces[i].Size()-within))
		if err := ReadFull(j.pieces[i], p[done:done+n], within); err != nil {
			return done, err
		}
		done += n
	}
	return len(p), end
}

func (j *joined) Locate(off int64) (Extent, bool) {
	i := j.pieceAt(off)
	return Locate(j.pieces[i], off-j.starts[i])
}
