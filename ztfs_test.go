package ztfs_test

import (
	"io"
	"io/fs"
	"testing"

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
