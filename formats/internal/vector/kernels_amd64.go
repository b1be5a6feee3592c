//go:build !noasm

package vector

import "golang.org/x/sys/cpu"

// lanes is the number of float32 values in a vector.
const lanes = 8

func accelerate(portable kernels) kernels {
	if !cpu.X86.HasAVX2 {
		return portable
	}
	return kernels{
		unpack: unpackVectors,
		nibbles: func(dst []float32, words []byte, shift int, values *[16]float32) {
			n := len(dst) &^ (lanes - 1)
			nibblesAVX2(dst[:n], words, shift, values)
			nibbles(dst[n:], words[4*n:], shift, values)
		},
		apply: func(op Op, x, operands []float32, run int) {
			[...]func(x, operands []float32, run int){Add: addAVX2, Subtract: subtractAVX2, Multiply: multiplyAVX2, Divide: divideAVX2}[op](x, operands, run)
		},
		gather: func(dst, values []float32, index []byte) {
			n := len(dst) &^ (lanes - 1)
			gatherAVX2(dst[:n], values, index)
			gather(dst[n:], values, index[4*n:])
		},
		mix: func(dst []float32, terms [][]float32, weights []float64) {
			n := len(dst) &^ (2*lanes - 1)
			mixAVX2(dst[:n], terms, weights)
			mixFrom(n, dst, terms, weights)
		},
		addProduct: addProductAVX2,
	}
}

// unpackPlan is a [Packing] as vectors.
type unpackPlan struct {
	bytes, shifts      [lanes]uint32 // the two bytes that hold a lane's code, and where in them it starts
	values             [16]float32
	mask, flip, offset int32
	step               int
	lookUp             bool
}

func unpackVectors(dst []float32, src []byte, p *Packing) {
	// A step loads eight bytes, however few it uses.
	steps := min(len(dst)/lanes, max(len(src)-8+p.Bits, 0)/p.Bits)
	if len(p.Values) > 16 {
		steps = 0
	}
	plan := unpackPlan{mask: 1<<p.Bits - 1, flip: p.Flip, offset: p.Offset, step: p.Bits, lookUp: p.Values != nil}
	copy(plan.values[:], p.Values)
	for i := range lanes {
		at := uint32(p.bit(i))
		plan.bytes[i], plan.shifts[i] = at/8*0x0101+0x0100, at%8
	}
	unpackAVX2(dst[:steps*lanes], src, &plan)
	unpack(dst[steps*lanes:], src[steps*p.Bits:], p)
}

// These take whole vectors.

//go:noescape
func unpackAVX2(dst []float32, src []byte, plan *unpackPlan)
func nibblesAVX2(dst []float32, words []byte, shift int, values *[16]float32)
func gatherAVX2(dst, values []float32, index []byte)
func mixAVX2(dst []float32, terms [][]float32, weights []float64)

// These take any length, so that a NaN comes out the same wherever a read starts.

func addAVX2(x, operands []float32, run int)
func subtractAVX2(x, operands []float32, run int)
func multiplyAVX2(x, operands []float32, run int)
func divideAVX2(x, operands []float32, run int)
func addProductAVX2(dst, left, right []float32, stride int, scale float32)
