package gguf

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// dialect spells a file field by field, apart from the writer.
type dialect struct {
	version uint32
	order   binary.ByteOrder
}

type (
	count     uint64 // 32 bits wide in version 1
	alignment int
)

var current = dialect{3, binary.LittleEndian}

func (d dialect) file(fields ...any) []byte {
	return d.append([]byte(magic), append([]any{d.version}, fields...)...)
}

func (d dialect) append(out []byte, fields ...any) []byte {
	for _, field := range fields {
		switch v := field.(type) {
		case []any:
			out = d.append(out, v...)
		case string:
			out = append(d.append(out, count(len(v))), v...)
		case int:
			out = d.append(out, uint32(v))
		case alignment:
			out = append(out, make([]byte, padding(int64(len(out)), int64(v)))...)
		case count:
			if d.version == 1 {
				out = d.append(out, uint32(v))
			} else {
				out = d.append(out, uint64(v))
			}
		default:
			out, _ = binary.Append(out, d.order, v)
		}
	}
	return out
}

func (d dialect) sample() []byte {
	return d.file(count(2), count(4),
		alignmentKey, typeUint32, 8,
		"small", typeInt16, int16(-300),
		"nan", typeFloat32, math.Float32frombits(0x7fc00123),
		"nested", typeArray, typeArray, count(2), typeString, count(1), "\xff", typeUint64, count(0),
		"w", 2, count(3), count(1), 25, uint64(0),
		"q", 1, count(32), 8, uint64(8),
		alignment(8), []int16{1, -2, 3}, alignment(8), uint16(0x3c00), make([]byte, 32), alignment(8))
}

func TestEveryDialectIsRewrittenAsTheCurrent(t *testing.T) {
	for _, d := range []dialect{current, {2, binary.LittleEndian}, {1, binary.LittleEndian}, {3, binary.BigEndian}, {1, binary.BigEndian}} {
		c, err := modeltest.Read(t, Format, d.sample())
		require.NoError(t, err)
		require.Equal(t, []int64{1, 3}, c.Tensors[0].Shape)
		require.Equal(t, []byte{1, 0, 0xfe, 0xff, 3, 0}, modeltest.Bytes(t, c.Tensors[0].Data()))
		require.Equal(t, model.Entry{Key: "small", Value: int64(-300), Type: "int16"}, c.Metadata[1])
		require.Equal(t, model.Type("array<array<string>,array<uint64>>"), c.Metadata[3].Type)
		require.Equal(t, d == current, c.Origin.Rewrite == "")
		require.Equal(t, current.sample(), modeltest.Write(t, Format, c, model.Options{}))
	}
}

func TestLongArrays(t *testing.T) {
	var tokens, scores []any
	for i := range 5*batchSize + 7 {
		tokens, scores = append(tokens, fmt.Sprint("token", i)), append(scores, float32(i))
	}
	c, err := modeltest.Read(t, Format, current.file(count(0), count(2),
		"tokens", typeArray, typeString, count(len(tokens)), tokens, "scores", typeArray, typeFloat32, count(len(scores)), scores))
	require.NoError(t, err)
	require.Equal(t, tokens, c.Metadata.Get("tokens"))
	require.Equal(t, scores, c.Metadata.Get("scores"))
}

func TestUnknownTypeReachesToTheNextTensor(t *testing.T) {
	fields := []any{
		count(3), count(0), "empty", 1, count(0), 200, uint64(0), "new", 1, count(5), 200, uint64(0), "f", 0, 0, uint64(64),
		alignment(32), []byte(strings.Repeat("x", 64)), float32(1), alignment(32),
	}
	c, err := modeltest.Read(t, Format, current.file(fields))
	require.NoError(t, err)
	require.Equal(t, convert.Unknown("200"), c.Tensors[1].DType())
	require.Equal(t, []int64{0, 64, 4}, []int64{c.Tensors[0].Size(), c.Tensors[1].Size(), c.Tensors[2].Size()})
	require.Equal(t, current.file(fields), modeltest.Write(t, Format, c, model.Options{}))

	c, err = modeltest.Read(t, Format, dialect{3, binary.BigEndian}.file(fields))
	require.NoError(t, err)
	require.ErrorContains(t, mmapio.Err(c.Tensors[1].Data()), "big-endian")
}

