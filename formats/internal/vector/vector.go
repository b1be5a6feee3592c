// Package vector holds the float32 kernels of quantizing, dequantizing and merging.
//
// Each has a portable form and a vector form that give the same bits, except that a
// NaN's payload may differ. No multiply is fused with an add: the conversions
// around products below forbid that to the compiler, which would do so on arm64.
package vector

import "unsafe"

// Floats returns little-endian bytes as the float32 values that they hold, without a copy.
func Floats(b []byte) []float32 {
	if len(b) < 4 {
		return nil // A pointer to a float must have room for one.
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/4)
}

// Bytes undoes [Floats].
func Bytes(f []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(f))), 4*len(f))
}

// kernels are the functions that a processor may have faster forms of. They trust their arguments.
type kernels struct {
	unpack     func(dst []float32, src []byte, p *Packing)
	apply      func(op Op, x, operands []float32, run int)
	gather     func(dst, values []float32, index []byte)
	mix        func(dst []float32, terms [][]float32, weights []float64)
	mixHalves  func(h Half, dst []byte, terms [][]byte, weights []float32)
	addProduct func(dst, left, right []float32, stride int, scale float32)

	hadamard func(x []float32, group int)

	largest  func(dst, x []float32, run int)
	packE2M1 func(dst []byte, x []float32)

	transpose        func(dst []byte, dstStride int, src []byte, srcStride, rows, columns int)
	transposeNibbles func(rows []byte, stride, columns int)
}

var (
	portable = kernels{
		unpack, apply, gather, mix, mixHalves, addProduct, hadamard, largest, packE2M1, transpose, transposeNibbles,
	}
	fastest = accelerate(portable)
)
