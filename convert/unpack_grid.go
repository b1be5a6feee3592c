package convert

import (
	"math/bits"

	"github.com/x448/float16"
)

// The block types whose indexes choose points of a grid. Above each unpacker is
// its block, with the sizes of the fields in bytes. A field of several small
// numbers is loaded whole and shifted down as the groups use it up.

// signs negates some lanes, none of which may be zero.
type signs struct{ flip, carry lanes }

func (s *signs) of(x lanes) lanes { return x ^ s.flip + s.carry }

// eightSigns has a bit for each lane. With sevenSigns, the last lane makes the count of negations even.
var eightSigns, sevenSigns = func() (eight [256]signs, seven [128]signs) {
	for b, carry := range bitLanes {
		eight[b] = signs{carry * 0xff, carry}
		if bits.OnesCount(uint(b))%2 == 0 {
			seven[b&127] = eight[b]
		}
	}
	return eight, seven
}()

// oddFactor returns 2n+1 for the n in the low four bits of x.
func oddFactor(x uint64) float32 { return codeValues[x&15*2+1] }

// iq2_xxs: scale 2, then for each 32 elements: indexes 4, signs and scale 4.
func unpackIQ2XXS(groups []group, block []byte) {
	g, b, scale := (*[16]group)(groups), (*[66]byte)(block), loadHalf(block)/8
	for i := range 8 {
		run := le.Uint64(b[2+8*i : 10+8*i])
		factor := scale * oddFactor(run>>60)
		point := func(n int) lanes { return sevenSigns[run>>(32+7*n)&127].of(iq2xxsGrid[byte(run>>(8*n))]) }
		g[2*i].set(point(0), point(1), factor, 0)
		g[2*i+1].set(point(2), point(3), factor, 0)
	}
}

// iq2_xs: scale 2, 9-bit indexes under 7 signs 64, group scales 8.
func unpackIQ2XS(groups []group, block []byte) {
	g, b, scale := (*[16]group)(groups), (*[74]byte)(block), loadHalf(block)/8
	point := func(word uint32) lanes { return sevenSigns[word>>9&127].of(iq2xsGrid[word&511]) }
	factors := le.Uint64(b[66:])
	for i := range g {
		words := le.Uint32(b[2+4*i : 6+4*i])
		g[i].set(point(words), point(words>>16), scale*oddFactor(factors), 0)
		factors >>= 4
	}
}

// iq2_s: scale 2, indexes 32, signs 32, high bits of the indexes 8, group scales 8.
func unpackIQ2S(groups []group, block []byte) {
	g, b, scale := (*[16]group)(groups), (*[82]byte)(block), loadHalf(block)/8
	high, factors := le.Uint64(b[66:]), le.Uint64(b[74:])
	for i := range g {
		first := eightSigns[b[34+2*i]].of(iq2sGrid[uint64(b[2+2*i])|high&3<<8])
		second := eightSigns[b[35+2*i]].of(iq2sGrid[uint64(b[3+2*i])|high&12<<6])
		g[i].set(first, second, scale*oddFactor(factors), 0)
		high, factors = high>>4, factors>>4
	}
}

// iq3_xxs: scale 2, indexes 64, then for each 32 elements: signs and scale 4.
func unpackIQ3XXS(groups []group, block []byte) {
	g, b, scale := (*[16]group)(groups), (*[98]byte)(block), loadHalf(block)/4
	for i := range 8 {
		indexes, run := (*[8]byte)(b[2+8*i:10+8*i]), le.Uint32(b[66+4*i:70+4*i])
		factor := scale * oddFactor(uint64(run>>28))
		points := func(n int) lanes {
			return sevenSigns[run>>(7*n)&127].of(iq3xxsGrid[indexes[2*n]] | iq3xxsGrid[indexes[2*n+1]]<<32)
		}
		g[2*i].set(points(0), points(1), factor, 0)
		g[2*i+1].set(points(2), points(3), factor, 0)
	}
}

// iq3_s: scale 2, indexes 64, their high bits 8, signs 32, a scale for each 32 elements 4.
func unpackIQ3S(groups []group, block []byte) {
	g, b, scale := (*[16]group)(groups), (*[110]byte)(block), loadHalf(block)
	factors := uint64(le.Uint32(b[106:]))
	for i := range 8 {
		indexes, high, signs := (*[8]byte)(b[2+8*i:10+8*i]), uint(b[66+i])<<8, (*[4]byte)(b[74+4*i:78+4*i])
		point := func(n int) lanes { return iq3sGrid[uint(indexes[n])|high>>n&256] }
		factor := scale * oddFactor(factors)
		g[2*i].set(eightSigns[signs[0]].of(point(0)|point(1)<<32), eightSigns[signs[1]].of(point(2)|point(3)<<32), factor, 0)
		g[2*i+1].set(eightSigns[signs[2]].of(point(4)|point(5)<<32), eightSigns[signs[3]].of(point(6)|point(7)<<32), factor, 0)
		factors >>= 4
	}
}

// iq1Point returns a point in eighths, moved one eighth up, or down if down is 1.
func iq1Point(low byte, high, down uint16) lanes {
	return iq1Grid[uint16(low)|high&7<<8].minus(7 + 2*lanes(down))
}

// iq1_s: scale 2, indexes 32, then for each 32 elements: high bits, scale and direction 2.
func unpackIQ1S(groups []group, block []byte) {
	g, b, scale := (*[16]group)(groups), (*[50]byte)(block), loadHalf(block)/8
	for i := range 8 {
		run := le.Uint16(b[34+2*i : 36+2*i])
		factor, down := scale*oddFactor(uint64(run>>12&7)), run>>15
		g[2*i].set(iq1Point(b[2+4*i], run, down), iq1Point(b[3+4*i], run>>3, down), factor, 0)
		g[2*i+1].set(iq1Point(b[4+4*i], run>>6, down), iq1Point(b[5+4*i], run>>9, down), factor, 0)
	}
}

// iq1_m: indexes 32, their high bits and directions 16, then four words that
// each have four 3-bit group scales under a nibble of the block's scale.
func unpackIQ1M(groups []group, block []byte) {
	g, b, words := (*[16]group)(groups), (*[56]byte)(block), le.Uint64(block[48:])
	factors := words&0xfff | words>>16&0xfff<<12 | words>>32&0xfff<<24 | words>>48&0xfff<<36
	scale := float16.Frombits(iq1mScale(words)).Float32() / 8
	for i := range g {
		high := uint16(b[32+i])
		g[i].set(iq1Point(b[2*i], high, high>>3&1), iq1Point(b[2*i+1], high>>4, high>>7), scale*oddFactor(factors&7), 0)
		factors >>= 3
	}
}

func iq1mScale(words uint64) uint16 {
	return uint16(words>>12&0xf | words>>24&0xf0 | words>>36&0xf00 | words>>48&0xf000)
}
