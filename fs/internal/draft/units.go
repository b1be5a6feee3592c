package draft

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math/bits"
)

// unitSet has a bit for each unit of a chunk.
type unitSet []uint64

func newUnitSet(units int) unitSet { return make(unitSet, (units+63)/64) }

func (s unitSet) add(unit int) { s[unit/64] |= 1 << (unit % 64) }

func (s unitSet) remove(unit int) { s[unit/64] &^= 1 << (unit % 64) }

// addDiffering adds the units in which a and b differ. Both start at the unit first, and a unit has width bytes.
func (s unitSet) addDiffering(first, width int, a, b []byte) {
	for len(a) > 0 {
		units := min(64-first%64, len(a)/width)
		size := units * width
		if !bytes.Equal(a[:size], b[:size]) {
			s[first/64] |= differing(a[:size], b[:size], width) << (first % 64)
		}
		first, a, b = first+units, a[size:], b[size:]
	}
}

// differing compares at most 64 units.
func differing(a, b []byte, width int) (mask uint64) {
	if width == 4 && len(a) == 4*64 { // Nearly every edit is of float32, and this is many times as fast.
		a, b := (*[4 * 64]byte)(a), (*[4 * 64]byte)(b)
		for at := 0; at < len(a); at += 4 {
			flipped := binary.LittleEndian.Uint32(a[at:]) ^ binary.LittleEndian.Uint32(b[at:])
			mask = mask>>1 | -uint64(flipped)&(1<<63)
		}
		return mask
	}
	for bit := uint64(1); len(a) > 0; a, b, bit = a[width:], b[width:], bit<<1 {
		if !bytes.Equal(a[:width], b[:width]) {
			mask |= bit
		}
	}
	return mask
}

// next returns the first unit from the given one on whose bit is not that of skip, which is all zeros or all ones.
func (s unitSet) next(unit int, skip uint64) int {
	for ; unit < 64*len(s); unit += 64 - unit%64 {
		if word := (s[unit/64] ^ skip) >> (unit % 64); word != 0 {
			return unit + bits.TrailingZeros64(word)
		}
	}
	return unit
}

// runs yields the start and the end of each run of units, in order.
func (s unitSet) runs() iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for start := s.next(0, 0); start < 64*len(s); {
			end := s.next(start, ^uint64(0))
			if !yield(start, end) {
				return
			}
			start = s.next(end, 0)
		}
	}
}

// bounds returns the first unit, and the one after the last.
func (s unitSet) bounds() (start, end int) {
	for i := len(s) - 1; i >= 0; i-- {
		if s[i] != 0 {
			return s.next(0, 0), 64*i + bits.Len64(s[i])
		}
	}
	return 0, 0
}
