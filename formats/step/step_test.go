package step

import (
	"errors"
	"math"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func holding(tensors ...*model.Tensor) *model.Model {
	return model.New(model.Container{Tensors: tensors})
}

func newCache(t testing.TB) *mmapio.Cache {
	cache := mmapio.NewCache(32<<20, t.TempDir())
	t.Cleanup(func() { require.NoError(t, cache.Close()) })
	return cache
}

func spec(t require.TestingT, text string) Spec {
	parsed, err := ParseSpec(text)
	require.NoError(t, err)
	return parsed
}

func content(t require.TestingT, src mmapio.Source) []byte {
	data, err := mmapio.ReadAll(src)
	require.NoError(t, err)
	return data
}

// requireContent reads src whole and at random ranges, into buffers that are not clean.
func requireContent(t *rapid.T, want []byte, src mmapio.Source) {
	require.EqualValues(t, len(want), src.Size())
	for off, n, i := 0, len(want), 0; i < 6; i++ {
		got := slices.Repeat([]byte{0xa5}, n)
		require.NoError(t, mmapio.ReadFull(src, got, int64(off)))
		require.Equal(t, string(want[off:off+n]), string(got), "%d bytes at %d", n, off)
		off = rapid.IntRange(0, len(want)).Draw(t, "off")
		n = rapid.IntRange(0, len(want)-off).Draw(t, "length")
	}
}

func float32s(values ...float32) []byte {
	data := []byte{}
	for _, v := range values {
		data = le.AppendUint32(data, math.Float32bits(v))
	}
	return data
}

func integers(role string, dtype convert.DType, values ...int64) model.Part {
	var data []byte
	for _, v := range values {
		data = append(data, le.AppendUint64(nil, uint64(v))[:dtype.Block().Bytes]...)
	}
	return model.Part{Role: role, DType: dtype, Data: mmapio.Bytes(data)}
}

func randomPart(role string, dtype convert.DType, count int64) model.Part {
	return model.Part{Role: role, DType: dtype, Data: modeltest.Random(role, dtype, count).Data()}
}

// meter counts the bytes that are read from a source.
type meter struct {
	mmapio.Source
	bytes int
}

func (m *meter) ReadAt(p []byte, off int64) (int, error) {
	m.bytes += len(p)
	return m.Source.ReadAt(p, off)
}

func metered(part *model.Part) *meter {
	m := &meter{Source: part.Data}
	part.Data = m
	return m
}

func requireNoAllocation(t *testing.T, src mmapio.Source) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	p := make([]byte, src.Size()-2)
	var err error
	require.Zero(t, testing.AllocsPerRun(10, func() { err = mmapio.ReadFull(src, p, 1) }))
	require.NoError(t, err)
}

// everyView changes each of samples, or passes it through.
func everyView(t *testing.T) map[string]func(*model.Model) *model.Model {
	return map[string]func(*model.Model) *model.Model{
		"as":    func(c *model.Model) *model.Model { return As(c, convert.Float16, Env{}) },
		"dense": func(c *model.Model) *model.Model { return Dense(c, newCache(t)) },
		"slice": func(c *model.Model) *model.Model { return Slice(c, spec(t, "::-1")) },
		"rank":  func(c *model.Model) *model.Model { return rank(t, c, 1, 2) },
	}
}

func samples() []*model.Tensor {
	return []*model.Tensor{
		modeltest.Random("quantized", convert.Q4_0, 4, 64), modeltest.Random("integers", convert.Int8, 3),
		randomMX(convert.Float4E2M1FN, 32, 4, 64), cooTensor(randomPart("values", convert.Float32, 2), []int64{4, 4}, 0, 3, 1, 2),
	}
}

func TestViewsReadNothingAndForgetHowChangedPartsWereStored(t *testing.T) {
	for name, apply := range everyView(t) {
		c := holding(samples()...)
		var meters []*meter
		sources := map[mmapio.Source]bool{}
		for _, tensor := range c.Tensors {
			for i := range tensor.Parts {
				tensor.Parts[i].Stored = &model.Stored{}
				meters = append(meters, metered(&tensor.Parts[i]))
				sources[tensor.Parts[i].Data] = true
			}
		}
		viewed := apply(c)
		require.NoError(t, viewed.Validate(), name)
		for _, m := range meters {
			require.Zero(t, m.bytes, name)
		}
		for _, tensor := range viewed.Tensors {
			for _, part := range tensor.Parts {
				require.Equal(t, sources[part.Data], part.Stored != nil, "%s of %s", name, tensor.Name)
			}
		}
	}
}

func TestViewsOfBrokenTensorsAreBroken(t *testing.T) {
	cause := errors.New("unknown encoding")
	for name, apply := range everyView(t) {
		c := holding(samples()...)
		for _, tensor := range c.Tensors {
			tensor.Parts[0].Data = mmapio.Broken(tensor.Data().Size(), cause)
		}
		for _, tensor := range apply(c).Tensors {
			require.Equal(t, cause, mmapio.Err(tensor.Data()), "%s of %s", name, tensor.Name)
			file, ok := Npy(tensor, 0)
			require.True(t, ok)
			require.Equal(t, cause, mmapio.Err(file), "%s of %s", name, tensor.Name)
		}
	}
}

func TestAsCommutesWithTheOtherViews(t *testing.T) {
	views := everyView(t)
	as, dense := views["as"], views["dense"]
	c := holding(samples()...)
	modeltest.RequireSameTensors(t, as(dense(c)).Tensors, dense(as(c)).Tensors)
	for _, name := range []string{"slice", "rank"} {
		modeltest.RequireSameTensors(t, as(views[name](dense(c))).Tensors, views[name](dense(as(c))).Tensors)
	}
}
