package pytorch

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/tiles"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func long(op, content string) string {
	return op + string(le.AppendUint32(nil, uint32(len(content)))) + content
}

func wide(n int) string { return "J" + string(le.AppendUint32(nil, uint32(n))) }

func instance(module, name string, fields ...string) string {
	return global(module, name) + ")\x81" + dict(fields...) + "b"
}

func shorts(name string, shape []int64, values ...int16) *model.Tensor {
	return model.NewTensor(name, convert.Int16, shape, mmapio.Bytes(int16s(le, values...)))
}

func leftOut(c *model.Container) (names []string) {
	for _, omission := range c.Origin.LeftOut {
		names = append(names, omission.Name)
	}
	return names
}

func ndarray(code, shape, content string) string {
	return call("numpy.core.multiarray", "_reconstruct") + tuple(number(1), shape, call("numpy", "dtype", text(code)), "\x89", content) + "b"
}

func plainPickle() []byte {
	storage := legacy(tuple(text("storage"), global("torch", "ShortStorage"), text("0"), text("cpu"), number(6), "N") + "Q")
	embedded := call("torch.storage", "_load_from_bytes", long("B", string(storage)))
	return []byte("\x80\x04" + dict(
		text("raw"), ndarray("u1", tuple(wide(5000)), long("B", strings.Repeat("\xe9", 5000))),
		text("spelled"), ndarray("u1", tuple(wide(5000)), call("_codecs", "encode", long("X", strings.Repeat("é", 5000)))),
		text("tensor"), call("torch._utils", "_rebuild_tensor_v2", embedded, number(1), numbers(2), numbers(3)),
		text("turned"), call("numpy._core.numeric", "_frombuffer",
			long("B", string(int16s(le, 0, 1, 2, 3, 4, 5))), call("numpy", "dtype", text("i2")), numbers(2, 3), text("K"), numbers(1, 0)),
		text("words"), ndarray("S2", numbers(1), "C\x02ab"),
		text("nested"), long("B", string(storage)),
	) + ".more")
}

func TestPlainPickle(t *testing.T) {
	c, err := modeltest.Read(t, PickleFormat, plainPickle())
	require.NoError(t, err)
	content := mmapio.Bytes(bytes.Repeat([]byte{0xe9}, 5000))
	modeltest.RequireSameTensors(t, []*model.Tensor{
		model.NewTensor("raw", convert.Uint8, []int64{5000}, content),
		model.NewTensor("spelled", convert.Uint8, []int64{5000}, content),
		shorts("tensor", []int64{2}, 1, 4),
		shorts("turned", []int64{3, 2}, 0, 3, 1, 4, 2, 5),
	}, c.Tensors)
	require.ElementsMatch(t, []string{"words", "nested", "trailing bytes"}, leftOut(c))
}

func TestModuleShowsItsStateDictAndNamesTheRest(t *testing.T) {
	array := ndarray("u1", numbers(1), "C\x01a")
	c, err := modeltest.Read(t, Format, zipped(t, instance("m", "Net",
		text("_parameters"), dict(text("w"), array),
		text("_buffers"), dict(text("cache"), tensor(0, numbers(2), numbers(1))),
		text("_non_persistent_buffers_set"), list(text("cache")),
		text("table"), array,
	), le))
	require.NoError(t, err)
	require.Len(t, c.Tensors, 1)
	require.ElementsMatch(t, []string{"cache", "table"}, leftOut(c))
}

func TestUnzippedCheckpoint(t *testing.T) {
	folder := modeltest.Folder{"data.pkl": []byte("\x80\x02" + dict(text("w"), tensor(1, numbers(2), numbers(2))) + ".")}
	_, err := folder.Read(t, PickleFormat, "data.pkl")
	require.ErrorContains(t, err, `"data/0" is missing`)
	folder["data/0"], folder["byteorder"] = int16s(binary.BigEndian, 0, 1, 2, 3, 4, 5), []byte("big")
	c, err := folder.Read(t, PickleFormat, "data.pkl")
	require.NoError(t, err)
	modeltest.RequireSameTensors(t, []*model.Tensor{shorts("w", []int64{2}, 1, 3)}, c.Tensors)
}

