package step

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func as(t *model.Tensor, to convert.DType) *model.Tensor {
	return As(holding(t), to, Env{}).Tensors[0]
}

// written returns m as it goes into a GGUF after the steps.
func written(t *testing.T, m *model.Model, env Env, flags Flags) *model.Model {
	chain, err := Start(m, env).Apply(flags)
	require.NoError(t, err)
	result, err := chain.For(gguf.Format)
	require.NoError(t, err)
	return result
}

// convertAtOnce is the oracle for reads at any offset.
func convertAtOnce(t require.TestingT, data []byte, from, to convert.DType) []byte {
	converter, ok := convert.New(from, to)
	require.True(t, ok)
	_, srcBytes, dstBytes := converter.Step()
	converted := make([]byte, len(data)/srcBytes*dstBytes)
	converter.Convert(converted, data)
	return converted
}

func TestAsAtAnyOffset(t *testing.T) {
	sources := []convert.DType{
		convert.Float64, convert.Float32, convert.BFloat16, convert.Float8E5M2, convert.Float4E2M1FN,
		convert.Q1_0, convert.Q4_0, convert.Q6K, convert.NVFP4,
	}
	rapid.Check(t, func(t *rapid.T) {
		from, to := rapid.SampledFrom(sources).Draw(t, "from"), rapid.SampledFrom(convert.Targets()).Draw(t, "to")
		tensor := modeltest.Random("w", from, rapid.Int64Range(0, 70).Draw(t, "rows"), 256)
		viewed := tensorAs(tensor, to, nil)
		require.Equal(t, to, viewed.DType())
		require.Equal(t, tensor.Shape, viewed.Shape)
		requireContent(t, convertAtOnce(t, content(t, tensor.Data()), from, to), viewed.Data())
	})
}

func TestAsPassesThroughWhatItCannotChange(t *testing.T) {
	for to, tensors := range map[convert.DType][]*model.Tensor{
		convert.Float32: {
			modeltest.Random("same", convert.Float32, 2), modeltest.Random("integer", convert.Int64, 2),
			modeltest.Random("complex", convert.Complex64, 2),
			model.NewTensor("unknown", convert.Unknown("x"), []int64{3}, mmapio.Zeros(7)),
			model.NewTensor("too large", convert.Float8E5M2, []int64{1 << 62}, mmapio.Zeros(1<<62)),
			{Name: "foreign layout", Shape: []int64{2}, Layout: "x", Parts: []model.Part{randomPart("data", convert.Float16, 2)}},
		},
		convert.Q8_0: {
			modeltest.Random("vector", convert.Float16, 64), modeltest.Random("ragged", convert.Float16, 32, 33),
			cooTensor(randomPart("values", convert.Float16, 32), []int64{32, 32}, make([]int64, 64)...),
			randomMX(convert.Float8E5M2, 16, 2, 16),
		},
	} {
		for _, tensor := range tensors {
			require.Same(t, tensor, as(tensor, to), tensor.Name)
		}
	}
}

func TestAsDropsTheSpareNibbleOfFloat4(t *testing.T) {
	packed := mmapio.Bytes([]byte{0x21, 0x0f})
	plain := model.NewTensor("w", convert.Float4E2M1FN, []int64{3}, packed)
	sparse := cooTensor(model.Part{Role: "values", DType: convert.Float4E2M1FN, Data: packed}, []int64{9}, 1, 4, 7)
	for _, tensor := range []*model.Tensor{plain, sparse} {
		viewed := as(tensor, convert.Float32)
		require.Equal(t, float32s(0.5, 1, -6), content(t, viewed.Data()))
		require.Equal(t, tensor.Parts[1:], viewed.Parts[1:])
	}
}

