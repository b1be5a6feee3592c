package tsar

import (
	"archive/zip"
	"bytes"
	"crypto/sha1"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const float32Type, uint8Type = 2, 7

// handmade builds an archive with archive/zip, and checks nothing.
type handmade struct {
	bundle
	entries map[string][]byte
}

func newHandmade() *handmade { return &handmade{entries: map[string][]byte{}} }

func (h *handmade) blob(b blob, chunks ...[]byte) *handmade {
	for _, chunk := range chunks {
		digest := sha1.New()
		digest.Write(chunk)
		b.chunks, h.entries[chunkFolder+chunkID(digest)] = append(b.chunks, chunkID(digest)), chunk
	}
	h.blobs = append(h.blobs, &b)
	return h
}

// text adds a blob of bytes with no stages.
func (h *handmade) text(name, content, target string, offset int64) *handmade {
	return h.blob(blob{name: name, dataType: uint8Type, dims: []int64{int64(len(content))}, target: target, offset: offset}, []byte(content))
}

func (h *handmade) file(name, content string) *handmade {
	h.files, h.entries[name] = append(h.files, name), []byte(content)
	return h
}

func (h *handmade) bytes(t testing.TB) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	h.entries[bundleEntry] = h.marshal()
	for name, content := range h.entries {
		entry, err := w.CreateHeader(&zip.FileHeader{Name: name})
		require.NoError(t, err)
		_, err = entry.Write(content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return file.Bytes()
}

func open(t testing.TB, file []byte) *model.Container {
	t.Helper()
	require.True(t, detect(file, mmapio.Bytes(file)))
	c, err := modeltest.Read(t, Format, file)
	require.NoError(t, err)
	return c
}

func compressed(data string) []byte { return zstd.EncodeTo(nil, []byte(data)) }

func namesOf(c *model.Container) (names []string) {
	for _, t := range c.Tensors {
		names = append(names, t.Name)
	}
	return names
}

func twoModels() *handmade {
	return newHandmade().
		file("a.onnx", "graph").file(".a.onnx.json", `{"blobs":{"w":"a.onnx[0]","bias":"a.onnx[1]"}}`).
		file("b.onnx", "graph").file(".b.onnx.json", `{"blobs":{"w":"b.onnx[0]"}}`).
		text("a.onnx[0]", "AAA", "a.data", 0).text("a.onnx[1]", "bb", "a.data", 5).text("b.onnx[0]", "C", "b.data", 0).text("free", "d", "", 0)
}

// Each holds 1.5 and -2. The zfp stream is libzfp's, at a tolerance of 0.001.
func everyStage() *handmade {
	pair := func(name string, stages ...stage) blob {
		return blob{name: name, dataType: float32Type, dims: []int64{2}, stages: stages}
	}
	return newHandmade().
		blob(pair("raw"), []byte("\x00\x00\xc0\x3f\x00\x00\x00\xc0")).
		blob(pair("zstd", stageZstd), compressed("\x00\x00\xc0\x3f\x00\x00\x00\xc0")).
		blob(pair("split+zstd", split32, stageZstd), compressed("\x7f\x80"), compressed("\x00\x00\x40\x00\x00\x80")).
		blob(pair("bfloat16+split+zstd", narrow32To16, split16, stageZstd), compressed("\x7f\x80"), compressed("\x40\x80")).
		blob(pair("zfp", zfp32), []byte("\xa9\x3c\x90\x04\x51\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"))
}

func TestUndoesEveryStage(t *testing.T) {
	for _, tensor := range open(t, everyStage().bytes(t)).Tensors {
		require.Equal(t, tensor.Name, tensor.Parts[0].Stored.Encoding)
		require.Equal(t, "\x00\x00\xc0\x3f\x00\x00\x00\xc0", string(modeltest.Bytes(t, tensor.Data())), tensor.Name)
		require.Equal(t, "\xc0\x3f\x00", string(modeltest.Bytes(t, mmapio.Slice(tensor.Data(), 2, 3))), tensor.Name)
		require.NoError(t, tensor.Parts[0].Stored.Verify())
	}
}

func TestReadsUnpackedLists(t *testing.T) {
	var b blob
	require.NoError(t, eachField([]byte{0x18, 2, 0x18, 3, 0x28, 20, 0x28, 1}, b.set))
	require.Equal(t, blob{dims: []int64{2, 3}, stages: []stage{split32, stageZstd}}, b)
}

func TestNamesTensorsAndAssemblesTargets(t *testing.T) {
	c := open(t, twoModels().bytes(t))
	require.Equal(t, []string{"a.onnx/w", "bias", "b.onnx/w", "free"}, namesOf(c))
	require.JSONEq(t, `{"blob_name": "a.onnx[1]", "target_file": "a.data", "target_offset": 5}`, string(model.AppendJSON(nil, c.Tensors[1].Attributes)))
	require.Equal(t, "AAA\x00\x00bb", string(modeltest.Bytes(t, c.Origin.Exports(c)[0].Data)))

	c.Tensors[0].Parts[0].Data = mmapio.Bytes([]byte("edit"))
	require.Equal(t, "edit\x00bb", string(modeltest.Bytes(t, c.Origin.Exports(c)[0].Data)))
	c.Tensors[0].Parts[0].Data = mmapio.Bytes([]byte("too long"))
	require.ErrorContains(t, mmapio.Err(c.Origin.Exports(c)[0].Data), "overlap")
}

func TestABadBlobFailsAlone(t *testing.T) {
	four := func(stages ...stage) blob {
		return blob{name: "bad", dataType: float32Type, dims: []int64{4}, stages: stages}
	}
	sixteen := "0123456789abcdef"
	for name, h := range map[string]*handmade{
		"unknown stage": newHandmade().blob(four(77), []byte(sixteen)),
		"unknown type":  newHandmade().blob(blob{name: "bad", dataType: 99}, []byte(sixteen)),
		"missing chunk": newHandmade().blob(blob{name: "bad", dataType: uint8Type, chunks: []string{"absent"}}),
		"too few":       newHandmade().blob(four(split32, stageZstd), compressed("abcd")),
		"short":         newHandmade().blob(four(), []byte("abc")),
		"inflates":      newHandmade().blob(four(stageZstd), compressed(sixteen+"!")),
		"zfp cut":       newHandmade().blob(four(zfp32), []byte("\xa9\x3c")),
		"vast":          newHandmade().blob(blob{name: "bad", dataType: uint8Type, dims: []int64{1 << 50}, stages: []stage{stageZstd}}, compressed("a")),
	} {
		c := open(t, h.text("good", "fine", "", 0).bytes(t))
		_, err := c.Tensors[0].Data().ReadAt(make([]byte, 16), 0)
		require.Error(t, err, name)
		require.Equal(t, "fine", string(modeltest.Bytes(t, c.Tensors[1].Data())))
	}
}

func TestVerifyChecksTheNameOfAChunk(t *testing.T) {
	h := newHandmade().text("t", "right", "", 0)
	h.entries[chunkFolder+h.blobs[0].chunks[0]] = []byte("wrong")
	require.ErrorContains(t, open(t, h.bytes(t)).Tensors[0].Parts[0].Stored.Verify(), "SHA-1")
}

func TestRefusesABadBundle(t *testing.T) {
	for cause, h := range map[string]*handmade{
		"twice":    newHandmade().text("t", "a", "", 0).text("t", "b", "", 0),
		"negative": newHandmade().text("t", "a", "data", -1),
		"rank":     newHandmade().blob(blob{dims: make([]int64, 1000)}),
		"missing":  {bundle{files: []string{"absent"}}, map[string][]byte{}},
	} {
		_, err := modeltest.Read(t, Format, h.bytes(t))
		require.ErrorContains(t, err, cause)
	}
}

func FuzzRead(f *testing.F) { modeltest.Fuzz(f, Format, everyStage().bytes(f), twoModels().bytes(f)) }

// The zip's checksums keep FuzzRead from most bundles and chunks.
func FuzzBundle(f *testing.F) {
	for _, b := range everyStage().blobs {
		f.Add(b.marshal(), compressed("12345678"))
	}
	f.Fuzz(func(t *testing.T, message, chunk []byte) {
		var b blob
		if eachField(message, b.set) != nil {
			return
		}
		chunks := make([][]byte, len(b.chunks))
		for i := range chunks {
			chunks[i] = chunk
		}
		b.chunks = nil
		c, err := modeltest.Read(t, Format, newHandmade().blob(b, chunks...).bytes(t))
		if err != nil {
			return
		}
		c.Origin.Exports(c)
		p := make([]byte, min(c.Tensors[0].Size(), 1<<16))
		if n, err := c.Tensors[0].Data().ReadAt(p, 0); err == nil {
			require.Equal(t, len(p), n)
		}
	})
}
