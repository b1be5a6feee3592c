package convert

import (
	"math"
	"math/bits"

	"github.com/x448/float16"
)

// The block types whose codes index a codebook. Above each unpacker is its
// block, with the sizes of the fields in bytes.

// iq4_nl: scale 2, nibbles 16.
func unpackIQ4NL(groups []group, block []byte) {
	lookUpNibbles(groups, block[2:], &iq4Levels, loadHalf(block))
}

// iq4_xs: scale 2, high bits of eight 6-bit scales 2, their low bits 4, nibbles 128.
func unpackIQ4XS(groups []group, block []byte) {
	scale, high, low := loadHalf(block), le.Uint16(block[2:]), le.Uint32(block[4:])
	for i := range 8 {
		factor := byte(low>>(4*i)&15) | byte(high>>(2*i)&3)<<4
		lookUpNibbles(groups[2*i:], block[8+16*i:], &iq4Levels, scale*codeValues[factor-32])
	}
}

// mxfp4: exponent 1, nibbles 16.
func unpackMXFP4(groups []group, block []byte) {
	lookUpNibbles(groups, block[1:], &fp4Levels, mxfp4Scales[block[0]])
}

func lookUpNibbles(groups []group, nibbles []byte, levels *[16]int8, scale float32) {
	low, high := &groups[0], &groups[1]
	low.scale, low.bias, high.scale, high.bias = scale, 0, scale, 0
	for j, both := range (*[16]byte)(nibbles) {
		low.codes[j], high.codes[j] = byte(levels[both&15]), byte(levels[both>>4])
	}
}

// nvfp4: group scales 4, nibbles 32. Byte j of a group has elements j and j+8.
func unpackNVFP4(groups []group, block []byte) {
	for i := range groups {
		g := &groups[i]
		g.scale, g.bias = nvfp4Scales[block[i]], 0
		for j, both := range (*[8]byte)(block[4+8*i:]) {
			g.codes[j], g.codes[j+8] = byte(fp4Levels[both&15]), byte(fp4Levels[both>>4])
		}
	}
}

// These scales are halved, as fp4Levels are doubled. ggml gives neither a NaN.
var mxfp4Scales, nvfp4Scales = func() (mx, nv [256]float32) {
	for code := range 256 {
		mx[code] = float32(math.Ldexp(0.5, code-127))
		nv[code] = finiteValue(uint32(code&0x7f), e4m3fn.mantissaBits, e4m3fn.bias) / 2
	}
	nv[0x7f] = 0
	return mx, nv
}()

// evenSigns takes seven signs from the low bits of x and adds the eighth, which makes their count even.
func evenSigns(x uint32) byte { return byte(x&127) | byte(bits.OnesCount32(x&127))<<7 }

// oddFactor returns 2n+1 for the n in the low four bits of x.
func oddFactor(x byte) float32 { return codeValues[x&15*2+1] }

// iq2_xxs: scale 2, then for each 32 elements: indexes 4, signs and scale 4.
func unpackIQ2XXS(groups []group, block []byte) {
	scale := loadHalf(block) / 8
	for i := range groups {
		run := block[2+i>>1*8:][:8]
		indexes, signs := run[i&1*2:], le.Uint32(run[4:])>>(i&1*14)
		a, b := iq2xxsGrid[indexes[0]], iq2xxsGrid[indexes[1]]
		groups[i].set(a.negate(evenSigns(signs)), b.negate(evenSigns(signs>>7)), scale*oddFactor(run[7]>>4), 0)
	}
}

// iq2_xs: scale 2, 9-bit indexes under 7 signs 64, group scales 8.
func unpackIQ2XS(groups []group, block []byte) {
	scale := loadHalf(block) / 8
	for i := range groups {
		codes := le.Uint32(block[2+4*i:])
		a, b := iq2xsGrid[codes&511].negate(evenSigns(codes>>9)), iq2xsGrid[codes>>16&511].negate(evenSigns(codes>>25))
		groups[i].set(a, b, scale*oddFactor(block[66+i>>1]>>(i&1*4)), 0)
	}
}

