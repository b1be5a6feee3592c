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

// blocksForDigest gives a type with a grid at least 16 lookups for each point, to reach them all.
func blocksForDigest(t DType) []byte {
	points := map[DType]int{IQ1S: 2048, IQ1M: 2048, IQ2S: 1024, IQ2XS: 512, IQ3S: 512}[t]
	return roughBytes(t.Block().bytesOf(8 * 16 * max(points, 256)))
}

// The digests are of what ggml's dequantize_row_* functions give. NaNs count
// as one value, because the sign of 0*infinity depends on the processor.
func TestDequantizersMatchGGML(t *testing.T) {
	for from, want := range map[DType]string{
		IQ1M:   "d50c3d8875a9c6e2",
		IQ1S:   "b3aef6ab09cd0669",
		IQ2S:   "4faf8fe91d54e43e",
		IQ2XS:  "7592a8cae4a16af5",
		IQ2XXS: "625e8a48c3f456d6",
		IQ3S:   "d5585c109554017d",
		IQ3XXS: "cfc5aa712612787b",
		IQ4NL:  "901e72de59762d1c",
		IQ4XS:  "323ffc00147c19dc",
		MXFP4:  "75e9370f6319a0f5",
		NVFP4:  "7f79d5d7745d8938",
		Q1_0:   "5386021493ec7c5e",
		Q2_0:   "6603d2a21f4f416a",
		Q2K:    "f467009eac6ad9bd",
		Q3K:    "4d88e094a4af2121",
		Q4_0:   "a8904d0d8128f9d0",
		Q4_1:   "0e252aa4be8ce8b0",
		Q4K:    "da0cd9d84eeaead4",
		Q5_0:   "83f425da662fcbdd",
		Q5_1:   "7f6c44fc6026d7ed",
		Q5K:    "73428ba4628bf163",
		Q6K:    "ea08d00a86a3123e",
		Q8_0:   "09ac98e39be73e38",
		Q8K:    "9db856635a8c7a3d",
		TQ1_0:  "0671adcc6f62a716",
		TQ2_0:  "6f7b234648077aaf",
	} {
		src := blocksForDigest(from)
		for _, set := range []kernelSet{portable, fastest} {
			floats := set.run(t, pair{from, Float32}, src)
			for b := floats; len(b) > 0; b = b[4:] {
				if isNaN32(le.Uint32(b)) {
					le.PutUint32(b, quietNaN32)
				}
			}
			assert.Equal(t, want, digest(floats), from)
		}
	}
}

// floatsForDigest has blocks of every magnitude, and coarse ones that are full of ties.
func floatsForDigest() []byte {
	random := seeded()
	values := make([]float32, 1<<17)
	for i := range values {
		block := i / 32
		steps := 4 << (block % 21)
		values[i] = float32(math.Ldexp(float64(random.IntN(2*steps+1)-steps)/float64(steps), block%277-149))
	}
	return float32Bytes(values...)
}

// The digests are of what ggml's quantize_row_*_ref functions give on x86-64.
func TestQuantizersMatchGGML(t *testing.T) {
	src := floatsForDigest()
	for to, want := range map[DType]string{
		Q8_0: "813e3dbf193276b4",
		Q4_0: "2a729f4b6c2a60d5",
		Q4_1: "eb3e75b51e012a13",
		Q5_0: "f890a5360b34e0a7",
		Q5_1: "9536e5b30e6cdb99",
		Q1_0: "d8dc55f25f751579",
	} {
		for _, set := range []kernelSet{portable, fastest} {
			assert.Equal(t, want, digest(set.run(t, pair{Float32, to}, src)), to)
		}
	}
}
