package fs

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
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

// interruptedByReleases unpacks, with exact times, what the first two releases left behind. The archive never changes.
//
//	*/renames/                   two shards, of which an interrupted pack has replaced one
//	*/forced.safetensors         a mount with --force, in which the only tensor was removed
//	second/torn.safetensors      half patched, with its redo log
//	second/stepped.staging       a mount of /mnt/source.safetensors with a step, and a sharded folder as --output
func interruptedByReleases(t *testing.T) string {
	compressed, err := os.ReadFile("testdata/interrupted.tar.gz")
	require.NoError(t, err)
	plain, err := gzip.NewReader(bytes.NewReader(compressed))
	require.NoError(t, err)
	dir, archive := t.TempDir(), tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		require.NoError(t, err)
		file := filepath.Join(dir, header.Name)
		if header.Typeflag == tar.TypeDir {
			require.NoError(t, os.Mkdir(file, 0o700))
			continue
		}
		data, err := io.ReadAll(archive)
		require.NoError(t, errors.Join(err, os.WriteFile(file, data, 0o600), os.Chtimes(file, time.Time{}, header.ModTime)))
	}
}

func TestPacksThatEarlierReleasesBeganAreFinished(t *testing.T) {
	dir := interruptedByReleases(t)
	requireContent(t, dir+"/first/renames", "", "a uint8[4] 41616161, b uint8[4] 42626262")
	requireContent(t, dir+"/second/renames", "", "a uint8[4] 41616161, b uint8[4] 42626262")
	requireContent(t, dir+"/second/torn.safetensors", "", "a uint8[20000] 58"+strings.Repeat("61", 19998)+"59")
}

func TestStepsAndFolderOfLayout2AreCommitted(t *testing.T) {
	dir := interruptedByReleases(t) + "/second"
	manifest, err := os.ReadFile(dir + "/stepped.staging/manifest.json")
	require.NoError(t, err)
	manifest = bytes.Replace(manifest, []byte("/mnt"), []byte(dir), 1)
	require.NoError(t, os.WriteFile(dir+"/stepped.staging/manifest.json", manifest, 0o600))
	require.True(t, commit(t, disk.Disk{}, dir+"/stepped", packAll))
	requireContent(t, dir+"/stepped/model.safetensors.index.json", "", "c uint8[4] 43616161, b uint8[4] 62626262")
}

func TestStoredForceAcceptsNoLoss(t *testing.T) {
	dir := interruptedByReleases(t)
	for _, file := range []string{dir + "/first/forced.safetensors", dir + "/second/forced.safetensors"} {
		v, err := Edit(t.Context(), Options{Source: file, Access: ReadWrite, Leftovers: Resume, Log: quiet})
		require.NoError(t, err)
		_, err = v.Pack(Request{}, noProgress)
		require.ErrorContains(t, err, "--allow empty")
		_, err = v.Pack(Request{Allowed: model.Allowed{model.Empty}}, noProgress)
		require.NoError(t, errors.Join(err, v.Close()))
		requireContent(t, file, "", "")
	}
}
