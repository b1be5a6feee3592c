package ztfs_test

import (
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs"
	"ztfs/internal/fs/fusefs"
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

// The example of mounting needs FUSE, so `go test` does not run it by itself. This
// runs it as a process of its own, as every daemon should be.
func TestMountExample(t *testing.T) {
	const child = "ZTFS_RUN_MOUNT_EXAMPLE"
	if os.Getenv(child) != "" {
		ExampleContainer_Mount()
		return
	}
	if err := fusefs.Available(); err != nil {
		require.Empty(t, os.Getenv("CI"), err)
		t.Skip(err)
	}
	dir := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	example := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestMountExample$")
	example.Env = append(os.Environ(), child+"=1", "TMPDIR="+dir)
	said, err := example.CombinedOutput()

	mounts, _ := fusefs.Mounts()
	for _, mount := range mounts {
		if strings.HasPrefix(mount.Dir, dir) {
			t.Error("still mounted:", mount.Dir, fusefs.Detach(mount.Dir))
		}
	}
	require.NoError(t, err, string(said))
	assert.Contains(t, string(said), "__metadata__.json\nweight.bin\nweight.json\n")
}