func TestReadRefuses(t *testing.T) {
	key := func(fields ...any) []byte { return current.file(count(0), count(1), fields) }
	tensor := func(fields ...any) []byte { return current.file(count(1), count(0), "t", fields, make([]byte, 99)) }
	for cause, data := range map[string][]byte{
		"version 4":         dialect{4, binary.LittleEndian}.file(),
		"limit of 10000000": current.file(count(1<<40), count(0)),
		"a metadata count":  current.file(count(0), count(1<<63)),
		"appears twice":     current.file(count(0), count(2), "k", typeBool, true, "k", typeBool, true),
		"an array length":   key("k", typeArray, typeUint64, count(1<<61)),
		"value type 13":     key("k", 13, 0),
		"nested deeper":     key("k", typeArray, slices.Repeat([]any{typeArray, count(1)}, 100)),
		"positive uint32":   key(alignmentKey, typeString, "32"),
		"named NAME-00002":  current.file(count(0), count(2), splitNumberKey, typeUint32, 1, splitCountKey, typeUint32, 2),
		"rank 65":           tensor(65),
		"overflows":         tensor(2, count(1<<40), count(1<<40), 0, uint64(0)),
		"multiple of q4_0":  tensor(1, count(16), 2, uint64(0)),
		"too large":         tensor(0, 0, uint64(math.MaxUint64)),
		`"b" overlaps "a"`:  current.file(count(2), count(0), "a", 0, 0, uint64(0), "b", 0, 0, uint64(2), make([]byte, 99)),
	} {
		_, err := modeltest.Read(t, Format, data)
		require.ErrorContains(t, err, cause)
	}
}

func TestEveryCutIsRefusedWithItsSize(t *testing.T) {
	whole := current.sample()
	const finalPadding = 6
	for size := len(magic); size < len(whole)-finalPadding; size++ {
		_, err := modeltest.Read(t, Format, whole[:size])
		require.ErrorContains(t, err, fmt.Sprintf("but the file has %d;", size))
	}
}

func TestWriteHoldsEveryTypeAndAnyMetadata(t *testing.T) {
	c := &model.Container{Metadata: model.Metadata{
		{Key: "", Value: nil}, {Key: splitCountKey, Value: int64(9), Type: "uint8"},
		{Key: "map", Value: model.Metadata{{Key: "a", Value: 0.1}}},
		{Key: "long", Value: strings.Repeat("x", 3*largestChunk), Type: "string"},
		{Key: architectureKey, Value: "flux", Type: "string"},
	}}
	for _, dtype := range slices.DeleteFunc(slices.Clone(dtypes), func(d convert.DType) bool { return d == "" }) {
		c.Tensors = append(c.Tensors, modeltest.Random(string(dtype), dtype, 3, 256))
	}
	got, err := modeltest.Read(t, Format, modeltest.Write(t, Format, c, model.Options{}))
	require.NoError(t, err)
	modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
	require.Equal(t, c.Metadata, got.Metadata)
}

func TestCheck(t *testing.T) {
	c := &model.Container{
		Metadata: model.Metadata{
			{Key: "general.architecture", Value: "llama"}, {Key: alignmentKey, Value: int64(24)}, {Key: "grid", Value: []any{[]any{true}}},
		},
		Tensors: []*model.Tensor{
			modeltest.Random(strings.Repeat("n", 63), convert.Float16, 1, 1, 1, 1),
			modeltest.Random(strings.Repeat("n", 64), convert.Float32, 1, 1, 1, 1, 1),
			modeltest.Random("norm.0", convert.Float16, 4),
			modeltest.Random("norm.1", convert.BFloat16, 4),
			modeltest.Random("mask", convert.Bool, 4),
		},
	}
	var report model.Report
	check(c, model.Options{}, &report)
	require.Equal(t, []string{`tensor "mask": GGUF cannot hold bool; remove the tensor, or write another format`}, report.Problems)
	warnings := []string{"nested arrays", "power of two", `n": llama.cpp refuses names`, `n": llama.cpp refuses a rank`, `"norm.0" and 1 more`}
	require.Len(t, report.All(), len(warnings))
	for i, warning := range warnings {
		require.Contains(t, report.All()[i], warning)
	}
}

