package convert

import (
	"encoding/binary"
	"sync"
)

var le = binary.LittleEndian

// A kernel converts all of src, which is whole blocks, into dst, which has the matching length.
type kernel func(dst, src []byte)

type pair struct{ from, to DType }

// A kernelSet has a kernel from each source to float32 and from float32 to each
// target. Other pairs go through float32, unless they have a kernel of their own.
type kernelSet map[pair]kernel

// fastest holds the kernels that suit this processor.
var fastest = accelerate(portableKernels(expandGroups))

// portableKernels returns the kernels written in Go, with expand as the last stage of dequantizing.
func portableKernels(expand expander) kernelSet {
	set := kernelSet{
		{Float64, Float32}:      float64ToFloat32,
		{Float32, Float32}:      copyBytes,
		{Float16, Float32}:      float16ToFloat32,
		{BFloat16, Float32}:     bfloat16ToFloat32,
		{Float4E2M1FN, Float32}: float4ToFloat32,
		{Float6E2M3FN, Float32}: float6Widener(3, 1),
		{Float6E3M2FN, Float32}: float6Widener(2, 3),
		{Q1_0, Float32}:         dequantizeQ1_0,

		{Float32, Float64}:      float32ToFloat64,
		{Float32, Float16}:      float32ToFloat16,
		{Float32, BFloat16}:     float32ToBFloat16,
		{Float32, Float8E4M3FN}: e4m3fn.fromFloat32,
		{Float32, Float8E5M2}:   e5m2.fromFloat32,
		{Float32, Q8_0}:         quantizer(Q8_0, quantizeQ8_0),
		{Float32, Q4_0}:         quantizer(Q4_0, quantizeQ4_0),
		{Float32, Q4_1}:         quantizer(Q4_1, quantizeQ4_1),
		{Float32, Q5_0}:         quantizer(Q5_0, quantizeQ5_0),
		{Float32, Q5_1}:         quantizer(Q5_1, quantizeQ5_1),

		// Going through float32 would give these pairs other NaNs than NumPy and ml_dtypes do.
		{Float16, Float64}:  float16ToFloat64,
		{BFloat16, Float16}: bfloat16ToFloat16,
	}
	for t, values := range float8Values {
		set[pair{t, Float32}] = values.toFloat32
	}
	for t, unpack := range unpackers {
		set[pair{t, Float32}] = dequantizer(t, unpack, expand)
	}
	return set.withSearches(portableTiles)
}

func copyBytes(dst, src []byte) { copy(dst, src) }

// Targets returns the types that others convert to.
func Targets() []DType {
	return []DType{
		Float64, Float32, Float16, BFloat16, Float8E4M3FN, Float8E5M2, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1,
		Q2K, Q3K, Q4K, Q5K, Q6K, IQ4NL, IQ4XS, MXFP4,
	}
}

// Converter turns whole steps of one type into another, with the bits that NumPy, ml_dtypes
// and ggml give. For the k-quants, iq4_nl, iq4_xs and mxfp4 it has a search of its own, whose
// bytes are the same on every processor. It is safe for concurrent use.
type Converter struct {
	pair
	elements, srcBytes, dstBytes int

	direct         kernel // nil when the conversion goes through float32
	decode, encode kernel
}

// New returns a converter, or false when there is no such conversion. A target converts to itself unchanged.
func New(from, to DType) (*Converter, bool) { return fastest.converter(from, to) }

func (set kernelSet) converter(from, to DType) (*Converter, bool) {
	decode, encode := set[pair{from, Float32}], set[pair{Float32, to}]
	if decode == nil || encode == nil {
		return nil, false
	}
	src, dst := from.Block(), to.Block()
	elements := max(src.Elements, dst.Elements) // both are powers of two
	c := &Converter{
		pair:     pair{from, to},
		elements: elements,
		srcBytes: src.bytesOf(elements),
		dstBytes: dst.bytesOf(elements),
		direct:   set[pair{from, to}],
		decode:   decode,
		encode:   encode,
	}
	switch {
	case from == to:
		c.direct = copyBytes
	case from == Float64 && to.Kind() == KindFloat:
		c.decode = float64ToOddFloat32
	}
	return c, true
}

func (b Block) bytesOf(elements int) int { return elements / b.Elements * b.Bytes }

// Step returns the smallest run that is whole blocks on both sides.
func (c *Converter) Step() (elements, srcBytes, dstBytes int) {
	return c.elements, c.srcBytes, c.dstBytes
}

// Convert fills dst from src, which is whole steps. The two must not overlap,
// and need no alignment. It allocates nothing.
func (c *Converter) Convert(dst, src []byte) {
	steps := len(src) / c.srcBytes
	// The assembly trusts these lengths, so a short dst has to panic here.
	src, dst = src[:steps*c.srcBytes], dst[:steps*c.dstBytes:len(dst)]
	if c.direct != nil {
		c.direct(dst, src)
		return
	}
	buffer := floatBuffers.Get().(*floatBuffer)
	defer floatBuffers.Put(buffer)
	for steps > 0 {
		n := min(steps, batchElements/c.elements)
		floats := buffer[:4*n*c.elements]
		c.decode(floats, src[:n*c.srcBytes])
		c.encode(dst[:n*c.dstBytes], floats)
		steps, src, dst = steps-n, src[n*c.srcBytes:], dst[n*c.dstBytes:]
	}
}

// batchElements is how many elements pass between two stages at a time: a
// multiple of every block, and few enough to stay in the first-level cache.
const batchElements = 2048

type floatBuffer [4 * batchElements]byte

// Buffers are pooled because whatever is passed to a func value escapes to the heap.
var floatBuffers = sync.Pool{New: func() any { return new(floatBuffer) }}
