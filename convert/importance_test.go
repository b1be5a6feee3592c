package convert

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func weighedTargets() []DType {
	return slices.DeleteFunc(Targets(), func(t DType) bool { return !t.UsesImportance() })
}

// skewedImportance has a few columns that outweigh the others by far, and some that count for nothing.
func skewedImportance(n int) []float32 {
	random, importance := seeded(), make([]float32, n)
	for i := range importance {
		importance[i] = float32(1 + random.IntN(8))
		switch random.IntN(64) {
		case 0:
			importance[i] = 0
		case 1:
			importance[i] *= float32(int(1) << random.IntN(20))
		}
	}
	return importance
}

func weighedBytes(to DType, kernels *searchKernels, src []byte, importance *Importance, step int64) []byte {
	c, _ := New(Float32, to)
	dst := make([]byte, to.Block().bytesOf(len(src)/4))
	c.weighed(importance, kernels).ConvertAt(dst, src, step)
	return dst
}

// A reader may get one block from two machines, so these digests hold for every processor.
func TestWeighedSearchesGiveTheSameBytesEverywhere(t *testing.T) {
	src := slices.Concat(floatsForDigest()[1<<18:][:1<<14], float32Bytes(bellValues(1<<13, 0.02)...), roughBytes(1<<12))
	importance := NewImportance(skewedImportance(1024), int64(len(src)/4/1024), 1024)
	digests := map[DType]string{
		Q4_0: "4f91f64161363497", Q4_1: "6979498c49adf5d9", Q5_0: "8c8d936d17597f47", Q5_1: "1158f8f3368bdde3",
		Q2K: "c5ebaf25bc1f8e60", Q3K: "d17c96d36a44432d", Q4K: "1035443c13e345f4", Q5K: "a7088a4e3bb7fe3a",
		Q6K: "3e3f09edc03a5125", IQ4NL: "0dd73493349f25e5", IQ4XS: "bc94f7f3ddc0a864",
		IQ1S: "dc875528307465e9", IQ1M: "9da3c72887f5f4a3", IQ2XXS: "7c4eb214e33c18b7", IQ2XS: "4a5ccee2e9220ff9",
		IQ2S: "20928d7ff00d6b69", IQ3XXS: "8abcd0e7ac7046f2", IQ3S: "59d59f0f61dd90f5",
	}
	for _, to := range weighedTargets() {
		for _, kernels := range []*searchKernels{portableSearches, fastestSearches} {
			assert.Equal(t, digests[to], digest(weighedBytes(to, kernels, src, importance, 0)), to)
		}
	}
}

func TestEachExpertAndColumnHasItsOwnImportance(t *testing.T) {
	const experts, rows, columns = 3, 2, 768
	src, all := float32Bytes(bellValues(experts*rows*columns, 1)...), skewedImportance(experts*columns)
	stack := NewImportance(slices.Clone(all), rows, columns)
	for _, to := range weighedTargets() {
		var singly []byte
		for expert := range experts {
			own := NewImportance(slices.Clone(all[expert*columns:][:columns]), rows, columns)
			matrix := src[4*expert*rows*columns:][:4*rows*columns]
			singly = append(singly, weighedBytes(to, fastestSearches, matrix, own, 0)...)
		}
		require.Equal(t, singly, weighedBytes(to, fastestSearches, src, stack, 0), to)
		block := to.Block()
		rest := weighedBytes(to, fastestSearches, src[4*5*block.Elements:], stack, 5)
		require.Equal(t, singly[5*block.Bytes:], rest, to)
	}
}

func TestImportanceLowersTheErrorThatCounts(t *testing.T) {
	const rows, columns = 16, 512
	values, importance := bellValues(rows*columns, 0.02), skewedImportance(columns)
	for _, to := range weighedTargets() {
		lossWith := func(m *Importance) (loss float64) {
			back := make([]float64, len(values))
			Widen(to, back, weighedBytes(to, fastestSearches, float32Bytes(values...), m, 0))
			for i, v := range back {
				loss += float64(importance[i%columns]) * math.Pow(v-float64(values[i]), 2)
			}
			return loss
		}
		assert.Less(t, lossWith(NewImportance(slices.Clone(importance), rows, columns)), 0.8*lossWith(nil), to)
	}
}

func TestAnExpertThatWasNeverCalledCountsEvenly(t *testing.T) {
	src := float32Bytes(bellValues(512, 1)...)
	for _, to := range weighedTargets() {
		want := weighedBytes(to, fastestSearches, src, NewImportance(slices.Repeat([]float32{7}, 256), 2, 256), 0)
		got := weighedBytes(to, fastestSearches, src, NewImportance(make([]float32, 256), 2, 256), 0)
		assert.Equal(t, want, got, to)
	}
}

func TestWeighedSearchesSpoilWhatIsNotFinite(t *testing.T) {
	for _, to := range weighedTargets() {
		for bad, want := range map[float64]error{math.NaN(): ErrNotFinite, math.Inf(1): ErrNotFinite, -1e30: ErrOverflow} {
			values := bellValues(512, 1)
			values[300] = float32(bad)
			c, _ := New(Float32, to)
			src := float32Bytes(values...)
			dst := weighedBytes(to, fastestSearches, src, NewImportance(skewedImportance(256), 2, 256), 0)
			assert.Equal(t, want, c.Check(dst, src), "%s with %g", to, bad)
		}
	}
}
