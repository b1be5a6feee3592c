package convert

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWiden(t *testing.T) {
	ones := bytes.Repeat([]byte{0xff}, 8)
	for _, c := range []struct {
		dtype DType
		src   []byte
		want  []float64
	}{
		{Bool, []byte{0, 1, 7}, []float64{0, 1, 1}},
		{Int8, []byte{0x80, 5}, []float64{-128, 5}},
		{Int16, ones[:4], []float64{-1, -1}},
		{Int32, ones, []float64{-1, -1}},
		{Int64, ones, []float64{-1}},
		{Uint8, ones[:1], []float64{255}},
		{Uint16, ones[:2], []float64{65535}},
		{Uint32, ones[:4], []float64{1<<32 - 1}},
		{Uint64, ones, []float64{1 << 64}},
		{Float64, le.AppendUint64(nil, 0x3ff0000000000001), []float64{1 + 0x1p-52}},
		{Complex64, float32Bytes(1, -2), []float64{1, -2}},
		{Complex128, le.AppendUint64(make([]byte, 8), 0x4000000000000000), []float64{0, 2}},
		{Float6E2M3FN, []byte{0x08, 0xc1, 0x40, 0x3f}, []float64{1, 0.5, 1.5, 2, -7.5}},
		{Float4E2M1FN, []byte{0x21, 0x0f}, []float64{0.5, 1, -6}},
	} {
		got := make([]float64, len(c.want))
		require.True(t, Widen(c.dtype, got, c.src), c.dtype)
		assert.Equal(t, c.want, got, c.dtype)
	}
	for _, dtype := range []DType{Q8_1, Unknown("99")} {
		assert.False(t, Widen(dtype, nil, nil), dtype)
	}
}

func TestWidenSpansBatches(t *testing.T) {
	got := make([]float64, 2*batchElements+256)
	src := roughBytes(Q5K.Block().bytesOf(len(got)))
	require.True(t, Widen(Q5K, got, src))
	want := fastest.run(t, pair{Q5K, Float64}, src)
	for i, v := range got {
		if w := loadFloat64(want[8*i:]); isFinite(v) || isFinite(w) {
			require.Equal(t, w, v, i)
		}
	}
}
