//go:build !noasm

package vector

import (
	"slices"

	"golang.org/x/sys/cpu"
)

// lanes is the number of float32 values in a vector.
const lanes = 8

func accelerate(portable kernels) kernels {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasF16C {
		return portable
	}
	return kernels{
		unpack: unpackVectors,
		apply: func(op Op, x, operands []float32, run int) {
			[...]func(x, operands []float32, run int){Add: addAVX2, Subtract: subtractAVX2, Multiply: multiplyAVX2, Divide: divideAVX2}[op](x, operands, run)
		},
		gather: gatherVectors,
		mix: func(dst []float32, terms [][]float32, weights []float64) {
			n := len(dst) &^ (2*lanes - 1)
			mixAVX2(dst[:n], terms, weights)
			mixFrom(n, dst, terms, weights)
		},
		mixHalves: func(h Half, dst []byte, terms [][]byte, weights []float32) {
			[...]func([]byte, [][]byte, []float32){Float16: mixFloat16AVX2, BFloat16: mixBFloat16AVX2}[h](dst, terms, weights)
		},
		addProduct: addProductAVX2,
		hadamard:   hadamardVectors,
		largest:    largestVectors,
		packE2M1: func(dst []byte, x []float32) {
			n := len(dst) &^ (2*lanes - 1)
			packE2M1AVX2(dst[:n], x)
			packE2M1(dst[n:], x[2*n:])
		},
		transpose: transposeVectors,
		transposeNibbles: func(rows []byte, stride, columns int) {
			transposeNibblesAVX2(rows, stride, columns)
			transposeNibbles(rows[4*(columns&^(lanes-1)):], stride, columns%lanes)
		},
	}
}

func largestVectors(dst, x []float32, run int) {
	if run%lanes == 0 {
		whole := len(x) / run
		largestAVX2(dst[:whole], x, run)
		dst, x = dst[whole:], x[whole*run:]
	}
	for i := range dst {
		part := x[i*run : min((i+1)*run, len(x))]
		n := len(part) &^ (lanes - 1)
		if n > 0 {
			largestAVX2(dst[i:i+1], part, n)
		}
		largest(dst[i:], part[n:], lanes)
	}
}

func hadamardVectors(x []float32, group int) {
	if group < 2*lanes {
		hadamard(x, group)
		return
	}
	// All stages of a run take place while it is in the first-level cache.
	for run := range slices.Chunk(x, max(group, 4096)) {
		hadamard16AVX2(run)
		for stride := 2 * lanes; stride < group; stride *= 4 {
			hadamardStageAVX2(run, stride)
		}
	}
}

func transposeVectors(dst []byte, dstStride int, src []byte, srcStride, rows, columns int) {
	height, width := rows&^(lanes-1), columns&^(lanes-1)
	for column := 0; column < width; column += lanes {
		transposeAVX2(dst[column*dstStride:], dstStride, src[4*column:], srcStride, rows)
	}
	if height < rows {
		transpose(dst[4*height:], dstStride, src[height*srcStride:], srcStride, rows-height, width)
	}
	if width < columns {
		transpose(dst[width*dstStride:], dstStride, src[4*width:], srcStride, rows, columns-width)
	}
}

// smallTable is few enough values that permuting each 32 of them in turn beats a gather from memory.
type smallTable [256]float32

func gatherVectors(dst, values []float32, index []byte) {
	n := len(dst) &^ (2*lanes - 1)
	if cpu.X86.HasAVX512F && len(values) <= len(smallTable{}) {
		var table smallTable
		permuteAVX512(dst[:n], &table, copy(table[:], values)-1, index)
	} else {
		gatherAVX2(dst[:n], values, index)
	}
	gather(dst[n:], values, index[4*n:])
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

//go:noescape
func permuteAVX512(dst []float32, table *smallTable, last int, index []byte)
func hadamard16AVX2(x []float32)
func hadamardStageAVX2(x []float32, stride int)
func largestAVX2(dst, x []float32, run int)
func packE2M1AVX2(dst []byte, x []float32)
func gatherAVX2(dst, values []float32, index []byte)
func mixAVX2(dst []float32, terms [][]float32, weights []float64)
func mixFloat16AVX2(dst []byte, terms [][]byte, weights []float32)
func mixBFloat16AVX2(dst []byte, terms [][]byte, weights []float32)

// These leave what is over a multiple of eight: rows of the first eight columns, or columns.

func transposeAVX2(dst []byte, dstStride int, src []byte, srcStride, rows int)
func transposeNibblesAVX2(rows []byte, stride, columns int)

// These take any length, so that a NaN comes out the same wherever a read starts.

func addAVX2(x, operands []float32, run int)
func subtractAVX2(x, operands []float32, run int)
func multiplyAVX2(x, operands []float32, run int)
func divideAVX2(x, operands []float32, run int)
func addProductAVX2(dst, left, right []float32, stride int, scale float32)