func tarred(t testing.TB) []byte {
	words := func(values ...int64) string {
		out, _ := binary.Append(nil, le, values)
		return string(out)
	}
	var file bytes.Buffer
	archive := tar.NewWriter(&file)
	for _, member := range [][2]string{
		{"sys_info", "}."},
		{"pickle", dict(text("w"), text("9")+"Q") + "."},
		{"tensors", "K\x01." + tuple(number(9), number(8), "N") + "." + words(2, 2, 2, 1, 2, 1)},
		{"storages", "K\x01." + tuple(number(7), text("cpu"), global("torch", "ShortStorage")) + "." +
			words(6) + string(int16s(le, 0, 1, 2, 3, 4, 5)) + list(numbers(8, 7, 1, 5)) + "."},
	} {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: member[0], Size: int64(len(member[1]))}))
		_, err := archive.Write([]byte(member[1]))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return file.Bytes()
}

func TestTarWithAViewOfAStorage(t *testing.T) {
	c, err := modeltest.Read(t, Format, tarred(t))
	require.NoError(t, err)
	modeltest.RequireSameTensors(t, []*model.Tensor{shorts("w", []int64{2, 2}, 2, 4, 3, 5)}, c.Tensors)
}

// twoRanks has a tensor of shape [2, 3], whose first two columns are one rank's.
func twoRanks(t testing.TB) modeltest.Folder {
	folder := modeltest.Folder{
		"0": zipped(t, tensor(0, numbers(2, 2), numbers(2, 1)), le),
		"1": zipped(t, tensor(4, numbers(2, 1), numbers(1, 1)), le),
	}
	object := func(fields ...string) string {
		return instance("torch.distributed.checkpoint.metadata", "X", fields...)
	}
	place := func(file, offsets string) string {
		return object(text("fqn"), text("w"), text("offset"), offsets) +
			object(text("relative_path"), text(file), text("offset"), number(0), text("length"), wide(len(folder[file])))
	}
	folder[".metadata"] = []byte("\x80\x04" + object(
		text("state_dict_metadata"), dict(text("w"), object(
			text("properties"), object(text("dtype"), global("torch", "int16")), text("size"), numbers(2, 3),
			text("chunks"), list(
				object(text("offsets"), numbers(0, 0), text("sizes"), numbers(2, 2)),
				object(text("offsets"), numbers(0, 2), text("sizes"), numbers(2, 1))))),
		text("storage_data"), dict(place("0", numbers(0, 0)), place("1", numbers(0, 2))),
	) + ".")
	return folder
}

func TestDistributedCheckpoint(t *testing.T) {
	folder := twoRanks(t)
	c, err := folder.Read(t, DistributedFormat, ".metadata")
	require.NoError(t, err)
	modeltest.RequireSameTensors(t, []*model.Tensor{shorts("w", []int64{2, 3}, 0, 1, 4, 2, 3, 5)}, c.Tensors)

	delete(folder, "1")
	c, err = folder.Read(t, DistributedFormat, ".metadata")
	require.NoError(t, err)
	require.ErrorContains(t, mmapio.Err(c.Tensors[0].Data()), `"1" is missing`)
}

func TestAnOverlapDoesNotMakeUpForAGap(t *testing.T) {
	folder := twoRanks(t)
	folder[".metadata"] = bytes.ReplaceAll(folder[".metadata"], []byte(numbers(0, 2)), []byte(numbers(0, 1)))
	c, err := folder.Read(t, DistributedFormat, ".metadata")
	require.NoError(t, err)
	_, err = mmapio.ReadAll(c.Tensors[0].Data())
	require.ErrorIs(t, err, tiles.ErrUncovered)
}

func FuzzTar(f *testing.F)    { modeltest.Fuzz(f, Format, tarred(f)) }
func FuzzPickle(f *testing.F) { modeltest.Fuzz(f, PickleFormat, plainPickle()) }

func FuzzDistributed(f *testing.F) {
	ranks, format := twoRanks(f), *DistributedFormat
	format.Read = func(in model.Input) (*model.Container, error) {
		in.Folder = ranks
		return readDistributed(in)
	}
	modeltest.Fuzz(f, &format, ranks[".metadata"])
}
