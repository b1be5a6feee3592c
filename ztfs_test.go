package ztfs_test

import (
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs"
)

func TestFilesAndRefusals(t *testing.T) {
	path, remove := sampleModel()
	defer remove()
	model, err := ztfs.Open(path)
	require.NoError(t, err)
	defer model.Close()

	row, err := model.File(".slice/1/weight.bin")
	require.NoError(t, err)
	data, err := io.ReadAll(row)
	require.NoError(t, err)
	assert.Equal(t, "\x40\x40\x00\xbf", string(data))

	_, err = model.File("absent.bin")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = model.Tensor("absent")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = model.Tensors()[0].As("q8_0")
	assert.ErrorContains(t, err, "does not convert to q8_0")
}

func TestFSFollowsTheStandardLibrarysRules(t *testing.T) {
	path, remove := sampleModel()
	defer remove()
	model, err := ztfs.Open(path)
	require.NoError(t, err)
	defer model.Close()

	require.NoError(t, fstest.TestFS(model.FS(), "weight.bin", "weight.json", "__metadata__.json"))
	// Views are not listed, so each is tested from inside.
	for view, file := range map[string]string{
		".as/float32": "weight.bin", ".dequant": "weight.bin", ".only/w*": "weight.bin", ".dense": "weight.bin",
		".slice/0": "weight.bin", ".rank/0-of-2": "weight.json", ".npy": "weight.npy", ".png": "weight.png",
		".export": "model.safetensors", ".as/float16/.export": "model.gguf",
	} {
		inside, err := fs.Sub(model.FS(), view)
		require.NoError(t, err)
		// fs.Sub would take the * of a view for a part of each pattern.
		assert.NoError(t, fstest.TestFS(struct{ fs.FS }{inside}, file), view)
	}
	_, err = model.FS().Open(".as/float7/weight.bin")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "does not convert to")
}

func TestAsAppliesScales(t *testing.T) {
	header := `{"l.weight":{"dtype":"F8_E4M3","shape":[1,1],"data_offsets":[0,1]},` +
		`"l.weight_scale":{"dtype":"F32","shape":[],"data_offsets":[1,5]}}`
	const one, three = "\x38", "\x00\x00\x40\x40"
	path := filepath.Join(t.TempDir(), "m.safetensors")
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+one+three...)
	require.NoError(t, os.WriteFile(path, file, 0o600))
	model, err := ztfs.Open(path)
	require.NoError(t, err)
	defer model.Close()

	weight, err := model.Tensors()[0].As("float32")
	require.NoError(t, err)
	reader, err := weight.Data()
	require.NoError(t, err)
	data, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, three, string(data))
}

func TestConvertRefusesWhatTheCommandDoes(t *testing.T) {
	path, remove := sampleModel()
	defer remove()
	dest := filepath.Join(t.TempDir(), "m.zt")
	require.NoError(t, ztfs.Convert(t.Context(), path, dest, ztfs.ConvertOptions{}))
	for cause, options := range map[string]ztfs.ConvertOptions{
		"--force":                   {},
		`no step "colour"`:          {Steps: map[string][]string{"colour": nil}},
		"does not take 0 arguments": {Steps: map[string][]string{"for": nil}},
		`no loss "all"`:             {Allow: []string{"all"}},
		"--allow empty":             {Steps: map[string][]string{"exclude": {"*"}}, Force: true},
	} {
		assert.ErrorContains(t, ztfs.Convert(t.Context(), path, dest, options), cause)
	}
}
