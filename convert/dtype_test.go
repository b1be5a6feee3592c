package convert

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSize(t *testing.T) {
	for _, c := range []struct {
		dtype   DType
		shape   []int64
		want    int64
		refusal string
	}{
		{dtype: Float32, want: 4},
		{dtype: BFloat16, shape: []int64{3, 0, 5}},
		{dtype: Float4E2M1FN, shape: []int64{3, 3}, want: 5},
		{dtype: Float6E2M3FN, shape: []int64{2, 2}, want: 3},
		{dtype: Q4K, shape: []int64{2048, 2048}, want: 2359296},
		{dtype: Q4_0, shape: []int64{32, 16}, refusal: "[32, 16] are not a multiple of q4_0's block of 32"},
		{dtype: Q4_0, refusal: "not a multiple"},
		{dtype: Int8, shape: []int64{2, -1}, refusal: "negative"},
		{dtype: Int8, shape: []int64{0, 1 << 32, 1 << 32}, refusal: "overflows"},
		{dtype: Float64, shape: []int64{math.MaxInt64 / 4}, refusal: "overflows"},
		{dtype: Unknown("99"), refusal: "not known"},
	} {
		got, err := c.dtype.Size(c.shape)
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, c.want, got, "%s %v", c.dtype, c.shape)
	}
}

func TestParse(t *testing.T) {
	for spelling, want := range map[string]DType{
		"F32": Float32, "fp16\r\n": Float16, "<f4": Float32, "torch.bfloat16": BFloat16, "F8_E4M3": Float8E4M3FN,
		"i8": Int8, "<i8": Int64, "Q4_K": Q4K, "GGML_TYPE_Q8_0": Q8_0, "unknown:X9": Unknown("X9"),
	} {
		got, err := Parse(spelling)
		require.NoError(t, err)
		assert.Equal(t, want, got, spelling)
	}
	for spelling, refusal := range map[string]string{">f4": "big-endian", "q4_k_m": "unknown dtype", "": "unknown dtype"} {
		_, err := Parse(spelling)
		assert.ErrorContains(t, err, refusal)
	}
}

func FuzzParse(f *testing.F) {
	for dtype := range known {
		f.Add(string(dtype))
	}
	f.Fuzz(func(t *testing.T, spelling string) {
		if dtype, err := Parse(spelling); err == nil {
			again, err := Parse(string(dtype))
			require.NoError(t, err)
			require.Equal(t, dtype, again)
		}
	})
}
