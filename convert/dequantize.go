package convert

import (
	"math"
	"sync"

	"github.com/x448/float16"
)

const groupElements = 16

// A group is the form that ggml's block types have in common: 16 small integers,
// each worth scale*code - bias. Dequantizing unpacks blocks into groups, eight
// codes at a time, and one kernel for all types expands those into floats.
type group struct {
	codes       [groupElements]byte // signed
	scale, bias float32
}

func (g *group) set(first, second lanes, scale, bias float32) {
	le.PutUint64(g.codes[:8], uint64(first))
	le.PutUint64(g.codes[8:], uint64(second))
	g.scale, g.bias = scale, bias
}

type (
	// An unpacker fills the groups of one block. It multiplies the factors of a
	// scale in ggml's order, which decides the sign of a zero.
	unpacker func(groups []group, block []byte)
	// An expander writes the values of groups as float32.
	expander func(dst []byte, groups []group)
)

var unpackers = map[DType]unpacker{
	Q2_0: unpackQ2_0, Q4_0: unpackQ4_0, Q4_1: unpackQ4_1, Q5_0: unpackQ5_0, Q5_1: unpackQ5_1, Q8_0: unpackQ8_0,
	Q2K: unpackQ2K, Q3K: unpackQ3K, Q4K: unpackQ4K, Q5K: unpackQ5K, Q6K: unpackQ6K, Q8K: unpackQ8K,
	IQ1S: unpackIQ1S, IQ1M: unpackIQ1M, IQ2XXS: unpackIQ2XXS, IQ2XS: unpackIQ2XS, IQ2S: unpackIQ2S,
	IQ3XXS: unpackIQ3XXS, IQ3S: unpackIQ3S, IQ4NL: unpackIQ4NL, IQ4XS: unpackIQ4XS,
	TQ1_0: unpackTQ1_0, TQ2_0: unpackTQ2_0, MXFP4: unpackMXFP4, NVFP4: unpackNVFP4,
}

type groupBuffer [batchElements / groupElements]group

var groupBuffers = sync.Pool{New: func() any { return new(groupBuffer) }}

func dequantizer(t DType, unpack unpacker, expand expander) kernel {
	blockBytes, blockGroups := t.Block().Bytes, t.Block().Elements/groupElements
	return func(dst, src []byte) {
		groups := groupBuffers.Get().(*groupBuffer)
		defer groupBuffers.Put(groups)
		for len(src) > 0 {
			n := 0
			for ; n < len(groups) && len(src) > 0; n += blockGroups {
				unpack(groups[n:n+blockGroups], src[:blockBytes])
				src = src[blockBytes:]
			}
			expand(dst[:4*groupElements*n], groups[:n])
			dst = dst[4*groupElements*n:]
		}
	}
}

func expandGroups(dst []byte, groups []group) {
	for i := range groups {
		g, out := &groups[i], (*[4 * groupElements]byte)(dst[4*groupElements*i:])
		scale, bias := g.scale, g.bias
		// The conversion keeps the compiler from fusing the two operations.
		put := func(j int) { storeFloat32(out[4*j:4*j+4], float32(scale*codeValues[g.codes[j]])-bias) }
		for j := 0; j <= groupElements-4; j += 4 {
			put(j)
			put(j + 1)
			put(j + 2)
			put(j + 3)
		}
	}
}

// codeValues is quicker than converting each signed byte.
var codeValues = func() (values [256]float32) {
	for code := range values {
		values[code] = float32(int8(code))
	}
	return values
}()

// loadHalf reads a block's float16 field. Like ggml, it quiets a NaN.
func loadHalf(b []byte) float32 { return float16.Frombits(le.Uint16(b)).Float32() }

// dequantizeQ1_0 needs no groups: each bit chooses between the scale and its negation.
func dequantizeQ1_0(dst, src []byte) {
	for ; len(src) > 0; src = src[18:] {
		negative := uint64(math.Float32bits(loadHalf(src))^sign32) * (1<<32 + 1)
		pairs := [4]uint64{negative, negative ^ sign32, negative ^ sign32<<32, negative ^ sign32 ^ sign32<<32}
		for _, bits := range src[2:18] {
			out := (*[32]byte)(dst)
			le.PutUint64(out[0:], pairs[bits&3])
			le.PutUint64(out[8:], pairs[bits>>2&3])
			le.PutUint64(out[16:], pairs[bits>>4&3])
			le.PutUint64(out[24:], pairs[bits>>6])
			dst = dst[32:]
		}
	}
}
