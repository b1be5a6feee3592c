package convert

import "math"

// The block types with a single scale. Above each unpacker is its block, with
// the sizes of the fields in bytes. Where 16 bytes hold 32 nibbles, byte j has
// elements j and j+16.

// q2_0: scale 2, codes 16 in order from the low bits up.
func unpackQ2_0(groups []group, block []byte) {
	scale := loadHalf(block)
	g, codes := (*[4]group)(groups), (*[16]byte)(block[2:])
	eight := func(i int) lanes { return (crumbLanes[codes[i]] | crumbLanes[codes[i+1]]<<32).minus(1) }
	for i := range g {
		g[i].set(eight(4*i), eight(4*i+2), scale, 0)
	}
}

// q4_0: scale 2, nibbles 16.
func unpackQ4_0(groups []group, block []byte) {
	unpackNibbles(groups, block[2:], 0, 8, loadHalf(block), 0)
}

// q4_1: scale 2, minimum 2, nibbles 16.
func unpackQ4_1(groups []group, block []byte) {
	unpackNibbles(groups, block[4:], 0, 0, loadHalf(block), biasFor(loadHalf(block[2:])))
}

// q5_0: scale 2, fifth bits 4, nibbles 16.
func unpackQ5_0(groups []group, block []byte) {
	unpackNibbles(groups, block[6:], le.Uint32(block[2:]), 16, loadHalf(block), 0)
}

// q5_1: scale 2, minimum 2, fifth bits 4, nibbles 16.
func unpackQ5_1(groups []group, block []byte) {
	unpackNibbles(groups, block[8:], le.Uint32(block[4:]), 0, loadHalf(block), biasFor(loadHalf(block[2:])))
}

func unpackNibbles(groups []group, nibbles []byte, fifthBits uint32, zero lanes, scale, bias float32) {
	a, b := loadLanes(nibbles)
	for i := range 2 {
		first := a.field(4*i, 4) | bitLanes[byte(fifthBits)]<<4
		second := b.field(4*i, 4) | bitLanes[byte(fifthBits>>8)]<<4
		groups[i].set(first.minus(zero), second.minus(zero), scale, bias)
		fifthBits >>= 16
	}
}

// biasFor returns what to subtract in order to add minimum. Neither operation changes the sign of a NaN.
func biasFor(minimum float32) float32 {
	if isNaN32(math.Float32bits(minimum)) {
		return minimum
	}
	return -minimum
}

// q8_0: scale 2, codes 32.
func unpackQ8_0(groups []group, block []byte) { unpackBytes(groups, block[2:], loadHalf(block)) }

// q8_k: float32 scale 4, codes 256, sums 32.
func unpackQ8K(groups []group, block []byte) { unpackBytes(groups, block[4:], loadFloat32(block)) }

func unpackBytes(groups []group, codes []byte, scale float32) {
	for i := range groups {
		a, b := loadLanes(codes[16*i:])
		groups[i].set(a, b, scale, 0)
	}
}

// tq1_0: five trits a byte 32 and 16, four trits a byte 4, scale 2.
func unpackTQ1_0(groups []group, block []byte) {
	scale := loadHalf(block[52:])
	for column, at := range [3]struct{ start, stride int }{{0, 2}, {1, 2}, {10, 1}} {
		a, b := loadLanes(block[16*column:])
		for digit := range 5 {
			groups[at.start+digit*at.stride].set(a.nextTrits(), b.nextTrits(), scale, 0)
		}
	}
	last := lanes(le.Uint32(block[48:]))
	var trits [4]lanes
	for digit := range trits {
		trits[digit] = last.nextTrits() & 0xffffffff
	}
	groups[15].set(trits[0]|trits[1]<<32, trits[2]|trits[3]<<32, scale, 0)
}

// nextTrits takes the leading digit, less one, off each lane, which is a fraction in base 3.
func (x *lanes) nextTrits() lanes {
	const evenLanes = 0x00ff00ff00ff00ff
	even, odd := (*x&evenLanes)*3, (*x>>8&evenLanes)*3
	*x = even&evenLanes | odd&evenLanes<<8
	return (even>>8&evenLanes | odd&^evenLanes).minus(1)
}

// tq2_0: 2-bit codes 64, scale 2.
func unpackTQ2_0(groups []group, block []byte) {
	scale := loadHalf(block[64:])
	for i := range groups {
		a, b := crumbsOfGroup(block, i)
		groups[i].set(a.minus(1), b.minus(1), scale, 0)
	}
}
