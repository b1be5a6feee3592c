// Package planes takes little-endian floats apart into runs of bytes that compress
// well, and puts them together again.
package planes

import "encoding/binary"

var le = binary.LittleEndian

// Layout parts values into a plane of exponents and one of fractions, each of
// which has its sign in the bit above it. Any bits survive the round trip.
type Layout struct {
	// Width is the bytes of a value, and Widths those of its exponent and its fraction.
	Width  int
	Widths [2]int
	// Split and Join take slices that all hold the same number of values.
	Split func(exponents, fractions, values []byte)
	Join  func(values, exponents, fractions []byte)
}

// The layouts.
var (
	BFloat16 = &Layout{2, [2]int{1, 1}, split16, join16}
	Float32  = &Layout{4, [2]int{1, 3}, split32, join32}
	Float64  = &Layout{8, [2]int{2, 7}, split64, join64}
)

// lanes repeats a 16-bit mask across a word.
const lanes = 0x0001000100010001

// gather packs the low bytes of four 16-bit lanes.
func gather(x uint64) uint32 {
	x = (x | x>>8) & 0x0000ffff0000ffff
	return uint32(x | x>>16)
}

// scatter undoes gather.
func scatter(packed uint32) uint64 {
	x := uint64(packed)
	x = (x | x<<16) & 0x0000ffff0000ffff
	return (x | x<<8) & (0xff * lanes)
}

func split16(exponents, fractions, values []byte) {
	i := 0
	for ; i+4 <= len(exponents); i += 4 {
		v := le.Uint64(values[2*i : 2*i+8])
		le.PutUint32(exponents[i:i+4], gather(v>>7&(0xff*lanes)))
		le.PutUint32(fractions[i:i+4], gather(v&(0x7f*lanes)|v>>8&(0x80*lanes)))
	}
	for ; i < len(exponents); i++ {
		v := le.Uint16(values[2*i:])
		exponents[i], fractions[i] = byte(v>>7), byte(v&0x7f|v>>8&0x80)
	}
}

func join16(values, exponents, fractions []byte) {
	done := join16Vectors(values, exponents, fractions)
	join16Portable(values[2*done:], exponents[done:], fractions[done:])
}

func join16Portable(values, exponents, fractions []byte) {
	i := 0
	for ; i+4 <= len(exponents); i += 4 {
		e, f := scatter(le.Uint32(exponents[i:i+4])), scatter(le.Uint32(fractions[i:i+4]))
		le.PutUint64(values[2*i:2*i+8], e<<7|f&(0x7f*lanes)|f&(0x80*lanes)<<8)
	}
	for ; i < len(exponents); i++ {
		f := uint16(fractions[i])
		le.PutUint16(values[2*i:], uint16(exponents[i])<<7|f&0x7f|f&0x80<<8)
	}
}

// pair repeats a 32-bit mask across a word.
const pair = 0x0000000100000001

// The wide loops below touch a whole word of fractions, and so stop short of the end.

func split32(exponents, fractions, values []byte) {
	i := 0
	for ; i+3 <= len(exponents); i += 2 {
		v := le.Uint64(values[4*i : 4*i+8])
		f := v&(0x7fffff*pair) | v>>8&(0x800000*pair)
		exponents[i], exponents[i+1] = byte(v>>23), byte(v>>55)
		le.PutUint64(fractions[3*i:3*i+8], f&0xffffff|f>>32<<24)
	}
	for ; i < len(exponents); i++ {
		v := le.Uint32(values[4*i:])
		exponents[i] = byte(v >> 23)
		copy(fractions[3*i:], []byte{byte(v), byte(v >> 8), byte(v>>16&0x7f | v>>24&0x80)})
	}
}

func join32(values, exponents, fractions []byte) {
	i := 0
	for ; i+3 <= len(exponents); i += 2 {
		f := le.Uint64(fractions[3*i : 3*i+8])
		f = f&0xffffff | f>>24<<32
		e := uint64(exponents[i])<<23 | uint64(exponents[i+1])<<55
		le.PutUint64(values[4*i:4*i+8], e|f&(0x7fffff*pair)|f&(0x800000*pair)<<8)
	}
	for ; i < len(exponents); i++ {
		low, high := uint32(le.Uint16(fractions[3*i:])), uint32(fractions[3*i+2])
		le.PutUint32(values[4*i:], uint32(exponents[i])<<23|low|high&0x7f<<16|high&0x80<<24)
	}
}

const fraction64 = 1<<52 - 1

func split64(exponents, fractions, values []byte) {
	for i := range len(values) / 8 {
		v := le.Uint64(values[8*i:])
		le.PutUint16(exponents[2*i:], uint16(v>>52&0x7ff))
		f := v&fraction64 | v>>63<<52
		le.PutUint32(fractions[7*i:], uint32(f))
		le.PutUint32(fractions[7*i+3:], uint32(f>>24))
	}
}

func join64(values, exponents, fractions []byte) {
	for i := range len(values) / 8 {
		f := uint64(le.Uint32(fractions[7*i:])) | uint64(le.Uint32(fractions[7*i+3:]))<<24
		le.PutUint64(values[8*i:], uint64(le.Uint16(exponents[2*i:]))<<52|f&fraction64|f>>52<<63)
	}
}
