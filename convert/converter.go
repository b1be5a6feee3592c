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
		{Float32, Q1_0}:         quantizer(Q1_0, quantizeQ1_0),
		{Float32, Q2_0}:         quantizer(Q2_0, quantizeQ2_0),
		{Float32, TQ1_0}:        quantizer(TQ1_0, quantizeTQ1_0),
		{Float32, TQ2_0}:        quantizer(TQ2_0, quantizeTQ2_0),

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
	return set.withSearches(portableSearches)
}

func copyBytes(dst, src []byte) { copy(dst, src) }

// Targets returns the types that others convert to.
func Targets() []DType {
	return []DType{
		Float64, Float32, Float16, BFloat16, Float8E4M3FN, Float8E5M2, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1,
		Q2K, Q3K, Q4K, Q5K, Q6K, IQ4NL, IQ4XS, MXFP4,
		IQ1S, IQ1M, IQ2XXS, IQ2XS, IQ2S, IQ3XXS, IQ3S, Q1_0, Q2_0, TQ1_0, TQ2_0,
	}
}

// Converter turns whole steps of one type into another, with the bits that NumPy, ml_dtypes
// and ggml give. For the k-quants, the iq types and mxfp4 it has a search of its own, whose
// bytes are the same on every processor. It is safe for concurrent use.
type Converter struct {
	pair
	elements, srcBytes, dstBytes int

	direct         kernel // nil when the conversion goes through float32
	decode, encode kernel

	// In a weighed converter, search takes the place of encode.
	importance *Importance
	search     searcher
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
func (c *Converter) Convert(dst, src []byte) { c.ConvertAt(dst, src, 0) }

// ConvertAt is Convert for a src that starts at the given step of its array, which only a weighed converter heeds.
func (c *Converter) ConvertAt(dst, src []byte, step int64) {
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
		if c.importance == nil {
			c.encode(dst[:n*c.dstBytes], floats)
		} else {
			c.encodeWeighed(dst[:n*c.dstBytes], floats, step*int64(c.elements))
		}
		step, steps, src, dst = step+int64(n), steps-n, src[n*c.srcBytes:], dst[n*c.dstBytes:]
	}
}

// batchElements is how many elements pass between two stages at a time: a
// multiple of every block, and few enough to stay in the first-level cache.
const batchElements = 2048

type floatBuffer [4 * batchElements]byte

// Buffers are pooled because whatever is passed to a func value escapes to the heap.
var floatBuffers = sync.Pool{New: func() any { return new(floatBuffer) }}
