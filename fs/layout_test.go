package fs

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/tree"
	"ztfs/internal/modeltest"
)

// layout1 is a model with pending changes, as version 1 of the staging folder holds
// them. Users have such folders, so these bytes never change: a new version gets a new fixture.
var layout1 = map[string]string{
	"m.safetensors": "\x6c\x00\x00\x00\x00\x00\x00\x00" +
		`{"a":{"dtype":"U8","shape":[8],"data_offsets":[0,8]},"b":{"dtype":"U8","shape":[2],"data_offsets":[8,10]}}  ` + "0123456789",
	"m.safetensors.staging/ztfs.lock": "/mnt",
	"m.safetensors.staging/manifest.json": `{"version": 1, "source": "m.safetensors", "in_place": true,
		"files": [{"size": 126, "mtime_ns": 1700000000000000000}]}`,
	"m.safetensors.staging/data/2": "\x00\x00AB",
	"m.safetensors.staging/data/5": "note",
	"m.safetensors.staging/journal": `ea1a7063 [{"op":"boot","boot":"an earlier boot"}]
73db3981 [{"op":"declare","file":1,"path":"a.bin","size":8},{"op":"link","file":1,"path":"a.bin"},{"op":"write","file":1,"data":2,"offset":2,"size":2}]
3e97c156 [{"op":"truncate","file":1,"size":6}]
3409ec5c [{"op":"truncate","file":1,"size":8}]
de8157f9 [{"op":"declare","file":3,"path":"b.bin","size":2},{"op":"link","file":3,"path":"c%20d.bin"},{"op":"remove","path":"b.bin"}]
6268c465 [{"op":"remove","path":"a.json"}]
d9b46ebc [{"op":"restore","path":"a.json"}]
f304cae0 [{"op":"mkdir","path":"__files__"}]
20d71305 [{"op":"declare","file":4},{"op":"link","file":4,"path":"__files__/n"}]
e707e020 [{"op":"write","file":4,"data":5,"size":4}]
ee42a794 [{"op":"synced","offset":696}]
` + "\x00\x00\x00\x00",
}

func layOut(t *testing.T, files map[string]string) (source string) {
	dir := t.TempDir()
	for name, content := range files {
		file := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		require.NoError(t, os.Chtimes(file, time.Time{}, time.Unix(1700000000, 0)))
	}
	return filepath.Join(dir, "m.safetensors")
}

func TestLayoutVersion1StillOpens(t *testing.T) {
	source := layOut(t, layout1)
	v, err := Edit(t.Context(), Options{Source: source, Access: tree.ReadWrite, Leftovers: Resume, Log: quiet})
	require.NoError(t, err)
	defer v.Close()
	require.Equal(t, []string{"__metadata__.json", "a.bin", "a.json", "b.json", "__files__", "c d.bin"}, v.tree.Area.List("."))
	for name, want := range map[string]string{"a.bin": "01AB45\x00\x00", "c d.bin": "89", "__files__/n": "note"} {
		data, err := v.tree.File(name)
		require.NoError(t, err)
		require.Equal(t, want, string(modeltest.Bytes(t, data)), name)
	}
	report, err := v.Pack(Request{}, noProgress)
	require.NoError(t, err)
	require.Equal(t, [][]string{{"c d"}, {"a"}, {"b"}}, [][]string{report.Added, report.Replaced, report.Removed})
}

func TestPlanOfVersion1IsFinished(t *testing.T) {
	files := maps.Clone(layout1)
	files["m.safetensors.staging/.ztfs-0.new"] = "the new file"
	files["m.safetensors.staging/plan.json"] = `[{"from": ".ztfs-0.new", "to": "../m.safetensors", "old": {"size": 126, "mtime_ns": 1700000000000000000}}]`
	source := layOut(t, files)
	commit(t, disk.Disk{}, source, packAll)
	packed, err := os.ReadFile(source)
	require.NoError(t, err)
	require.Equal(t, "the new file", string(packed))
	require.NoDirExists(t, source+".staging")
}

func TestLaterLayoutIsLeftAlone(t *testing.T) {
	files := maps.Clone(layout1)
	files["m.safetensors.staging/manifest.json"] = `{"version": 4, "source": {}}`
	source := layOut(t, files)
	_, err := Edit(t.Context(), Options{Source: source, Access: tree.ReadWrite, Leftovers: Resume, Log: quiet})
	require.ErrorContains(t, err, "layout version 4")
	require.FileExists(t, source+".staging/data/2")

	v, err := Open(t.Context(), Options{Source: source, Log: quiet})
	require.NoError(t, err, "the container itself can still be read")
	require.NoError(t, v.Close())
}

// The first release took m.safetensors for the model of this folder, where transformers loads pytorch_model.bin.
func TestChangesToAnEarlierModelOfAFolderAreFound(t *testing.T) {
	files := maps.Clone(layout1)
	files["pytorch_model.bin"] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.}.}.]."
	files["config.json"] = "{}"
	manifest := "m.safetensors.staging/manifest.json"
	files[manifest] = strings.Replace(files[manifest], `"m.safetensors"`, `"."`, 1)
	edited := layOut(t, files)
	dir := filepath.Dir(edited)
	require.Equal(t, filepath.Join(dir, "pytorch_model.bin"), FileOf(dir))
	require.Equal(t, []string{edited}, StagedFilesOf(dir))

	v, err := Edit(t.Context(), Options{Source: dir, Access: tree.ReadWrite, Leftovers: Resume, Log: quiet})
	require.NoError(t, err)
	defer v.Close()
	require.Empty(t, v.outdated)
	for name, want := range map[string]string{"a.bin": "01AB45\x00\x00", "__files__/n": "note", "__files__/config.json": "{}"} {
		data, err := v.tree.File(name)
		require.NoError(t, err)
		require.Equal(t, want, string(modeltest.Bytes(t, data)), name)
	}
}
