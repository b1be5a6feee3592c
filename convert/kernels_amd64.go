//go:build !noasm

package convert

import "golang.org/x/sys/cpu"

var hasAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasF16C

var fastestSearches = func() *searchKernels {
	if hasAVX2 {
		return avx2Searches
	}
	return portableSearches
}()

// accelerate returns kernels that give the same bits as the portable ones, with AVX2 and F16C if there are such.
func accelerate(portable kernelSet) kernelSet {
	if !hasAVX2 {
		return portable
	}
	set := portableKernels(expandGroupsAVX2).withSearches(avx2Searches)
	for p, vectors := range map[pair]kernel{
		{Float64, Float32}:      float64ToFloat32AVX2,
		{Float16, Float32}:      float16ToFloat32AVX2,
		{Float16, Float64}:      float16ToFloat64AVX2,
		{BFloat16, Float32}:     bfloat16ToFloat32AVX2,
		{BFloat16, Float16}:     bfloat16ToFloat16AVX2,
		{Float8E4M3FN, Float32}: e4m3fnToFloat32AVX2,
		{Float8E5M2, Float32}:   e5m2ToFloat32AVX2,
		{Float32, Float64}:      float32ToFloat64AVX2,
		{Float32, Float16}:      float32ToFloat16AVX2,
		{Float32, BFloat16}:     float32ToBFloat16AVX2,
		{Float32, Float8E4M3FN}: e4m3fn.fromFloat32AVX2,
		{Float32, Float8E5M2}:   e5m2.fromFloat32AVX2,
	} {
		set[p] = withTail(p, vectors, portable[p])
	}
	for t, dequantize := range map[DType]kernel{
		Q4_0: dequantizeQ4_0AVX2, Q4_1: dequantizeQ4_1AVX2, Q5_0: dequantizeQ5_0AVX2, Q5_1: dequantizeQ5_1AVX2,
		Q8_0: dequantizeQ8_0AVX2, IQ4NL: dequantizeIQ4NLAVX2, IQ4XS: dequantizeIQ4XSAVX2,
		MXFP4: dequantizeMXFP4AVX2, NVFP4: dequantizeNVFP4AVX2,
		Q2K: dequantizeQ2KAVX2, Q3K: dequantizeQ3KAVX2, Q4K: dequantizeQ4KAVX2, Q5K: dequantizeQ5KAVX2, Q6K: dequantizeQ6KAVX2,
	} {
		set[pair{t, Float32}] = dequantize
	}
	for t, quantize := range map[DType]finiteQuantizer{
		Q8_0: quantizeQ8_0AVX2, Q4_0: quantizeQ4_0AVX2, Q4_1: quantizeQ4_1AVX2, Q5_0: quantizeQ5_0AVX2, Q5_1: quantizeQ5_1AVX2,
	} {
		set[pair{Float32, t}] = withNonFinite(t, quantize, portable[pair{Float32, t}])
	}
	return set
}

// vectorElements divides the number of elements that a kernel of floats_amd64.s is given.
const vectorElements = 16

// withTail leaves to tail the elements that do not fill a vector.
func withTail(p pair, vectors, tail kernel) kernel {
	srcSize, dstSize := p.from.Block().Bytes, p.to.Block().Bytes
	return func(dst, src []byte) {
		n := len(src) / srcSize &^ (vectorElements - 1)
		vectors(dst[:n*dstSize], src[:n*srcSize])
		tail(dst[n*dstSize:], src[n*srcSize:])
	}
}

// A finiteQuantizer stops before the first block that has an infinity or a NaN, and returns how many it did.
type finiteQuantizer func(dst, src []byte) (blocks int)

// withNonFinite leaves to rare the blocks that finite stops at.
func withNonFinite(t DType, finite finiteQuantizer, rare kernel) kernel {
	srcSize, dstSize := len(floatBlock{}), t.Block().Bytes
	return func(dst, src []byte) {
		for len(src) > 0 {
			n := finite(dst, src)
			if n*srcSize < len(src) {
				rare(dst[n*dstSize:][:dstSize], src[n*srcSize:][:srcSize])
				n++
			}
			dst, src = dst[n*dstSize:], src[n*srcSize:]
		}
	}
}

func (f minifloat) fromFloat32AVX2(dst, src []byte) {
	float32ToMinifloatAVX2(dst, src, 23-f.mantissaBits, f.smallestNormal(), f.rounder(), f.overflow, f.nan)
}

// In floats_amd64.s.

func float64ToFloat32AVX2(dst, src []byte)
func float16ToFloat32AVX2(dst, src []byte)
func float16ToFloat64AVX2(dst, src []byte)
func bfloat16ToFloat32AVX2(dst, src []byte)
func bfloat16ToFloat16AVX2(dst, src []byte)
func e4m3fnToFloat32AVX2(dst, src []byte)
func e5m2ToFloat32AVX2(dst, src []byte)
func float32ToFloat64AVX2(dst, src []byte)
func float32ToFloat16AVX2(dst, src []byte)
func float32ToBFloat16AVX2(dst, src []byte)
func float32ToMinifloatAVX2(dst, src []byte, shift, smallestNormal, rounder, overflow, nan uint32)

// In dequantize_amd64.s.

func expandGroupsAVX2(dst []byte, groups []group)
func dequantizeQ4_0AVX2(dst, src []byte)
func dequantizeQ4_1AVX2(dst, src []byte)
func dequantizeQ5_0AVX2(dst, src []byte)
func dequantizeQ5_1AVX2(dst, src []byte)
func dequantizeQ8_0AVX2(dst, src []byte)
func dequantizeIQ4NLAVX2(dst, src []byte)
func dequantizeIQ4XSAVX2(dst, src []byte)
func dequantizeMXFP4AVX2(dst, src []byte)
func dequantizeNVFP4AVX2(dst, src []byte)

// In dequantize_k_amd64.s.

func dequantizeQ2KAVX2(dst, src []byte)
func dequantizeQ3KAVX2(dst, src []byte)
func dequantizeQ4KAVX2(dst, src []byte)
func dequantizeQ5KAVX2(dst, src []byte)
func dequantizeQ6KAVX2(dst, src []byte)

// In quantize_amd64.s.

func quantizeQ8_0AVX2(dst, src []byte) (blocks int)
func quantizeQ4_0AVX2(dst, src []byte) (blocks int)
func quantizeQ4_1AVX2(dst, src []byte) (blocks int)
func quantizeQ5_0AVX2(dst, src []byte) (blocks int)
func quantizeQ5_1AVX2(dst, src []byte) (blocks int)
