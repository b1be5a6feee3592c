package onnx

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/convert"
	"ztfs/formats/internal/tsar"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const int16Type, boolType = 5, 9

func nested(number protowire.Number, fields ...string) string {
	return string(appendText(nil, number, strings.Join(fields, "")))
}

func integer(number protowire.Number, value int64) string {
	return string(appendVarint(nil, number, uint64(value)))
}

func tensorFields(name string, dataType, length int64, data ...string) string {
	return integer(tensorDims, length) + integer(tensorType, dataType) + nested(tensorName, name) + strings.Join(data, "")
}

func initializer(name string, dataType, length int64, data ...string) string {
	return nested(5, tensorFields(name, dataType, length, data...))
}

func external(location, offset string) string {
	return nested(tensorExternal, nested(entryKey, "location"), nested(entryValue, location)) +
		nested(tensorExternal, nested(entryKey, "offset"), nested(entryValue, offset)) + integer(tensorLocation, locatedExternally)
}

func subgraph(fields ...string) string { return nested(1, nested(5, nested(6, fields...))) }

func constant(output string, attribute ...string) string {
	return nested(1, nested(nodeOutput, output), nested(nodeOperator, "Constant"), nested(5, attribute...))
}

func modelOf(graph ...string) []byte {
	return []byte(integer(modelIRVersion, 8) + nested(2, "producer") + nested(modelGraph, graph...) +
		nested(modelMetadata, nested(entryKey, "author"), nested(entryValue, "nobody")))
}

var large = strings.Repeat("\x01\x00\x00\x01", largeTensor/4)

func sample() modeltest.Folder {
	return modeltest.Folder{"weights/all.bin": []byte("..abcd" + large), "m.onnx": modelOf(
		subgraph(initializer("raw", floatType, 1, nested(tensorRaw, "deep"))),
		constant("weight", nested(5, tensorFields("", floatType, largeTensor/4, external("weights/all.bin", "6")))),
		constant("sizes", nested(attributeName, "value_ints"), integer(attributeInts, 7), integer(attributeInts, -1)),
		initializer("raw", floatType, largeTensor/4, nested(tensorRaw, large)),
		initializer("floats", floatType, 2, nested(floatList, "12345678")),
		initializer("unpacked", floatType, 2, "\x251234", "\x255678"),
		initializer("varints", int16Type, 3, integer(int32List, -2), nested(int32List, "\x01\x80\x02")),
		initializer("external", floatType, 1, external("./weights/all.bin", "2")),
		initializer("mask", boolType, largeTensor, nested(tensorRaw, large)),
		initializer("words", stringType, 1, nested(6, "word")),
	)}
}

func contentsOf(t *testing.T, c *model.Container) map[string]string {
	contents := map[string]string{}
	for _, tensor := range c.Tensors {
		contents[tensor.Name] = string(modeltest.Bytes(t, tensor.Data()))
	}
	return contents
}

func TestReadsEveryFormOfData(t *testing.T) {
	folder := sample()
	require.True(t, detect(folder["m.onnx"], mmapio.Bytes(folder["m.onnx"])))
	c, err := folder.Read(t, Format, "m.onnx")
	require.NoError(t, err)
	require.Equal(t, map[string]string{
		"raw": large, "raw#2": "deep", "floats": "12345678", "unpacked": "12345678",
		"varints": "\xfe\xff\x01\x00\x00\x01", "external": "abcd", "mask": large,
		"weight": large, "sizes": "\x07\x00\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff",
	}, contentsOf(t, c))
	require.Len(t, c.Origin.LeftOut, 1)
	require.Equal(t, "words", c.Origin.LeftOut[0].Name)
	require.Equal(t, model.Metadata{{Key: "author", Value: "nobody"}}, c.Metadata)
}

func TestRefusals(t *testing.T) {
	deep := initializer("t", floatType, 0)
	for range model.MaxNesting {
		deep = subgraph(deep)
	}
	for _, test := range []struct {
		cause string
		file  []byte
	}{
		{"within the model's folder", modelOf(initializer("t", floatType, 1, external("a/../../data", "0")))},
		{"within the model's folder", modelOf(initializer("t", floatType, 1, external("/data", "0")))},
		{"missing", modelOf(initializer("t", floatType, 1, external("absent", "0")))},
		{"cut off", modelOf(initializer("t", floatType, 1, external("data", "1")))},
		{"no count of bytes", modelOf(initializer("t", floatType, 1, external("data", "-1")))},
		{"needs 8", modelOf(initializer("t", floatType, 2, nested(tensorRaw, "1234")))},
		{"too few values", modelOf(initializer("t", int16Type, 1<<40))},
		{"negative", modelOf(initializer("t", floatType, -1))},
		{"nesting", modelOf(deep)},
		{"names of its attributes", modelOf(nested(1, nested(nodeOutput, strings.Repeat("n", 1<<20)), strings.Repeat(nested(5, "\x18\x01"), 100)))},
		{"cut off", sample()["m.onnx"][:1000]},
	} {
		folder := modeltest.Folder{"m": test.file, "data": []byte("1234"), "../data": []byte("1234"), "/data": []byte("1234")}
		_, err := folder.Read(t, Format, "m")
		require.ErrorContains(t, err, test.cause)
	}
}

func TestATsarGivesBackTheEditedModel(t *testing.T) {
	c, err := sample().Read(t, Format, "m.onnx")
	require.NoError(t, err)
	c = c.WithTensors(slices.Clone(c.Tensors))
	c.Tensors[1] = modeltest.Random("floats", convert.Float32, 3, 1)
	want := contentsOf(t, c)
	c.Tensors = append(c.Tensors, modeltest.Random("added", convert.Int8))

	archive, err := modeltest.Read(t, tsar.Format, modeltest.Write(t, tsar.Format, c, model.Options{}))
	require.NoError(t, err)
	exported := modeltest.Folder{}
	for _, file := range slices.Concat(archive.Files, archive.Origin.Exports(archive)) {
		exported[file.Name] = modeltest.Bytes(t, file.Data)
	}
	require.JSONEq(t, `{"blobs": {"raw": "m.onnx[6]", "weight": "m.onnx[7]", "mask": "m.onnx[8]"}}`, string(exported[".m.onnx.json"]))
	require.Equal(t, large+large+large, string(exported["m.data"]))
	require.Equal(t, "added", archive.Tensors[3].Name)
	again, err := exported.Read(t, Format, "m.onnx")
	require.NoError(t, err)
	require.Equal(t, want, contentsOf(t, again))
	require.Equal(t, []int64{3, 1}, again.Tensors[1].Shape)
}

func TestTheGraphNeedsItsTensors(t *testing.T) {
	c, err := sample().Read(t, Format, "m.onnx")
	require.NoError(t, err)
	_, err = c.Origin.Outline(c.WithTensors(c.Tensors[1:]))
	require.ErrorContains(t, err, `"raw" is gone`)
	_, err = c.Origin.Outline(c.WithTensors(append(c.Tensors[1:], modeltest.Random("raw", convert.Float16))))
	require.ErrorContains(t, err, "needs float32")
}

func FuzzRead(f *testing.F) {
	modeltest.Fuzz(f, Format, modelOf(
		subgraph(initializer("a", floatType, 1, nested(tensorRaw, "1234"))),
		initializer("a", int16Type, 2, nested(int32List, "\x01\x02")),
		initializer("b", floatType, 1, external("model", "0")),
		constant("c", nested(5, tensorFields("", floatType, 1, nested(tensorRaw, "1234")))),
		constant("d", nested(attributeName, "value_ints"), integer(attributeInts, 7), integer(attributeInts, -1)),
	))
}
