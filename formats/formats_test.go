package formats

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const (
	checkpoint = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.}.}.]."
	lfsPointer = "version https://git-lfs.example/spec/v1\n"
	indexName  = "model.safetensors.index.json"
)

// files maps names to contents. A content that starts with "->" makes a symlink.
type files map[string]string

func (f files) create(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range f {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			require.NoError(t, os.Symlink(target, path))
		} else {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	return dir
}

func container(t *testing.T, format *model.Format) string {
	c := &model.Container{Tensors: []*model.Tensor{modeltest.Random("w", convert.Float32, 2)}}
	return string(modeltest.Write(t, format, c, model.Options{}))
}

func index(shard string) string { return fmt.Sprintf(`{"weight_map": {"w": %q}}`, shard) }

func open(t *testing.T, source ...string) (*Opened, error) {
	cache := mmapio.NewCache(1<<20, t.TempDir())
	t.Cleanup(func() { require.NoError(t, cache.Close()) })
	store, name, err := mmapio.FindLocal(filepath.Join(source...))
	require.NoError(t, err)
	m, err := Open(t.Context(), store, name, cache)
	if err == nil {
		t.Cleanup(func() { require.NoError(t, m.Close()) })
	}
	return m, err
}

func resolve(t *testing.T, source string) (string, error) {
	store, name, err := mmapio.FindLocal(source)
	require.NoError(t, err)
	name, err = Resolve(t.Context(), store, name)
	return store.Address(name), err
}

func TestResolveKeepsSymlinksButNotBeforeDotDot(t *testing.T) {
	dir, err := filepath.EvalSymlinks(files{"real/sub/x": "", "real/blob": "", "real/m": "->blob", "link": "->real/sub"}.create(t))
	require.NoError(t, err)
	t.Chdir(dir)
	path, err := resolve(t, "link/../m")
	require.NoError(t, err)
	require.Equal(t, filepath.Join(dir, "real/m"), path)
	_, err = resolve(t, "absent")
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestOpenACacheFolder(t *testing.T) {
	dir := filepath.Join(files{
		"blobs/1": container(t, safetensors.Format), "blobs/2": "{}", "private": "secret",
		"snapshots/r/" + indexName: index("s.safetensors"), "snapshots/r/s.safetensors": "->../../blobs/1",
		"snapshots/r/config.json": "->../../blobs/2", "snapshots/r/escape": "->../../private", "snapshots/r/dangling": "->nowhere",
		"snapshots/r/training_args.bin": checkpoint, "snapshots/r/.ztfs-new": "", "snapshots/r/m.staging": "",
	}.create(t), "snapshots/r")
	m, err := open(t, dir)
	require.NoError(t, err)
	require.True(t, m.Folder)
	require.Len(t, m.LocalFiles, 2)
	require.Equal(t, []string{m.Path, filepath.Join(dir, "s.safetensors")}, []string{m.LocalFiles[0].Path(), m.LocalFiles[1].Path()})
	require.Len(t, m.Files, 3)
	require.Equal(t, "{}", string(modeltest.Bytes(t, m.Files[0].Data)))
	require.ErrorContains(t, mmapio.Err(m.Files[1].Data), "leads outside")

	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte("{ }"), 0o600))
	_, err = mmapio.ReadAll(m.Files[0].Data)
	require.ErrorIs(t, err, mmapio.ErrChanged)

	shard, err := open(t, dir, "s.safetensors")
	require.NoError(t, err)
	require.Equal(t, m.Path, shard.PartOf)
	require.Empty(t, shard.Files)
}

func TestOnlyALinkLeadsToAShardOutsideTheFolder(t *testing.T) {
	outside := filepath.Join(files{"s.safetensors": container(t, safetensors.Format)}.create(t), "s.safetensors")
	for _, shard := range []string{outside, "../s.safetensors", "link.safetensors"} {
		dir := files{"m/" + indexName: index(shard), "s.safetensors": container(t, safetensors.Format), "m/link.safetensors": "->" + outside}.create(t)
		if _, err := open(t, dir, "m"); shard == "link.safetensors" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, "outside the model's folder")
		}
	}
}

func TestAFailedDownloadOfAShardIsNamed(t *testing.T) {
	_, err := open(t, files{indexName: index("s.safetensors"), "s.safetensors": lfsPointer}.create(t))
	require.ErrorContains(t, err, `"s.safetensors": it is a Git LFS pointer`)
	_, err = open(t, files{"m-00001-of-00002.gguf": lfsPointer, "m-00002-of-00002.gguf": lfsPointer}.create(t))
	require.ErrorContains(t, err, "m-00001-of-00002.gguf: it is a Git LFS pointer")
}

func TestForeignFilesAreNamed(t *testing.T) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	_, err := w.Create("notes.txt")
	require.NoError(t, err)
	require.NoError(t, w.Close())
	for content, cause := range map[string]string{
		"":                                  "empty",
		lfsPointer:                          "Git LFS",
		"\n<!DOCTYPE html><html>":           "web page",
		`{"error":{"message": "no token"}}`: "server's error",
		"Entry not found":                   "server's error",
		`{"model_type": "llama"}`:           "no index",
		"tjgg\x03\x00\x00\x00":              "GGJT",
		"\x1f\x8b\x08\x00":                  "gzip",
		"\x28\xb5\x2f\xfd":                  "zstd",
		strings.Repeat("a", 257) + "ustar":  "tar archive",
		strings.Repeat("\x00", 5000):        "zeros",
		archive.String():                    "zip archive",
		archive.String()[:60]:               "cut off",
	} {
		dir := files{"model.gguf": content}.create(t)
		_, err := open(t, dir)
		require.ErrorContains(t, err, filepath.Join(dir, "model.gguf"))
		require.Contains(t, strings.TrimPrefix(err.Error(), dir), cause)
	}
}

func TestChoiceOfAFormatToWrite(t *testing.T) {
	format, err := ByName("GGUF")
	require.NoError(t, err)
	require.Same(t, gguf.Format, format)
	format, err = ByExtension("a.gguf/B.SafeTensors")
	require.NoError(t, err)
	require.Same(t, safetensors.Format, format)
	for _, name := range []string{"pytorch", "x.pt", "x"} {
		_, err = ByName(name)
		require.ErrorContains(t, err, "gguf (.gguf)")
		_, err = ByExtension(name)
		require.ErrorContains(t, err, "gguf (.gguf)")
	}
}

func FuzzDetect(f *testing.F) {
	for _, seed := range []string{checkpoint, index("a.bin"), "PK\x03\x04", "GGUF", "\x02\x00\x00\x00\x00\x00\x00\x00{}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		format, err := table.Detect(mmapio.Bytes(data))
		require.NotEqual(t, format == nil, err == nil)
	})
}
