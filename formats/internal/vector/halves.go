package vector

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// Half is a type of 16-bit floats.
type Half int

// The types.
const (
	Float16 Half = iota
	BFloat16
)

// HalfStep is the number of bytes that [Half.Mix] takes at a time.
const HalfStep = 32

// Mix is [Mix] in float32 and in one pass, for terms and a result of type h. Their length is a multiple of [HalfStep].
func (h Half) Mix(dst []byte, terms [][]byte, weights []float32) {
	_ = terms[0]
	for _, term := range terms {
		_ = term[:len(dst):len(term)]
	}
	fastest.mixHalves(h, dst[:len(dst)/HalfStep*HalfStep], terms, weights[:len(terms)])
}

func mixHalves(h Half, dst []byte, terms [][]byte, weights []float32) {
	for at := 0; at < len(dst); at += 2 {
		sum := float32(math.Copysign(0, -1)) // Adding to +0 would turn -0 into that.
		for k, term := range terms {
			sum += float32(weights[k] * h.widen(binary.LittleEndian.Uint16(term[at:])))
		}
		binary.LittleEndian.PutUint16(dst[at:], h.narrow(sum))
	}
}

func (h Half) widen(bits uint16) float32 {
	if h == Float16 {
		return float16.Frombits(bits).Float32()
	}
	return math.Float32frombits(uint32(bits) << 16)
}

// narrow rounds to nearest even. A NaN that was computed from bfloat16 has no low bits to round.
func (h Half) narrow(value float32) uint16 {
	if h == Float16 {
		return float16.Fromfloat32(value).Bits()
	}
	bits := math.Float32bits(value)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
