package convert

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func digest(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:8])
}

// blocksForDigest is enough to reach every entry of the largest codebook.
func blocksForDigest(t DType) []byte { return roughBytes(t.Block().bytesOf(1 << 18)) }

// The digests are of what ggml's dequantize_row_* functions give. NaNs count
// as one value, because the sign of 0*infinity depends on the processor.
func TestDequantizersMatchGGML(t *testing.T) {
	for from, want := range map[DType]string{
		IQ1M:   "d50c3d8875a9c6e2",
		IQ1S:   "b3aef6ab09cd0669",
		IQ2S:   "e553a3ccd5394087",
		IQ2XS:  "ffe4191a7f00d172",
		IQ2XXS: "4d1338b7b7fb7ba4",
		IQ3S:   "b271eb8c70953ae4",
		IQ3XXS: "ccbe556fcedfbf91",
		IQ4NL:  "cbff33dfcb20e7af",
		IQ4XS:  "fb773f649f3be704",
		MXFP4:  "663788383125cd9b",
		NVFP4:  "b5f5f8baff03d0d4",
		Q1_0:   "eb2108483f50213c",
		Q2_0:   "62de12f1d3df8523",
		Q2K:    "1c54d81e3cd81321",
		Q3K:    "6a5e55c6de535281",
		Q4_0:   "726c589ae2c9bbc9",
		Q4_1:   "c3b0695b19fd443f",
		Q4K:    "c439145e29fb608b",
		Q5_0:   "0554ea2e7febcd78",
		Q5_1:   "b63536e614f60233",
		Q5K:    "e33ae5ca05333522",
		Q6K:    "09fba4acd6506c6a",
		Q8_0:   "20c5951da4df4052",
		Q8K:    "8d12692b5dcde44a",
		TQ1_0:  "8938bd389fcfd15c",
		TQ2_0:  "a4241888a50e703a",
	} {
		for _, set := range []kernelSet{portable, fastest} {
			floats := set.run(t, pair{from, Float32}, blocksForDigest(from))
			for b := floats; len(b) > 0; b = b[4:] {
				if isNaN32(le.Uint32(b)) {
					le.PutUint32(b, quietNaN32)
				}
			}
			assert.Equal(t, want, digest(floats), from)
		}
	}
}

// floatsForDigest has blocks of every magnitude, coarse ones that are full of ties, and some values that are not finite.
func floatsForDigest() []byte {
	random := seeded()
	values := make([]float32, 1<<17)
	for i := range values {
		block := i / 32
		steps := 4 << (block % 21)
		values[i] = float32(math.Ldexp(float64(random.IntN(2*steps+1)-steps)/float64(steps), block%277-149))
	}
	for i, bits := range []uint32{infinity32, sign32 | infinity32, quietNaN32, sign32 | quietNaN32} {
		for block := range 32 {
			values[32*(4*block+i+120)+block] = math.Float32frombits(bits)
		}
	}
	return float32Bytes(values...)
}

// The digests are of what ggml's quantize_row_*_ref functions give on x86-64.
func TestQuantizersMatchGGML(t *testing.T) {
	src := floatsForDigest()
	for to, want := range map[DType]string{
		Q8_0: "ea1d383a36d46d86",
		Q4_0: "f514b2481df9390f",
		Q4_1: "0270a25692b02c6b",
		Q5_0: "a7f14aa0c63b7316",
		Q5_1: "6ec19285109b756c",
	} {
		for _, set := range []kernelSet{portable, fastest} {
			assert.Equal(t, want, digest(set.run(t, pair{Float32, to}, src)), to)
		}
	}
}