func TestAsSparesVectors(t *testing.T) {
	c := holding(
		modeltest.Random("matrix", convert.Float32, 2, 32), modeltest.Random("norm", convert.Float16, 32),
		modeltest.Random("scalar", convert.Float32), modeltest.Random("wide", convert.Float64, 32), modeltest.Random("ids", convert.Int32, 32),
	)
	for to, want := range map[convert.DType][]convert.DType{
		convert.Float16: {convert.Float16, convert.Float32, convert.Float32, convert.Float64, convert.Int32},
		convert.Q4_0:    {convert.Q4_0, convert.Float32, convert.Float32, convert.Float64, convert.Int32},
		convert.Float64: {convert.Float64, convert.Float64, convert.Float64, convert.Float64, convert.Int32},
	} {
		for i, tensor := range written(t, c, Env{}, Flags{"dtype": {string(to)}}).Tensors {
			require.Equal(t, want[i], tensor.DType(), "%s as %s", tensor.Name, to)
		}
	}
}

func TestAsReportsOverflows(t *testing.T) {
	tensor := model.NewTensor("w", convert.Float32, []int64{4}, mmapio.Bytes(float32s(1, 1e6, float32(math.Inf(1)), -7e4)))
	var notices model.Notices
	viewed := As(holding(tensor), convert.Float16, Env{Notices: &notices})
	require.Empty(t, notices.All())
	content(t, viewed.Tensors[0].Data())
	content(t, viewed.Tensors[0].Data())
	require.Equal(t, []string{"finite values too large for float16 became infinities or NaN in: w; a wider type would keep them"}, notices.All())
}

func TestWhatIsWrittenOverflowsOnlyByLeave(t *testing.T) {
	m := holding(model.NewTensor("big", convert.Float32, []int64{1, 3}, mmapio.Bytes(float32s(1, 1e6, -7e4))))
	flags := Flags{"dtype": {"float16"}}
	err := mmapio.ReadFull(written(t, m, Env{}, flags).Tensors[0].Data(), make([]byte, 6), 0)
	require.ErrorContains(t, err, `tensor "big" has values too large for float16`)
	require.ErrorContains(t, err, "--allow overflow")

	clamped := written(t, m, Env{Allowed: model.Allowed{model.Overflow}}, flags).Tensors[0]
	require.Equal(t, float32s(1, 65504, -65504), content(t, as(clamped, convert.Float32).Data()))
}

func TestANaNIsNeverQuantized(t *testing.T) {
	values := make([]float32, 256)
	values[77] = float32(math.NaN())
	m := holding(model.NewTensor("w", convert.Float32, []int64{1, 256}, mmapio.Bytes(float32s(values...))))
	for _, to := range []convert.DType{convert.Q4_0, convert.Q8_0, convert.Q4K, convert.MXFP4} {
		viewed := As(m, to, Env{Allowed: model.AllLosses()}).Tensors[0].Data()
		require.ErrorContains(t, mmapio.ReadFull(viewed, make([]byte, viewed.Size()), 0), `tensor "w" has a NaN`)
	}
}

func TestASecondQuantizationGetsANotice(t *testing.T) {
	var notices model.Notices
	m := holding(modeltest.Random("again", convert.Q4K, 2, 256), modeltest.Random("same", convert.Q8_0, 2, 256),
		modeltest.Random("first", convert.Float16, 2, 256))
	As(m, convert.Float16, Env{Notices: &notices})
	require.Empty(t, notices.All())
	As(m, convert.Q8_0, Env{Notices: &notices})
	require.Len(t, notices.All(), 1)
	require.Contains(t, notices.All()[0], "quantized again, which adds the two errors: again;")
}