// iq2_s: scale 2, indexes 32, signs 32, high bits of the indexes 8, group scales 8.
func unpackIQ2S(groups []group, block []byte) {
	scale := loadHalf(block) / 8
	for i := range groups {
		indexes, signs, high := block[2+2*i:], block[34+2*i:], int(block[66+i>>1]>>(i&1*4))
		a, b := iq2sGrid[int(indexes[0])|high&3<<8], iq2sGrid[int(indexes[1])|high&12<<6]
		groups[i].set(a.negate(signs[0]), b.negate(signs[1]), scale*oddFactor(block[74+i>>1]>>(i&1*4)), 0)
	}
}

// iq3_xxs: scale 2, indexes 64, then for each 32 elements: signs and scale 4.
func unpackIQ3XXS(groups []group, block []byte) {
	scale := loadHalf(block) / 4
	for i := range groups {
		indexes, run := block[2+4*i:][:4], le.Uint32(block[66+i>>1*4:])
		signs := run >> (i & 1 * 14)
		a := iq3xxsGrid[indexes[0]] | iq3xxsGrid[indexes[1]]<<32
		b := iq3xxsGrid[indexes[2]] | iq3xxsGrid[indexes[3]]<<32
		groups[i].set(a.negate(evenSigns(signs)), b.negate(evenSigns(signs>>7)), scale*oddFactor(byte(run>>28)), 0)
	}
}

// iq3_s: scale 2, indexes 64, their high bits 8, signs 32, a scale for each 32 elements 4.
func unpackIQ3S(groups []group, block []byte) {
	scale := loadHalf(block)
	for i := range groups {
		indexes, high, signs := block[2+4*i:][:4], int(block[66+i>>1]>>(i&1*4)), block[74+2*i:]
		a := iq3sGrid[int(indexes[0])|high&1<<8] | iq3sGrid[int(indexes[1])|high&2<<7]<<32
		b := iq3sGrid[int(indexes[2])|high&4<<6] | iq3sGrid[int(indexes[3])|high&8<<5]<<32
		groups[i].set(a.negate(signs[0]), b.negate(signs[1]), scale*oddFactor(block[106+i>>2]>>(i&2*2)), 0)
	}
}

// iq1Codes returns a grid point in eighths, moved one eighth up, or down if down is 1.
func iq1Codes(low byte, high, down uint16) lanes {
	return iq1Grid[uint16(low)|high&7<<8].minus(7 + 2*lanes(down))
}

// iq1_s: scale 2, indexes 32, then for each 32 elements: high bits, scale and direction 2.
func unpackIQ1S(groups []group, block []byte) {
	scale := loadHalf(block) / 8
	for i := range groups {
		indexes, run := block[2+2*i:], le.Uint16(block[34+i&^1:])
		high, down := run>>(i&1*6), run>>15
		groups[i].set(iq1Codes(indexes[0], high, down), iq1Codes(indexes[1], high>>3, down), scale*oddFactor(byte(run>>12&7)), 0)
	}
}

// iq1_m: indexes 32, their high bits and directions 16, then four words that
// each have four 3-bit group scales under a nibble of the block's scale.
func unpackIQ1M(groups []group, block []byte) {
	words := le.Uint64(block[48:])
	half := words>>12&0xf | words>>24&0xf0 | words>>36&0xf00 | words>>48&0xf000
	scale := float16.Frombits(uint16(half)).Float32() / 8
	for i := range groups {
		indexes, high, factor := block[2*i:], uint16(block[32+i]), byte(words>>(i>>2*16+i&3*3)&7)
		groups[i].set(iq1Codes(indexes[0], high, high>>3&1), iq1Codes(indexes[1], high>>4, high>>7), scale*oddFactor(factor), 0)
	}
}
