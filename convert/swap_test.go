package convert

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func counting(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func TestSwapBytes(t *testing.T) {
	// The ranges of a block that are reversed.
	for dtype, fields := range map[DType][][2]int{
		Bool: nil, Float8E5M2: nil, Float6E2M3FN: nil, MXFP4: nil, NVFP4: nil, IQ2XS: nil,
		BFloat16:   {{0, 2}},
		Int32:      {{0, 4}},
		Float64:    {{0, 8}},
		Complex64:  {{0, 4}, {4, 8}},
		Complex128: {{0, 8}, {8, 16}},
		Q8_0:       {{0, 2}},
		Q5_1:       {{0, 2}, {2, 4}, {4, 8}},
		Q4K:        {{0, 2}, {2, 4}},
		Q6K:        {{208, 210}},
	} {
		block := counting(dtype.Block().Bytes)
		got := slices.Repeat(block, 3)
		SwapBytes(dtype, got)
		for _, field := range fields {
			slices.Reverse(block[field[0]:field[1]])
		}
		assert.Equal(t, slices.Repeat(block, 3), got, dtype)
	}
}

func TestSwappingTwiceChangesNothing(t *testing.T) {
	for dtype, traits := range known {
		b := counting(2 * traits.block.Bytes)
		SwapBytes(dtype, b)
		SwapBytes(dtype, b)
		assert.Equal(t, counting(len(b)), b, dtype)
	}
}

func TestCanSwap(t *testing.T) {
	undefined := []DType{IQ1S, IQ1M, IQ2XXS, IQ2XS, IQ2S, IQ3XXS, IQ3S}
	for dtype := range known {
		assert.Equal(t, !slices.Contains(undefined, dtype), CanSwap(dtype), dtype)
	}
	assert.False(t, CanSwap(Unknown("99")))
}
