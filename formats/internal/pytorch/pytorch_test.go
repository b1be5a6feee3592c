package pytorch

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// These spell pickles. Python's pickletools explains the opcodes.

func text(s string) string              { return "\x8c" + string([]byte{byte(len(s))}) + s }
func number(n byte) string              { return "K" + string([]byte{n}) }
func tuple(items ...string) string      { return "(" + strings.Join(items, "") + "t" }
func list(items ...string) string       { return "](" + strings.Join(items, "") + "e" }
func dict(items ...string) string       { return "}(" + strings.Join(items, "") + "u" }
func global(module, name string) string { return "c" + module + "\n" + name + "\n" }

func call(module, name string, args ...string) string {
	return global(module, name) + tuple(args...) + "R"
}

func numbers(values ...byte) string {
	var items []string
	for _, n := range values {
		items = append(items, number(n))
	}
	return tuple(items...)
}

// tensor is a view of the one storage, which holds the int16 values 0 to 5.
func tensor(offset byte, shape, strides string) string {
	storage := tuple(text("storage"), global("torch", "ShortStorage"), text("0"), text("cpu"), number(6)) + "Q"
	return call("torch._utils", "_rebuild_tensor_v2", storage, number(offset), shape, strides, "\x89", "}")
}

func int16s(order binary.ByteOrder, values ...int16) []byte {
	out, _ := binary.Append(nil, order, values)
	return out
}

func zipped(t testing.TB, pickle string, order binary.ByteOrder) []byte {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for _, entry := range [][2]string{
		{"m/byteorder", strings.ToLower(strings.TrimSuffix(order.String(), "Endian"))},
		{"m/data.pkl", "\x80\x02" + pickle + "."},
		{"m/data/0", string(int16s(order, 0, 1, 2, 3, 4, 5))},
	} {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: entry[0]})
		require.NoError(t, err)
		_, err = w.Write([]byte(entry[1]))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return file.Bytes()
}

func legacy(pickle string) []byte {
	file := []byte("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}." + pickle + ".")
	if !strings.Contains(pickle, "Storage") {
		return append(file, "]."...)
	}
	file = binary.LittleEndian.AppendUint64(append(file, list(text("0"))+"."...), 6)
	return append(file, int16s(binary.LittleEndian, 0, 1, 2, 3, 4, 5)...)
}

var training = dict(
	text("model"), call("collections", "OrderedDict")+"("+
		text("w")+tensor(0, numbers(2, 3), numbers(3, 1))+
		text("transposed")+tensor(0, numbers(3, 2), numbers(1, 3))+"u",
	text("model.w"), call("torch._utils", "_rebuild_parameter", tensor(4, numbers(), numbers())),
	text("state"), dict(number(0), list(tensor(1, numbers(3), numbers(0)), "N")),
	text("args"), global("argparse", "Namespace")+")\x81"+dict(text("lr"), "G\x3f\xe0\x00\x00\x00\x00\x00\x00")+"b",
	text("betas"), list("J\xff\xff\xff\xff", dict(text("k"), "\x88"), "\x8a\x02\x00\x80"),
	text("hook"), call("os", "system", text("echo")),
)

func TestBothLayoutsFlattenAlike(t *testing.T) {
	want := func(name string, shape []int64, values ...int16) *model.Tensor {
		return model.NewTensor(name, convert.Int16, shape, mmapio.Bytes(int16s(binary.LittleEndian, values...)))
	}
	for _, file := range [][]byte{zipped(t, training, binary.LittleEndian), zipped(t, training, binary.BigEndian), legacy(training)} {
		require.True(t, detect(file, mmapio.Bytes(file)))
		c, err := modeltest.Read(t, Format, file)
		require.NoError(t, err)
		modeltest.RequireSameTensors(t, []*model.Tensor{
			want("model.w", []int64{2, 3}, 0, 1, 2, 3, 4, 5),
			want("model.transposed", []int64{3, 2}, 0, 3, 1, 4, 2, 5),
			want("model.w#2", []int64{}, 4),
			want("state.0.0", []int64{3}, 1, 1, 1),
		}, c.Tensors)
		require.Equal(t,
			`{"state.0.1": null, "args.lr": 0.5, "betas": [-1, {"k": true}, -32768], "hook": "os.system(\"echo\")"}`,
			string(model.AppendJSON(nil, c.Metadata)))
		for _, tensor := range c.Tensors {
			if stored := tensor.Parts[0].Stored; stored.Encoding == model.Raw {
				require.Equal(t, file[stored.Offset:][:stored.Size], modeltest.Bytes(t, tensor.Data()))
			}
		}
	}
}