var partNames = []string{"m-00001-of-00003.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"}

func split() modeltest.Folder {
	keys := func(number uint16) []any {
		return []any{splitNumberKey, typeUint16, number, splitCountKey, typeUint16, uint16(3), splitTensorsKey, typeInt32, 2}
	}
	return modeltest.Folder{
		partNames[0]: current.file(count(0), count(4), "name", typeString, "m", keys(0)),
		partNames[1]: current.file(count(1), count(3), keys(1), "a", 0, 0, uint64(0), alignment(32), float32(1)),
		partNames[2]: current.file(count(1), count(3), keys(2), "b", 0, 0, uint64(0), alignment(32), float32(2)),
	}
}

func TestSplitRefusesAForeignPart(t *testing.T) {
	folder := split()
	folder[partNames[2]] = folder[partNames[1]]
	_, err := folder.Read(t, Format, partNames[0])
	require.ErrorContains(t, err, `"m-00003-of-00003.gguf": it says that it is part 2 of 3`)
}

func TestFirstPart(t *testing.T) {
	require.Equal(t, partNames[0], firstPart(model.Input{Name: partNames[2], Source: mmapio.Bytes(split()[partNames[2]])}))
	require.Equal(t, partNames[2], firstPart(model.Input{Name: partNames[2], Source: mmapio.Bytes(current.sample())}))
}

func TestRelayRewritesOnlyWhatChanges(t *testing.T) {
	for name, test := range map[string]struct {
		edit    func(*model.Container)
		changed []string
	}{
		"nothing":  {func(*model.Container) {}, nil},
		"replace":  {func(c *model.Container) { c.Tensors[0] = modeltest.Random("a", convert.Q8_0, 32) }, partNames[1:2]},
		"metadata": {func(c *model.Container) { c.Metadata = model.Metadata{{Key: "k", Value: true, Type: "bool"}} }, partNames[:1]},
		"add":      {func(c *model.Container) { c.Tensors = append(c.Tensors, modeltest.Random("c", convert.Int8, 3)) }, partNames},
		"remove":   {func(c *model.Container) { c.Tensors = c.Tensors[1:] }, partNames},
	} {
		t.Run(name, func(t *testing.T) {
			folder := split()
			old, err := folder.Read(t, Format, partNames[0])
			require.NoError(t, err)
			require.Equal(t, model.Metadata{{Key: "name", Value: "m", Type: "string"}}, old.Metadata)
			c := old.WithTensors(slices.Clone(old.Tensors))
			test.edit(c)
			require.Equal(t, test.changed, folder.Update(t, Format, old, c))

			got, err := folder.Read(t, Format, partNames[0])
			require.NoError(t, err)
			modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
			require.Equal(t, c.Metadata, got.Metadata)
		})
	}
}

func FuzzRead(f *testing.F) {
	modeltest.Fuzz(f, Format, current.sample(), dialect{1, binary.BigEndian}.sample(), split()[partNames[1]])
}

func BenchmarkReadVocabulary(b *testing.B) {
	const size = 256_000
	tokens := make([]any, size)
	for i := range tokens {
		tokens[i] = fmt.Sprint("token", i)
	}
	data := current.file(count(0), count(4),
		"tokens", typeArray, typeString, count(size), tokens, "merges", typeArray, typeString, count(size), tokens,
		"scores", typeArray, typeFloat32, count(size), slices.Repeat([]float32{-1}, size),
		"types", typeArray, typeInt32, count(size), make([]int32, size))
	for b.Loop() {
		_, err := modeltest.Read(b, Format, data)
		require.NoError(b, err)
	}
}