func TestKeepWinsThenTheFirstPatternThenTheMix(t *testing.T) {
	m := holding()
	m.Metadata = model.Metadata{{Key: "general.architecture", Value: "llama"}}
	for _, name := range []string{"output", "blk.0.attn_q", "blk.0.attn_k", "blk.0.ffn_up", "blk.0.attn_q_norm"} {
		m.Tensors = append(m.Tensors, modeltest.Random(name+".weight", convert.Float16, 2, 256))
	}
	typesAfter := func(flags Flags) (types []convert.DType) {
		for _, tensor := range written(t, m, Env{}, flags).Tensors {
			types = append(types, tensor.DType())
		}
		return types
	}
	require.Equal(t, []convert.DType{convert.Q6K, convert.Float16, convert.Q8_0, convert.Q5K, convert.Float32},
		typesAfter(Flags{"dtype": {"*attn*=q8_0", "q4_0", "blk.*=q5_k"}, "keep": {"*_q.*"}}))
	require.Equal(t, []convert.DType{convert.Q4K, convert.Q4K, convert.Q4K, convert.Q4K, convert.Float32},
		typesAfter(Flags{"dtype": {"*=q4_k"}}))

	for want, flags := range map[string]Flags{
		"matches no tensor": {"dtype": {"ffn_up=q8_0"}}, "--keep: ": {"keep": {"lm_head*"}}, "is a mix": {"dtype": {"*=q4_k_m"}},
	} {
		_, err := Start(m, Env{}).Apply(flags)
		require.ErrorContains(t, err, want)
	}
}

func TestAsReadsOnlyTheBlocksItTouches(t *testing.T) {
	tensor := modeltest.Random("w", convert.Q4K, 8, 256)
	read := metered(&tensor.Parts[0])
	require.NoError(t, mmapio.ReadFull(as(tensor, convert.Float32).Data(), make([]byte, 10), 3*1024-5))
	require.Equal(t, 2*144, read.bytes)
}

func TestReadsAllocateNothing(t *testing.T) {
	tensor := onDisk(t, modeltest.Random("w", convert.Q4K, 1024, 256))
	requireNoAllocation(t, as(tensor, convert.Float32).Data())
	requireNoAllocation(t, as(model.NewTensor("w", convert.Float16, tensor.Shape, mmapio.Zeros(1<<19)), convert.Q8_0).Data())
	requireNoAllocation(t, as(randomMX(convert.Float4E2M1FN, 32, 64, 256), convert.Float16).Data())
	requireNoAllocation(t, Slice(holding(as(tensor, convert.Float16)), spec(t, "::-3, 5:99:2")).Tensors[0].Data())
	requireNoAllocation(t, Dense(holding(randomMatrix(model.SparseCSR, 100, 1000)), newCache(t)).Tensors[0].Data())
}

// onDisk moves the data of a tensor into a file.
func onDisk(t testing.TB, tensor *model.Tensor) *model.Tensor {
	for i, part := range tensor.Parts {
		path := filepath.Join(t.TempDir(), "part")
		require.NoError(t, os.WriteFile(path, content(t, part.Data), 0o600))
		file, err := mmapio.Open(path)
		require.NoError(t, err)
		t.Cleanup(func() { file.Close() })
		tensor.Parts[i].Data = file
	}
	return tensor
}

// benchmarkReads reads src as the kernel does, and reports the bytes delivered.
func benchmarkReads(b *testing.B, src mmapio.Source) {
	p := make([]byte, 1<<20)
	b.SetBytes(src.Size())
	b.ReportAllocs()
	for b.Loop() {
		for off := int64(0); off < src.Size(); off += int64(len(p)) {
			require.NoError(b, mmapio.ReadFull(src, p[:min(int64(len(p)), src.Size()-off)], off))
		}
	}
}

func BenchmarkAs(b *testing.B) {
	const rows, columns = 4096, 4096
	b.Run("raw", func(b *testing.B) {
		benchmarkReads(b, onDisk(b, modeltest.Random("w", convert.Float32, rows, columns)).Data())
	})
	for _, from := range []convert.DType{convert.BFloat16, convert.Float16, convert.Float8E4M3FN, convert.Q8_0, convert.Q4K, convert.Q6K} {
		b.Run(string(from), func(b *testing.B) {
			benchmarkReads(b, as(onDisk(b, modeltest.Random("w", from, rows, columns)), convert.Float32).Data())
		})
	}
	b.Run("mx", func(b *testing.B) {
		tensor := randomMX(convert.Float4E2M1FN, 32, rows, columns)
		benchmarkReads(b, as(onDisk(b, tensor), convert.Float32).Data())
	})
}
