package tsar

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/mmapiotest"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func converted(data []byte, from, to convert.DType) []byte {
	c, _ := convert.New(from, to)
	out := make([]byte, len(data)/from.Block().Bytes*to.Block().Bytes)
	c.Convert(out, data)
	return out
}

// weights returns normal(0, 0.02) values, with the given ones a little before the end.
func weights(dtype convert.DType, count int, special ...float64) *model.Tensor {
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float64, count)
	for i := range values {
		values[i] = random.NormFloat64() * 0.02
	}
	copy(values[max(count-10, 0):], special)
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return model.NewTensor(fmt.Sprint(dtype, count, special), dtype, []int64{int64(count)}, mmapio.Bytes(converted(data, convert.Float64, dtype)))
}

func floatsOf(t *testing.T, tensor *model.Tensor) []float64 {
	data := converted(modeltest.Bytes(t, tensor.Data()), tensor.DType(), convert.Float64)
	values := make([]float64, len(data)/8)
	for i := range values {
		values[i] = math.Float64frombits(binary.LittleEndian.Uint64(data[8*i:]))
	}
	return values
}

func holding(tensors ...*model.Tensor) *model.Container { return &model.Container{Tensors: tensors} }

func repack(t testing.TB, c *model.Container, options model.Options) *model.Container {
	t.Helper()
	return open(t, modeltest.Write(t, Format, c, options))
}

func TestWritesEveryBit(t *testing.T) {
	c := holding(weights(convert.Float32, smallTensor/4+3), weights(convert.Float64, 40_001), weights(convert.BFloat16, 70_003),
		model.NewTensor("", convert.Int32, []int64{100_000}, mmapio.Zeros(400_000)))
	for _, dtype := range dtypes[1:] {
		name := string(dtype)
		c.Tensors = append(c.Tensors, modeltest.Random(name, dtype, 33, 7), modeltest.Random(name+" scalar", dtype), modeltest.Random(name+" empty", dtype, 0, 3))
	}
	c.Files = []model.File{{Name: "folder/wörter.txt", Data: mmapio.Bytes([]byte("text"))}}
	c.Metadata = model.Metadata{{Key: "z", Value: float32(0.1), Type: "float32"}, {Key: "a", Value: []any{int64(1), nil, []byte{0xff}}}}
	for _, compression := range []model.Compression{{}, {Codec: model.NoCodec}} {
		got := repack(t, c, model.Options{Compression: compression})
		modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
		require.Equal(t, namesOf(c), namesOf(got))
		require.Equal(t, c.Metadata, got.Metadata)
		require.Len(t, got.Files, 1)
		require.Equal(t, "text", string(modeltest.Bytes(t, got.Files[0].Data)))
		require.NoError(t, errors.Join(got.Origin.Verify(), got.Tensors[0].Parts[0].Stored.Verify()))
		require.Equal(t, compression.Codec == model.NoCodec, got.Tensors[0].Parts[0].Stored.Encoding == model.Raw)
	}
}

func TestStaysWithinTheError(t *testing.T) {
	c := holding()
	for _, dtype := range []convert.DType{convert.Float16, convert.BFloat16, convert.Float32, convert.Float64} {
		c.Tensors = append(c.Tensors, weights(dtype, 3000), weights(dtype, 3000, math.NaN(), math.Inf(1), math.Inf(-1), 65504))
	}
	// The sample misses the one value that bfloat16 cannot hold.
	c.Tensors = append(c.Tensors, weights(convert.Float32, 40_000, 3.14159))
	for _, maxError := range []float64{1e-9, 1e-3, 100} {
		for i, tensor := range repack(t, c, model.Options{MaxError: maxError}).Tensors {
			require.True(t, slices.EqualFunc(floatsOf(t, c.Tensors[i]), floatsOf(t, tensor), func(want, got float64) bool {
				return want == got || math.Abs(want-got) <= maxError || math.IsNaN(want) && math.IsNaN(got)
			}), "%s within %g", tensor.Name, maxError)
		}
	}
}

// The limits lie below what zfp and a plain split need for these values.
func TestBitsPerValue(t *testing.T) {
	const count = 30_000
	c := holding(weights(convert.Float32, count))
	for maxError, limit := range map[float64]float64{0: 26.9, 1e-6: 19.5, 1e-5: 16, 1e-4: 12, 1e-3: 7} {
		require.Less(t, float64(8*len(modeltest.Write(t, Format, c, model.Options{MaxError: maxError})))/count, limit, maxError)
	}
}

func TestStoresEqualChunksOnce(t *testing.T) {
	tensor := modeltest.Random("a", convert.Uint8, smallTensor+1)
	file := modeltest.Write(t, Format, holding(tensor, model.NewTensor("b", convert.Uint8, tensor.Shape, tensor.Data())), model.Options{})
	require.Less(t, len(file), smallTensor+1000)
	require.True(t, bytes.Equal(modeltest.Bytes(t, tensor.Data()), modeltest.Bytes(t, open(t, file).Tensors[1].Data())))
}

