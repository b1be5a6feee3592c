package zfp

import "math/bits"

// A plane has one bit of each of a block's four coefficients. Those that have been
// nonzero so far, and those before them, are significant and have their bit as it
// is. For the others, a 1 says that some bit is set, and zeros count up to it.
type plane struct {
	nibble      uint8
	length      uint8  // in the stream
	significant uint16 // afterwards, as an offset into planeTable
}

const (
	maxPlaneBits   = 7
	allSignificant = BlockValues << maxPlaneBits
)

// planeTable is indexed by the number of significant coefficients and the next bits.
var planeTable = func() (table [allSignificant]plane) {
	for i := range table {
		table[i] = parsePlane(i>>maxPlaneBits, uint8(i))
	}
	return table
}()

func parsePlane(significant int, code uint8) plane {
	p := plane{nibble: code & (1<<significant - 1), length: uint8(significant)}
	nextIsSet := func() bool {
		p.length++
		return code>>(p.length-1)&1 != 0
	}
	for ; significant < BlockValues && nextIsSet(); significant++ {
		for significant < BlockValues-1 && !nextIsSet() {
			significant++
		}
		p.nibble |= 1 << significant
	}
	p.significant = uint16(significant) << maxPlaneBits
	return p
}

// peek returns the 64 bits of src from the given one on.
func peek(src []byte, at uint) uint64 {
	window := src[at/8:][:9]
	return le.Uint64(window)>>(at%8) | uint64(window[8])<<1<<(63-at%8)
}

// readPlanes returns the coefficients of a block, aligned to the top of their
// words, and the position after it. It takes sixteen planes at a time.
func readPlanes(src []byte, at uint, planes int) (a, b, c, d uint64, next uint) {
	var significant uint16
	for shift := uint(48); planes > 0; planes, shift = planes-16, shift-16 {
		var nibbles uint64
		filled, wanted := uint(0), 4*uint(min(planes, 16))
		for filled < wanted && significant < allSignificant {
			// Eight planes always fit in one window.
			window := peek(src, at)
			for end := min(wanted, filled+32); filled < end && significant < allSignificant; filled += 4 {
				p := planeTable[(uint(significant)|uint(window)%(1<<maxPlaneBits))%allSignificant]
				nibbles |= uint64(p.nibble) << (filled % 64)
				window, at, significant = window>>(p.length%64), at+uint(p.length), p.significant
			}
		}
		// Once all four are significant, planes are plain nibbles.
		nibbles |= peek(src, at) & (1<<(wanted-filled) - 1) << (filled % 64)
		at += wanted - filled

		lanes := transpose(nibbles)
		a |= lanes >> 48 << (shift % 64)
		b |= lanes >> 32 & 0xffff << (shift % 64)
		c |= lanes >> 16 & 0xffff << (shift % 64)
		d |= lanes & 0xffff << (shift % 64)
	}
	return fromNegabinary(a), fromNegabinary(b), fromNegabinary(c), fromNegabinary(d), at
}

// transpose turns sixteen planes, the first in the lowest nibble, into four
// coefficients of 16 bits, the first at the top.
func transpose(x uint64) uint64 {
	x = swapBits(x, 0x0a0a0a0a0a0a0a0a, 3)
	x = swapBits(x, 0x00cc00cc00cc00cc, 6)
	x = swapBits(x, 0x0000f0f00000f0f0, 12)
	x = swapBits(x, 0x00000000ff00ff00, 24)
	return bits.Reverse64(x)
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
