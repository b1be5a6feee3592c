package zfp

import (
	"math/bits"
	"sync"
)

// A plane has one bit of each of a block's four coefficients. Those that have been
// nonzero so far, and those before them, are significant and have their bit as it
// is. For the others, a 1 says that some bit is set, and zeros count up to it.
// Once all four are significant, planes are plain nibbles.

const (
	// lookBits is how much of the stream one look at a table sees.
	lookBits = 10
	lookMask = 1<<lookBits - 1
	// allSignificant is the state in which tables are no longer needed.
	allSignificant = BlockValues << lookBits
)

// A step is a few planes. Its state is the number of significant coefficients
// afterwards, placed so that adding the next bits gives the index of the next step.
type step struct {
	nibbles, state uint16
	length, filled uint8 // the bits taken from the stream, and those of nibbles
	_              uint16
}

type stepTable [allSignificant + 1<<lookBits]step

// tables has steps of one plane, and steps of as many as one look shows, up to four.
type tables struct{ one, many stepTable }

var sharedTables = sync.OnceValue(func() *tables {
	t := new(tables)
	for i := range t.one {
		t.one[i], t.many[i] = parseStep(i, 1), parseStep(i, 4)
	}
	return t
})

func parseStep(index, planes int) step {
	s := step{state: uint16(index &^ lookMask)}
	for ; planes > 0 && s.state < allSignificant; planes-- {
		nibble, length, significant := parsePlane(index&lookMask>>s.length, int(s.state>>lookBits))
		if int(s.length)+length > lookBits {
			break
		}
		s.nibbles, s.state = s.nibbles|uint16(nibble)<<s.filled, uint16(significant)<<lookBits
		s.length, s.filled = s.length+uint8(length), s.filled+4
	}
	return s
}

func parsePlane(code, significant int) (nibble, length, nowSignificant int) {
	nibble, length = code&(1<<significant-1), significant
	nextIsSet := func() bool {
		length++
		return code>>(length-1)&1 != 0
	}
	for ; significant < BlockValues && nextIsSet(); significant++ {
		for significant < BlockValues-1 && !nextIsSet() {
			significant++
		}
		nibble |= 1 << significant
	}
	return nibble, length, significant
}

// peek returns at least 57 bits of src, from the given one on.
func peek(src []byte, at uint) uint64 { return le.Uint64(src[at/8:at/8+8]) >> (at % 8) }

// peekWord returns 64.
func peekWord(src []byte, at uint) uint64 {
	window := src[at/8 : at/8+9]
	return le.Uint64(window)>>(at%8) | uint64(window[8])<<1<<(63-at%8)
}

// readPlanes returns the coefficients of a block, aligned to the top of
// their words, and the position after it. window is at least the 40 bits from at on.
func (t *tables) readPlanes(src []byte, at uint, window uint64, planes int) (a, b, c, d uint64, next uint) {
	// Four looks, without a branch to mispredict, nearly always get past the group tests.
	s0 := t.many[window&lookMask]
	window >>= s0.length % 64
	s1 := t.many[uint64(s0.state)+window&lookMask]
	window >>= s1.length % 64
	s2 := t.many[uint64(s1.state)+window&lookMask]
	window >>= s2.length % 64
	s3 := t.many[uint64(s2.state)+window&lookMask]
	nibbles := uint64(s2.nibbles) | uint64(s3.nibbles)<<(s2.filled%64)
	nibbles = uint64(s0.nibbles) | (uint64(s1.nibbles)|nibbles<<(s1.filled%64))<<(s0.filled%64)
	state, filled := s3.state, int(s0.filled+s1.filled+s2.filled+s3.filled)
	if filled <= 4*planes {
		at += uint(s0.length + s1.length + s2.length + s3.length)
	} else {
		nibbles, state, filled = 0, 0, 0 // They saw past the end of the block.
	}

	for shift := uint(48); planes > 0; planes, shift = planes-16, shift-16 {
		wanted := 4 * min(planes, 16)
		for ; state < allSignificant && filled < wanted; filled += 4 {
			s := t.one[uint64(state)+peek(src, at)&lookMask]
			nibbles, state, at = nibbles|uint64(s.nibbles)<<(filled&63), s.state, at+uint(s.length)
		}
		nibbles |= peekWord(src, at) & (1<<uint(wanted-filled) - 1) << (filled & 63)
		at += uint(wanted - filled)

		lanes := bits.ReverseBytes64(transpose(nibbles))
		a |= lanes >> 16 & 0xffff << (shift % 64)
		b |= lanes & 0xffff << (shift % 64)
		c |= lanes >> 48 << (shift % 64)
		d |= lanes >> 32 & 0xffff << (shift % 64)
		nibbles, filled = 0, 0
	}
	return fromNegabinary(a), fromNegabinary(b), fromNegabinary(c), fromNegabinary(d), at
}

// transpose, with a reversal of the bytes, turns sixteen planes into four coefficients
// of 16 bits. The first plane goes from the lowest nibble to the top of each.
func transpose(x uint64) uint64 {
	x = swapBits(x, 0x0505050505050505, 5)
	x = swapBits(x, 0x0033003300330033, 10)
	x = swapBits(x, 0x00000f0f00000f0f, 20)
	x = swapBits(x, 0x00000000ff00ff00, 24)
	return x
}

// swapBits exchanges the bits under mask with those that are distance above them.
func swapBits(x, mask uint64, distance uint) uint64 {
	differing := (x ^ x>>distance) & mask
	return x ^ differing ^ differing<<distance
}

func fromNegabinary(x uint64) uint64 {
	const negativeDigits = 0xaaaaaaaaaaaaaaaa
	return (x ^ negativeDigits) - negativeDigits
}
