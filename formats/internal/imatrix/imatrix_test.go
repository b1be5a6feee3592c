package imatrix

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

// legacyFile has one entry, for "w.weight".
func legacyFile(values ...float32) []byte {
	text := func(b []byte, s string) []byte { return append(le.AppendUint32(b, uint32(len(s))), s...) }
	b := text(le.AppendUint32(nil, 1), "w.weight")
	b = le.AppendUint32(le.AppendUint32(b, 3), uint32(len(values)))
	for _, v := range values {
		b = le.AppendUint32(b, math.Float32bits(v))
	}
	return text(le.AppendUint32(b, 7), "/home/someone/text.txt")
}

func matrixOf(t *testing.T, values ...float32) *Matrix {
	c, err := modeltest.Read(t, LegacyFormat, legacyFile(values...))
	require.NoError(t, err)
	m, err := New(&model.Companion{Source: "/home/someone/imatrix.dat", Container: *c})
	require.NoError(t, err)
	return m
}

func weight(name string, shape ...int64) *model.Tensor {
	return modeltest.Random(name, convert.Float32, shape...)
}

func TestTheRecordHasNoFolders(t *testing.T) {
	keys := matrixOf(t, 1, 2).Record(model.Metadata{{Key: recordPrefix + "stale"}})
	require.Equal(t, model.Metadata{
		{Key: recordPrefix + "file", Value: "imatrix.dat", Type: "string"},
		{Key: recordPrefix + "dataset", Value: "text.txt", Type: "string"},
		{Key: recordPrefix + "entries_count", Value: int64(1), Type: "uint32"},
		{Key: recordPrefix + "chunks_count", Value: int64(7), Type: "uint32"},
	}, keys)
}

func TestAMatrixOfAnotherModelIsRefused(t *testing.T) {
	m := matrixOf(t, 1, 2, 3, 4)
	require.NoError(t, m.Check(model.Of(weight("w.weight", 9, 4), weight("unmeasured.weight", 9, 5))))
	require.NoError(t, m.Check(model.Of(weight("w.weight", 2, 9, 2))), "two experts")
	require.ErrorContains(t, m.Check(model.Of(weight("w.weight", 4, 9))), `it has 4 values for "w.weight"`)

	other := model.Of(weight("v.weight", 9, 4))
	require.ErrorContains(t, m.Check(other), "add --for llama.cpp")
	other.Metadata = model.Metadata{{Key: "general.architecture", Value: "llama"}}
	require.ErrorContains(t, m.Check(other), "tensors that this one lacks (w.weight)")
	other.Dropped = []string{"w.weight"}
	require.NoError(t, m.Check(other))
}

func TestDamageIsRefused(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), -1} {
		_, err := matrixOf(t, 1, float32(bad)).Importance(weight("w.weight", 3, 2))()
		require.ErrorContains(t, err, `a negative value for "w.weight"`)
	}
	_, err := modeltest.Read(t, LegacyFormat, legacyFile(1, 2)[:30])
	require.ErrorContains(t, err, "but the file has 30")
}

func FuzzRead(f *testing.F) { modeltest.Fuzz(f, LegacyFormat, legacyFile(1, 2, 3)) }
