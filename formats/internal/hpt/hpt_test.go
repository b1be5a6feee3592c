package hpt

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/mmapiotest"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func file(data []byte, header string) []byte {
	return fmt.Appendf(nil, "FASTTENSOR%20d%s%s", 30+len(data), data, header)
}

// named returns a file with the one tensor "t", whose fields are those of four bytes but for the replacements.
func named(data []byte, replacements ...string) []byte {
	return file(data, strings.NewReplacer(replacements...).Replace(`{"t":{"begin":  77,"name":"t","shape":[4],"strides":[1],`+
		`"size":4,"dtype":"u8","compress_algo":"NoCompression","endian":"Native","indices":[[0, 30, 4, 4]]}}`))
}

const field = `{"begin":0,"shape":[2],"strides":[1],"size":2,"dtype":"i16","compression_algo":"NoCompression",` +
	`"endian":"Native","indices":[[0,30,4,4],[1,34,0,0]],"phantom":null}`

var structFile = file([]byte("abcd"), `{"name":"tiny","pool":{"shape":[1],"size":2},`+
	`"body":{"layers":[{"weight":`+field+`,"bias":null}]},"gains":[`+field+`]}`)

func gzipped(plain string) []byte {
	var stored bytes.Buffer
	w := gzip.NewWriter(&stored)
	_, _ = io.WriteString(w, plain)
	_ = w.Flush()
	_ = w.Close()
	return stored.Bytes()
}

func namedGzip(stored []byte) []byte {
	return named(stored, "NoCompression", "Gzip", "30, 4,", fmt.Sprintf("30, %d,", len(stored)))
}

func mustRead(t testing.TB, data []byte) *model.Container {
	t.Helper()
	c, err := modeltest.Read(t, Format, data)
	require.NoError(t, err)
	return c
}

func with(codec string) model.Options {
	return model.Options{Compression: model.Compression{Codec: codec, Level: 1}}
}

func TestBytesAfterTheLastChunkAreNamed(t *testing.T) {
	require.Empty(t, mustRead(t, named([]byte("abcd"))).Origin.LeftOut)
	leftOut := mustRead(t, named([]byte("abcdend"))).Origin.LeftOut
	require.Len(t, leftOut, 1)
	require.Equal(t, "end", string(modeltest.Bytes(t, leftOut[0].Data)))
}

func TestStructFieldsAreNamedByTheirPath(t *testing.T) {
	c := mustRead(t, structFile)
	modeltest.RequireSameTensors(t, []*model.Tensor{
		model.NewTensor("body.layers.0.weight", convert.Int16, []int64{2}, mmapio.Bytes([]byte("abcd"))),
		model.NewTensor("gains.0", convert.Int16, []int64{2}, mmapio.Bytes([]byte("abcd"))),
	}, c.Tensors)
	require.Equal(t, `{"name": "tiny", "pool": {"shape": [1], "size": 2}, "body.layers.0.bias": null}`, string(model.AppendJSON(nil, c.Metadata)))
	var inPlace, elsewhere model.Report
	check(c, model.Options{Replaces: c}, &inPlace)
	check(c, model.Options{}, &elsewhere)
	require.ErrorContains(t, inPlace.Losses[0], "--allow left-out")
	require.Empty(t, elsewhere.Losses)
	require.Equal(t, loneName, mustRead(t, file([]byte("abcd"), field)).Tensors[0].Name)
}

func TestBigEndianIsSwappedAtAnyOffset(t *testing.T) {
	c := mustRead(t, named([]byte("dcbahgfelkjiponm"), "u8", "c32", "Native", "Big", "[4]", "[2]", "4, 4", "16, 16"))
	const want = "abcdefghijklmnop"
	for from := range len(want) {
		for to := from; to <= len(want); to++ {
			require.Equal(t, want[from:to], string(modeltest.Bytes(t, mmapio.Slice(c.Tensors[0].Data(), int64(from), int64(to-from)))))
		}
	}
	rewritten := modeltest.Write(t, Format, c, model.Options{})
	require.Contains(t, string(rewritten), want)
	modeltest.RequireSameTensors(t, c.Tensors, mustRead(t, rewritten).Tensors)
}

