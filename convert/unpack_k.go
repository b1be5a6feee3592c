package convert

// The k-quants: 256 elements, whose groups have integer scales under one float16.
// Above each unpacker is its block, with the sizes of the fields in bytes.

// crumbsOfGroup returns group i's 2-bit fields of 64 bytes. Each half holds 128
// elements, the first 32 in its lowest bits.
func crumbsOfGroup(crumbs []byte, i int) (first, second lanes) {
	a, b := loadLanes(crumbs[i&8*4+i&1*16:])
	return a.field(i&6, 2), b.field(i&6, 2)
}

// bitsOfGroup returns group i's bits of 32 bytes, which hold the first 32 elements in their lowest bits.
func bitsOfGroup(bits []byte, i int) (first, second lanes) {
	a, b := loadLanes(bits[i&1*16:])
	return a.field(i>>1, 1), b.field(i>>1, 1)
}

// q2_k: group scales and biases 16, codes 64, scale 2, bias 2.
func unpackQ2K(groups []group, block []byte) {
	scale, bias := loadHalf(block[80:]), loadHalf(block[82:])
	for i, factors := range block[:16] {
		a, b := crumbsOfGroup(block[16:], i)
		groups[i].set(a, b, scale*codeValues[factors&15], bias*codeValues[factors>>4])
	}
}

// q3_k: third bits 32, low bits 64, 6-bit group scales 12, scale 2.
func unpackQ3K(groups []group, block []byte) {
	scale := loadHalf(block[108:])
	for i := range groups {
		factor := block[96+i&7]>>(i>>3*4)&15 | block[104+i&3]>>(i>>2*2)&3<<4
		a, b := crumbsOfGroup(block[32:], i)
		highA, highB := bitsOfGroup(block, i)
		groups[i].set((a | highA<<2).minus(4), (b | highB<<2).minus(4), scale*codeValues[factor-32], 0)
	}
}

// q4_k: scale 2, bias 2, 6-bit scales and biases 12, nibbles 128.
func unpackQ4K(groups []group, block []byte) { unpackNibblesK(groups, block, block[16:]) }

// q5_k: scale 2, bias 2, 6-bit scales and biases 12, fifth bits 32, nibbles 128.
func unpackQ5K(groups []group, block []byte) {
	unpackNibblesK(groups, block, block[48:])
	for i := range groups {
		g := &groups[i]
		a, b := loadLanes(g.codes[:])
		highA, highB := bitsOfGroup(block[16:], i)
		g.set(a|highA<<4, b|highB<<4, g.scale, g.bias)
	}
}

func unpackNibblesK(groups []group, block, nibbles []byte) {
	scale, bias := loadHalf(block), loadHalf(block[2:])
	// The first four scales and biases have a byte each, and lend its top bits to the last four.
	scales, biases, rest := lanes(le.Uint32(block[4:])), lanes(le.Uint32(block[8:])), lanes(le.Uint32(block[12:]))
	scales = scales.field(0, 6) | (rest.field(0, 4)|scales.field(6, 2)<<4)<<32
	biases = biases.field(0, 6) | (rest.field(4, 4)|biases.field(6, 2)<<4)<<32
	for i := range groups {
		a, b := loadLanes(nibbles[i>>2*32+i&1*16:])
		lane := i >> 1 & 7 * 8
		groups[i].set(a.field(i&2*2, 4), b.field(i&2*2, 4), scale*codeValues[byte(scales>>lane)], bias*codeValues[byte(biases>>lane)])
	}
}

// q6_k: nibbles 128, high bits 64, signed group scales 16, scale 2.
func unpackQ6K(groups []group, block []byte) {
	scale := loadHalf(block[208:])
	for i, factor := range block[192:208] {
		a, b := loadLanes(block[i&8*8+i&3*16:])
		highA, highB := crumbsOfGroup(block[128:], i)
		a, b = a.field(i&4, 4)|highA<<4, b.field(i&4, 4)|highB<<4
		groups[i].set(a.minus(32), b.minus(32), scale*codeValues[factor], 0)
	}
}