func TestVerifyFindsAFlippedBit(t *testing.T) {
	file := zipped(t, training, binary.LittleEndian)
	c, err := modeltest.Read(t, Format, file)
	require.NoError(t, err)
	stored := c.Tensors[0].Parts[0].Stored
	file[stored.Offset] ^= 1
	require.Error(t, stored.Verify())
}

func TestCyclesArePassedOver(t *testing.T) {
	c, err := modeltest.Read(t, Format, legacy("}q\x00("+text("self")+"h\x00"+text("w")+tensor(0, numbers(1), numbers(1))+"u"))
	require.NoError(t, err)
	require.Len(t, c.Tensors, 1)
	require.Empty(t, c.Metadata)
}

func TestReadRefuses(t *testing.T) {
	doubled := func(leaf string) string { return leaf + strings.Repeat("q\x00h\x00\x86", 60) }
	for pickle, cause := range map[string]string{
		doubled("N"): "repeats its own values",
		doubled(tensor(0, numbers(1), numbers(1))): "repeats its own values",
		dict(doubled("N"), "N"):                    "repeats its own values",
		"N" + strings.Repeat("\x85", 100):          "nested deeper",
		strings.Repeat("(", 1<<22):                 "exceeds the limit",
		"\x8e\xff\xff\xff\xff\xff\xff\xff\xff":     "exceeds the limit",
		"h\x07":                                    "has not stored",
		"N(\x85":                                   "the stack is empty",
		"\x82\x01":                                 "opcode 0x82",
		tensor(1, numbers(2, 3), numbers(3, 1)):    "outside its 12 bytes",
		tensor(0, numbers(2, 3), numbers(1)):       "are damaged",
		tensor(0, tuple("L4611686018427387904L\n"), numbers(0)): "too large",
	} {
		_, err := modeltest.Read(t, Format, legacy(pickle))
		require.ErrorContains(t, err, cause)
	}
}

func TestEveryCutIsRefusedWithItsSize(t *testing.T) {
	whole := legacy(training)
	for size := 14; size < len(whole); size += 3 {
		_, err := modeltest.Read(t, Format, whole[:size])
		require.ErrorContains(t, err, fmt.Sprintf("but the file has %d;", size))
	}
}

func TestSharded(t *testing.T) {
	shard := func(name string) string { return dict(text(name), tensor(0, numbers(6), numbers(1))) }
	c, err := modeltest.Folder{
		"index": []byte(`{"weight_map": {"b": "2.bin", "a": "1.bin"}}`),
		"1.bin": legacy(shard("a")),
		"2.bin": zipped(t, shard("b"), binary.LittleEndian),
	}.Read(t, Format, "index")
	require.NoError(t, err)
	require.Len(t, c.Tensors, 2)
	require.Equal(t, "b", c.Tensors[1].Name)
	require.Equal(t, "2.bin", c.Tensors[1].Parts[0].Stored.File)
}

func FuzzRead(f *testing.F) {
	dtype := call("numpy", "dtype", text("f4")) + tuple(number(3), text(">")) + "b"
	vector := tensor(0, numbers(2), numbers(1))
	foreign := list(
		call("numpy.core.multiarray", "scalar", dtype, call("_codecs", "encode", text("abcd"))),
		call("numpy.core.multiarray", "_reconstruct")+tuple(number(1), numbers(1, 1), dtype, "\x88", "C\x04abcd")+"b",
		call("torch._utils", "_rebuild_sparse_tensor",
			call("torch.serialization", "_get_layout", text("torch.sparse_coo")), tuple(vector, vector, numbers(4))),
		call("torch.nn", "Linear")+dict(text("_parameters"), dict(text("weight"), vector))+"b",
	)
	modeltest.Fuzz(f, Format, legacy(training), legacy(foreign), zipped(f, training, binary.BigEndian))
}