func TestDamagedHeadersAreRefused(t *testing.T) {
	data := []byte("abcd")
	for cause, damaged := range map[string][]byte{
		"needs 30 bytes":     []byte("FASTTENSOR  "),
		"needs 34 bytes":     named(data)[:32],
		"interrupted":        []byte(magic + placeholder + "abcd"),
		"not the offset":     []byte("FASTTENSOR                  -1{}"),
		"cut off or damaged": named(data)[:60],
		"not a JSON object":  file(nil, "7"),
		"outside the data":   named(data, "30, 4", "31, 4"),
		"cannot hold the 5":  named(data, "4, 4", "4, 5"),
		"cannot hold the 9":  named(data, "4, 4", "4, 90000000000", "NoCompression", "Zlib"),
		"four numbers":       named(data, "30, 4", "-30, 4"),
		"out of order":       named(data, "[0, 30, 4, 4]", "[1, 32, 2, 2], [0, 30, 2, 2]"),
		"needs 5":            named(data, "[4]", "[5]"),
		"dimensions":         named(data, "[4]", "[-4]"),
		`"Zstd"`:             named(data, "NoCompression", "Zstd"),
		`"Middle"`:           named(data, "Native", "Middle"),
		"incomplete":         named(data, "dtype", "type"),
		"two fields":         file(data, `{"a.b":1,"a":{"b":2,"c":`+field+`}}`),
		"paths":              file(data, `{"`+strings.Repeat("k", 9000)+`":[`+strings.Repeat("0,", 9000)+field+`]}`),
	} {
		_, err := modeltest.Read(t, Format, damaged)
		require.ErrorContains(t, err, cause)
	}
}

func TestDamagedChunksFailWhenRead(t *testing.T) {
	good := gzipped("abcd")
	require.Equal(t, "abcd", string(modeltest.Bytes(t, mustRead(t, namedGzip(good)).Tensors[0].Data())))
	wrongSum := bytes.Clone(good)
	wrongSum[len(good)-5]++
	for cause, stored := range map[string][]byte{
		"checksum": wrongSum, "unexpected EOF": good[:len(good)-2], "ends after": gzipped("abc"), "inflates past": gzipped("abcde"),
	} {
		_, err := mmapio.ReadAll(mustRead(t, namedGzip(stored)).Tensors[0].Data())
		require.ErrorContains(t, err, cause)
	}
}

// striped returns a tensor that compresses quickly, and in which no two chunks are alike.
func striped(name string, rows, columns int64) *model.Tensor {
	data := make([]byte, rows*columns)
	for i := 0; i < len(data); i += 1009 {
		data[i] = byte(i / 1009 % 251)
	}
	return model.NewTensor(name, convert.Uint8, []int64{rows, columns}, mmapio.Bytes(data))
}

func TestWrittenChunksAreStandardStreams(t *testing.T) {
	c := &model.Container{Tensors: []*model.Tensor{
		striped("rows", 1100, 1000), striped("long row", 1, pieceSize+7), striped("no rows", 0, 4), striped("no columns", 4, 0),
		modeltest.Random(`"scalar" (\)`, convert.Float64),
	}}
	for _, known := range dtypes {
		c.Tensors = append(c.Tensors, modeltest.Random(known.id, known.dtype, 3, 5))
	}
	for name, open := range map[string]func(io.Reader) (io.Reader, error){
		"none":    func(r io.Reader) (io.Reader, error) { return r, nil },
		"deflate": func(r io.Reader) (io.Reader, error) { return flate.NewReader(r), nil },
		"gzip":    func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
		"zlib":    func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
	} {
		got := mustRead(t, modeltest.Write(t, Format, c, with(name)))
		modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
		for i, tensor := range got.Tensors {
			var plain bytes.Buffer
			r := nativeRecord(tensor)
			for _, chunk := range r.chunks {
				stream, err := open(mmapio.NewReader(r.stored(chunk)))
				require.NoError(t, err)
				_, err = plain.ReadFrom(stream)
				require.NoError(t, err)
			}
			require.True(t, bytes.Equal(modeltest.Bytes(t, c.Tensors[i].Data()), plain.Bytes()), "%s in %s", tensor.Name, name)
		}
	}
}

func TestEveryLevelCompressesWeights(t *testing.T) {
	var weights []byte
	for random := rand.New(rand.NewPCG(1, 2)); len(weights) < pieceSize+100_000; {
		weights = binary.LittleEndian.AppendUint16(weights, uint16(math.Float32bits(0.02*float32(random.NormFloat64()))>>16))
	}
	c := &model.Container{Tensors: []*model.Tensor{model.NewTensor("w", convert.BFloat16, []int64{int64(len(weights) / 2)}, mmapio.Bytes(weights))}}
	for _, level := range []int{0, 1, 6, 7} {
		options := with("gzip")
		options.Compression.Level = level
		data := modeltest.Write(t, Format, c, options)
		require.Less(t, len(data), len(weights)*8/10, "level %d; zlib leaves 79%%", level)
		modeltest.RequireSameTensors(t, c.Tensors, mustRead(t, data).Tensors)
	}
}

func TestAHugeChunkIsStreamedAndChecked(t *testing.T) {
	c := &model.Container{Tensors: []*model.Tensor{striped("t", 1, maxFrame+7)}}
	data := modeltest.Write(t, Format, c, with("gzip"))
	got := mustRead(t, data)
	modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)

	stored := got.Tensors[0].Parts[0].Stored
	data[stored.Offset+stored.Size-5]++
	_, err := mmapio.ReadAll(mustRead(t, data).Tensors[0].Data())
	require.ErrorContains(t, err, "checksum")
}