func TestCopiesUntouchedBlobsAsStored(t *testing.T) {
	c := open(t, everyStage().blob(blob{name: "unknown", dataType: 99, stages: []stage{77}}, []byte("?")).bytes(t))
	for i, tensor := range repack(t, c, model.Options{}).Tensors {
		require.Equal(t, storedAs(c.Tensors[i]).blob, storedAs(tensor).blob)
	}
	require.Equal(t, "zstd", repack(t, c, model.Options{Compression: model.Compression{Codec: "zstd", Level: 9}}).Tensors[4].Parts[0].Stored.Encoding)
}

func TestAFlippedBitFailsTheRead(t *testing.T) {
	file := modeltest.Write(t, Format, holding(modeltest.Random("t", convert.Uint8, 1000)), model.Options{})
	file[500] ^= 1
	_, err := mmapio.ReadAll(open(t, file).Tensors[0].Data())
	require.ErrorContains(t, err, "CRC")
}

func TestAFailedReadFailsTheWrite(t *testing.T) {
	data := mmapio.Join(mmapio.Zeros(2*smallTensor), mmapio.Broken(1, errors.New("bad sector")))
	err := write(mmapio.NewWriter(&mmapiotest.Buffer{}), holding(model.NewTensor("t", convert.Uint8, []int64{data.Size()}, data)), model.Options{})
	require.EqualError(t, err, `tensor "t": bad sector`)
}

func TestAnyNamesComeBack(t *testing.T) {
	c := open(t, twoModels().bytes(t))
	names := []string{"w", "bias", "free", "new", "a.onnx/w", "b.onnx/w", "a.onnx/bias", "a.onnx[0]", "a.onnx[1]", "b.onnx[0]"}
	rapid.Check(t, func(r *rapid.T) {
		edited := c.WithTensors(nil)
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom(names), 1, 6, rapid.ID).Draw(r, "names") {
			tensor := *c.Tensors[rapid.IntRange(0, len(c.Tensors)-1).Draw(r, "tensor")]
			tensor.Name, tensor.Attributes = name, tensor.Attributes.Without(targetKey)
			edited.Tensors = append(edited.Tensors, &tensor)
		}
		all, err := arrange(edited)
		require.NoError(r, err)
		_, err = parseBundle((&bundle{blobs: all.blobs}).marshal())
		require.NoError(r, err)
		maps, err := readNameMaps(all.files, maxNameMapBytes)
		require.NoError(r, err)
		require.Len(r, maps, 2)
		require.Equal(r, namesOf(edited), maps.tensorNames(all.blobs))
	})
}

func TestEditsTheNameMapThatChanges(t *testing.T) {
	c := open(t, twoModels().bytes(t))
	c.Tensors[1].Name = "renamed"
	got := repack(t, c, model.Options{})
	require.Equal(t, `{"blobs": {"w": "a.onnx[0]", "renamed": "a.onnx[1]"}}`, string(modeltest.Bytes(t, got.Files[1].Data)))
	require.Equal(t, modeltest.Bytes(t, c.Files[3].Data), modeltest.Bytes(t, got.Files[3].Data))
}

func TestCheck(t *testing.T) {
	for want, edit := range map[string]func(c *model.Container){
		"has no bool":       func(c *model.Container) { c.Tensors[3] = modeltest.Random("t", convert.Bool) },
		"--dtype":           func(c *model.Container) { c.Tensors[3] = modeltest.Random("t", convert.Q8_0, 32) },
		"layout":            func(c *model.Container) { c.Tensors[3].Layout = model.SparseCOO },
		"UTF-8":             func(c *model.Container) { c.Tensors[3].Name = "\xff" },
		"overlap":           func(c *model.Container) { c.Tensors[3].Attributes = c.Tensors[0].Attributes },
		"relative path":     func(c *model.Container) { c.Tensors[3].Attributes = model.Metadata{{Key: targetKey, Value: "../x"}} },
		"outside .tsar/":    func(c *model.Container) { c.Files[0].Name = bundleEntry },
		"also the target":   func(c *model.Container) { c.Files[0].Name = "a.data" },
		"attributes: bias":  func(c *model.Container) { c.Tensors[1].Attributes = nil },
		"and shape of bias": func(c *model.Container) { c.Tensors[1].Shape = []int64{1, 2} },
	} {
		c := open(t, twoModels().bytes(t))
		edit(c)
		var report model.Report
		check(c, model.Options{}, &report)
		require.Contains(t, fmt.Sprint(report.Problems, report.Losses), want)
	}
}

func BenchmarkWrite(b *testing.B) {
	c := holding(weights(convert.Float32, 4<<20))
	for _, maxError := range []float64{0, 1e-4, 1e-3} {
		b.Run(fmt.Sprint(maxError), func(b *testing.B) {
			b.SetBytes(c.Tensors[0].Size())
			for b.Loop() {
				modeltest.Write(b, Format, c, model.Options{MaxError: maxError})
			}
		})
	}
}
