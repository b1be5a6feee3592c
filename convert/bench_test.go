package convert

import "testing"

const benchElements = 1 << 20

// benchInput returns weights of type t. A type that ztfs cannot write gets bytes
// below 64, in which every scale is finite and no block leads to subnormals.
func benchInput(b *testing.B, t DType) []byte {
	random := seeded()
	if _, ok := New(Float32, t); ok {
		weights := make([]float32, benchElements)
		for i := range weights {
			weights[i] = float32(random.NormFloat64() * 0.02)
		}
		return fastest.run(b, pair{Float32, t}, float32Bytes(weights...))
	}
	src := make([]byte, t.Block().bytesOf(benchElements))
	for i := range src {
		src[i] = byte(16 + random.IntN(48))
	}
	return src
}

func BenchmarkConvert(b *testing.B) {
	pairs := []pair{
		{BFloat16, Float16}, {Float16, BFloat16}, {Float8E4M3FN, BFloat16}, {Float64, Float16},
		{Float16, Q8_0}, {BFloat16, Q4_0}, {Q4K, Float16},
	}
	for _, p := range allPairs() {
		if (p.from == Float32) != (p.to == Float32) {
			pairs = append(pairs, p)
		}
	}
	for _, p := range pairs {
		b.Run(p.String(), func(b *testing.B) {
			c, _ := New(p.from, p.to)
			dst, src := make([]byte, p.to.Block().bytesOf(benchElements)), benchInput(b, p.from)
			b.SetBytes(int64(len(dst)))
			for b.Loop() {
				c.Convert(dst, src)
			}
		})
	}
}

func BenchmarkCheck(b *testing.B) {
	c, _ := New(Float32, Float16)
	src := benchInput(b, Float32)
	dst := fastest.run(b, c.pair, src)
	b.SetBytes(int64(len(dst)))
	for b.Loop() {
		_ = c.Check(dst, src)
	}
}

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		New(Q4K, Float16)
	}
}