func TestASliceDecodesOnlyItsChunk(t *testing.T) {
	want := striped("t", 2200, 1000)
	data := modeltest.Write(t, Format, &model.Container{Tensors: []*model.Tensor{want}}, with("gzip"))
	var lowest atomic.Int64
	watched := mmapio.Func(int64(len(data)), func(p []byte, off int64) error {
		lowest.Store(min(lowest.Load(), off))
		copy(p, data[off:])
		return nil
	})
	cache := mmapio.NewCache(16<<20, t.TempDir())
	defer cache.Close()
	c, err := read(model.Input{Source: watched, Cache: cache})
	require.NoError(t, err)
	lowest.Store(math.MaxInt64)
	lastRow := func(t *model.Tensor) mmapio.Source { return mmapio.Slice(t.Data(), 2199*1000, 1000) }
	require.Equal(t, modeltest.Bytes(t, lastRow(want)), modeltest.Bytes(t, lastRow(c.Tensors[0])))
	require.Equal(t, nativeRecord(c.Tensors[0]).chunks[2].offset, lowest.Load())
}

func TestUntouchedTensorsAreCopiedAsStored(t *testing.T) {
	stored := gzipped("abcd")
	c := mustRead(t, namedGzip(stored))
	reshaped := *c.Tensors[0]
	reshaped.Name, reshaped.Shape = "reshaped", []int64{2, 2}
	c = c.WithTensors([]*model.Tensor{modeltest.Random("new", convert.Int8, 9), c.Tensors[0], &reshaped})

	data := modeltest.Write(t, Format, c, model.Options{})
	require.Equal(t, 1, bytes.Count(data, stored))
	got := mustRead(t, data)
	modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
	require.Equal(t, "gzip", got.Tensors[0].Parts[0].Stored.Encoding)
	require.Equal(t, model.Raw, mustRead(t, modeltest.Write(t, Format, c, with("none"))).Tensors[1].Parts[0].Stored.Encoding)
}

func TestUnknownDTypeSurvivesARepack(t *testing.T) {
	c := mustRead(t, named([]byte("abcd"), "u8", "f8"))
	require.Equal(t, convert.Unknown("f8"), c.Tensors[0].DType())
	modeltest.RequireSameTensors(t, c.Tensors, mustRead(t, modeltest.Write(t, Format, c, with("zlib"))).Tensors)
}

func TestMetadataSurvivesWithOrWithoutTensors(t *testing.T) {
	metadata := model.Metadata{
		{Key: "eps", Value: float32(1e-5), Type: "float32"}, {Key: "\xff", Value: []byte{1}}, {Key: "a", Value: []any{math.NaN()}},
	}
	for _, tensors := range [][]*model.Tensor{nil, {modeltest.Random("t", convert.Bool, 2)}} {
		got := mustRead(t, modeltest.Write(t, Format, &model.Container{Tensors: tensors, Metadata: metadata}, model.Options{}))
		require.True(t, metadata.Equal(got.Metadata), "%v", got.Metadata)
		modeltest.RequireSameTensors(t, tensors, got.Tensors)
		require.Empty(t, got.Origin.Rewrite)
	}
}

func TestCheckNamesWhatCannotBeHeld(t *testing.T) {
	sparse := modeltest.Random("sparse", convert.Float32, 2)
	sparse.Layout = model.SparseCOO
	var report model.Report
	check(&model.Container{Tensors: []*model.Tensor{
		sparse, modeltest.Random("q", convert.Q8_0, 32), modeltest.Random("\xff", convert.Int8, 1), striped("empty", 0, 4),
	}}, model.Options{Compression: model.Compression{Codec: "gzip", Level: 10}}, &report)
	require.Len(t, report.All(), 1)
	require.Len(t, report.Problems, 4)
	for i, remedy := range []string{"--compress", ".dense/", "--dtype", "rename"} {
		require.Contains(t, report.Problems[i], remedy)
	}
}

func TestWriteNamesAnUnreadableTensor(t *testing.T) {
	broken := model.NewTensor("bad", convert.Uint8, []int64{9 << 20}, mmapio.Broken(9<<20, io.ErrClosedPipe))
	for _, codec := range []string{"none", "gzip"} {
		err := write(mmapio.NewWriter(new(mmapiotest.Buffer)), &model.Container{Tensors: []*model.Tensor{broken}}, with(codec))
		require.ErrorIs(t, err, io.ErrClosedPipe)
		require.ErrorContains(t, err, `"bad"`)
	}
}

func FuzzRead(f *testing.F) {
	modeltest.Fuzz(f, Format, structFile, namedGzip(gzipped("abcd")), named([]byte("abcd"), "u8", "i16", "Native", "Big", "[4]", "[2]"))
}
