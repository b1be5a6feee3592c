package torchsla

import (
	"encoding/binary"
	"sync"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// batch is how many entries are worked on at a time.
const batch = 4096

// scratch is room for one batch of any element type.
type scratch struct {
	bytes      [16 * batch]byte
	rows, cols [batch]int64
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// IsInteger reports whether t can be the type of indices.
func IsInteger(t convert.DType) bool {
	return t.Kind() == convert.KindInt || t.Kind() == convert.KindUint
}

// Count returns the number of elements in part, or -1 unless each has bytes of its own.
func Count(part model.Part) int64 {
	block := part.DType.Block()
	if block.Elements != 1 || part.Data.Size()%int64(block.Bytes) != 0 {
		return -1
	}
	return part.Data.Size() / int64(block.Bytes)
}

// ReadIntegers fills dst with the elements of part from index first on. A uint64 keeps its bits.
func ReadIntegers(part model.Part, dst []int64, first int64) error {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	width, unused := part.DType.Block().Bytes, 0
	if part.DType.Kind() == convert.KindInt {
		unused = 64 - 8*width
	}
	mask := ^uint64(0) >> (64 - 8*width)
	for len(dst) > 0 {
		n := min(len(dst), batch)
		if err := mmapio.ReadFull(part.Data, s.bytes[:n*width], first*int64(width)); err != nil {
			return err
		}
		for i := range dst[:n] {
			dst[i] = int64(binary.LittleEndian.Uint64(s.bytes[i*width:])&mask) << unused >> unused
		}
		dst, first = dst[n:], first+int64(n)
	}
	return nil
}

// AllIntegers returns the elements of part. The result grows as they are read,
// since a compressed part may claim any size.
func AllIntegers(part model.Part) ([]int64, error) {
	var all []int64
	for first, total := int64(0), Count(part); first < total; first += batch {
		all = append(all, make([]int64, min(batch, total-first))...)
		if err := ReadIntegers(part, all[first:], first); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// asInt64 returns the integers of part as torch wants its indices.
func asInt64(part model.Part) mmapio.Source {
	if part.DType.Block().Bytes == 8 {
		return part.Data
	}
	return mmapio.Units(8*Count(part), 8, func(dst []byte, first int64) error {
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		for ; len(dst) > 0; first += batch {
			numbers := s.rows[:min(batch, len(dst)/8)]
			if err := ReadIntegers(part, numbers, first); err != nil {
				return err
			}
			dst = dst[copy(dst, s.encode(numbers)):]
		}
		return nil
	})
}

func (s *scratch) encode(numbers []int64) []byte {
	for i, n := range numbers {
		binary.LittleEndian.PutUint64(s.bytes[8*i:], uint64(n))
	}
	return s.bytes[:8*len(numbers)]
}
