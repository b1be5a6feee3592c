package tree

import (
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/formats"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// userOf returns a tree of a file with the given name and content.
func userOf(t *testing.T, name, content string) user {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	source, err := formats.Open(t.Context(), mmapio.Local(dir), name, mmapio.NewCache(1<<20, dir))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, source.Close()) })
	u := userOfContainer(t, ReadWrite, source.Model)
	u.Source = source
	return u
}

func TestUnchangedExportIsTheSourceItself(t *testing.T) {
	const header = `{ "w": {"dtype": "I8", "shape": [3], "data_offsets": [0, 3]} }`
	content := string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + "old"
	u := userOf(t, "m.safetensors", content)
	isWhole := func(name string) bool { return mmapio.WholeFile(u.lookup(name).Fixed()) != nil }
	require.Equal(t, content, u.read(".export/model.safetensors"))
	require.True(t, isWhole(".export/model.safetensors"))
	require.False(t, isWhole(".export/model.gguf"))
	require.False(t, isWhole(".slice/:2/.export/model.safetensors"))

	u.write("w.bin", "new")
	require.Regexp(t, "new$", u.read(".export/model.safetensors"))
	require.NoError(t, u.Remove(".staging/w.bin"))
	require.True(t, isWhole(".export/model.safetensors"))

	u.write("__metadata__.json", `{"metadata": {"key": "value"}}`)
	require.Contains(t, u.read(".export/model.safetensors"), `"key":"value"`)
}

func TestExportOfTextIsWrittenAnew(t *testing.T) {
	const content = "%%MatrixMarket matrix array real general\n1   1\n   1.50\n"
	got := userOf(t, "m.mtx", content).read(".export/model.mtx")
	require.Regexp(t, `\n1 1\n *1\.5`, got)
}

func TestAbsentExportNamesAViewThatHasIt(t *testing.T) {
	_, err := sampleTree(t).File(".export/model.safetensors")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, `cannot hold q8_0`)
	require.ErrorContains(t, err, "(.as/float32/.export/model.safetensors would do)")
}

func TestArraysTakeThePlaceOfDataAndSidecars(t *testing.T) {
	tree := sampleTree(t)
	names, err := tree.List(".npy")
	require.NoError(t, err)
	require.Subset(t, names, []string{"matrix.npy", "norm.npy"})
	require.NotContains(t, names, "matrix.bin")
	data, err := tree.File(".npy/norm.npy")
	require.NoError(t, err)
	require.Contains(t, string(modeltest.Bytes(t, data)), "'shape': (64,)")
}
