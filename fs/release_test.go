package fs

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/internal/modeltest"
)

// firstRelease unpacks files that the first release wrote. Users have such files, so the archive never changes.
//
//	m.*                 three tensors, and metadata that no format holds without notes
//	edited.safetensors  a copy of m.safetensors, whose mount was edited and then stopped
//	new.gguf.staging    what a mount with --create and --dtype float16 left
func firstRelease(t *testing.T) string {
	archive, err := zip.OpenReader("testdata/first-release.zip")
	require.NoError(t, err)
	defer archive.Close()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, archive))
	require.NoError(t, os.Chtimes(filepath.Join(dir, "edited.safetensors"), time.Time{}, time.Unix(1700000000, 0)))
	return dir
}

const (
	releasedMetadata = `name="tiny" layers=uint16(3) eps=float32(0.5) tied=true sizes=array<int8>([1, 2]) nested={"a": null}`
	releasedTensors  = "b int8[4] 01020304, old int8[2] 0506, w float32[2 2] 0000803f000000400000404000008040"
)

func requireContent(t *testing.T, file, metadata, tensors string) {
	v, err := Open(t.Context(), Options{Source: file, Log: quiet})
	require.NoError(t, err)
	defer v.Close()
	var keys, arrays []string
	for _, entry := range v.Container().Metadata {
		text := string(model.AppendJSON(nil, entry.Value))
		if entry.Type != "" && entry.Type != "string" && entry.Type != "bool" { // Only GGUF states those two.
			text = fmt.Sprintf("%s(%s)", entry.Type, text)
		}
		keys = append(keys, entry.Key+"="+text)
	}
	for _, tensor := range v.Container().Tensors {
		arrays = append(arrays, fmt.Sprintf("%s %s%v %x", tensor.Name, tensor.DType(), tensor.Shape, modeltest.Bytes(t, tensor.Data())))
	}
	require.Equal(t, metadata, strings.Join(keys, " "), file)
	require.Equal(t, tensors, strings.Join(arrays, ", "), file)
}

func TestContainersOfTheFirstReleaseKeepTheirTypes(t *testing.T) {
	dir := firstRelease(t)
	for _, name := range []string{"m.safetensors", "m.gguf", "m.zt", "m.tsar"} {
		requireContent(t, filepath.Join(dir, name), releasedMetadata, releasedTensors)
	}
}

func TestChangesStagedByTheFirstReleaseAreCommitted(t *testing.T) {
	dir := firstRelease(t)
	edited, created := filepath.Join(dir, "edited.safetensors"), filepath.Join(dir, "new.gguf")
	require.True(t, commit(t, disk.Disk{}, edited, packAll))
	requireContent(t, edited, strings.Replace(releasedMetadata, "tiny", "edited", 1),
		"b 2 int8[4] 01020304, w float32[2 2] 0000803f585900400000404000008040, n int16[2] 6e657721")
	require.True(t, commit(t, disk.Disk{}, created, packAll))
	requireContent(t, created, releasedMetadata, "w float16[2 2] 003c004000420044")
}
