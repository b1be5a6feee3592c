package fs

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/overlay"
	"ztfs/fs/internal/tree"
	"ztfs/internal/modeltest"
	"ztfs/internal/paths"
)

var quiet = log.New(io.Discard, "", 0)

func noProgress(int64, int64) {}

// job is one kind of pack, of a model with the tensors a, b and c. Its paths are relative to a new folder.
type job struct {
	// model is a file, or a folder of one shard for each tensor.
	model, output string
	settings      Settings
	// existing is a folder that is there beforehand.
	existing string
	// grows says that the header of a patched file outgrows its room.
	grows bool
	// fromStart says to crash while staging too, which most jobs do alike.
	fromStart bool
}

var jobs = map[string]job{
	"safetensors":     {model: "m.safetensors", fromStart: true},
	"tsar":            {model: "m.tsar"},
	"shards":          {model: "shards"},
	"output":          {model: "m.gguf", output: "out.zt"},
	"new shards":      {model: "m.gguf", output: "out.safetensors", settings: Settings{MaxShardSize: 1000}},
	"new folder":      {model: "m.gguf", output: "out/", settings: Settings{MaxShardSize: 1000}},
	"existing folder": {model: "m.gguf", output: "out/", existing: "out", fromStart: true},
	"patch":           {model: "m.safetensors", settings: Settings{Patch: true}},
	"patch and shift": {model: "m.gguf", settings: Settings{Patch: true}, grows: true},
	"patch shards":    {model: "shards", settings: Settings{Patch: true}, grows: true},
}

func writeModel(t *testing.T, file string, tensors ...*model.Tensor) {
	format, err := formats.ByExtension(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, modeltest.Write(t, format, &model.Container{Tensors: tensors}, model.Options{}), 0o644))
}

// setUp writes the model into dir, with so many elements in a.
func (j job) setUp(t *testing.T, dir string, elements int64) Options {
	if j.grows && disk.CheckInsert(dir, 4096) != nil {
		t.Skip("this needs a temporary folder on ext4 or XFS")
	}
	o := Options{Source: filepath.Join(dir, j.model), Settings: j.settings, Access: tree.ReadWrite, Log: quiet}
	if j.output != "" {
		o.Output = dir + "/" + j.output
	}
	require.NoError(t, os.MkdirAll(filepath.Join(dir, j.existing), 0o755))
	tensors := []*model.Tensor{
		modeltest.Random("a", convert.Float32, elements), modeltest.Random("b", convert.Float32, 16), modeltest.Random("c", convert.Float32, 16),
	}
	if filepath.Ext(j.model) != "" {
		writeModel(t, o.Source, tensors...)
		return o
	}
	require.NoError(t, os.Mkdir(o.Source, 0o755))
	for _, tensor := range tensors {
		writeModel(t, filepath.Join(o.Source, tensor.Name+".safetensors"), tensor)
	}
	index := `{"weight_map": {"a": "a.safetensors", "b": "b.safetensors", "c": "c.safetensors"}}`
	require.NoError(t, os.WriteFile(filepath.Join(o.Source, "model.safetensors.index.json"), []byte(index), 0o644))
	return o
}

// edit is one change, or nil for a sync.
type edit func(*Editor) error

func toFile(name string, change func(*overlay.File) error) edit {
	return func(v *Editor) error {
		file, _ := v.tree.Area.Lookup(name)
		return change(file)
	}
}

func write(name string, off int64, text string) edit {
	return toFile(name, func(file *overlay.File) error {
		_, err := file.WriteAt([]byte(text), off)
		return err
	})
}

// writeThroughView changes values of a tensor in another type than its own.
func writeThroughView(name string, off int64, text string) edit {
	return func(v *Editor) error {
		node, err := v.tree.Lookup(name)
		if err == nil {
			err = node.Open(true)
		}
		if err != nil {
			return err
		}
		defer node.Close()
		return errors.Join(node.Write([]byte(text), off), node.Acknowledge())
	}
}

func empty(name string) edit {
	return toFile(name, func(file *overlay.File) error { return file.Truncate(0) })
}

// edits has every kind of change. The written file goes to FILE.files/ where the container cannot carry it.
func (j job) edits() []edit {
	const notes = "__files__/notes.txt"
	edits := []edit{
		write("a.bin", 8, "edit"), write("a.bin", 3000, strings.Repeat("over two blocks ", 100)), nil,
		writeThroughView(".as/float16/a.bin", 8000, "half"), nil,
		write("a.bin", 9, "DI"), nil, // A larger overwrite of staged bytes may show in part.
		func(v *Editor) error { return v.tree.Rename("b.bin", "d.bin") },
		func(v *Editor) error { return v.tree.Mkdir("__files__") },
		func(v *Editor) error { return v.tree.Create(notes) },
		write(notes, 0, "a draft"), nil,
		empty(notes), write(notes, 0, strings.Repeat("the notes ", 100)),
	}
	if !j.settings.Patch {
		edits = append(edits, func(v *Editor) error { return v.tree.Remove("c.bin") })
	} else if j.grows {
		edits = append(edits, empty(model.MetadataFile), write(model.MetadataFile, 0, `{"metadata": {"note": "`+strings.Repeat("long", 1100)+`"}}`))
	}
	return append(edits, nil)
}

func (e edit) apply(v *Editor) error {
	if e == nil {
		return v.Sync()
	}
	return e(v)
}

func digest(data []byte) string { return fmt.Sprint(len(data), crc32.ChecksumIEEE(data)) }

// filesIn returns a digest of each file under dir, leaving out staging folders.
func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if strings.HasSuffix(path, paths.StagingSuffix) {
			return fs.SkipDir
		} else if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path[len(dir)+1:]] = digest(data)
		return err
	}))
	return files
}

// commit does what `ztfs commit` does. inspect sees the changes first, and says whether to pack them.
func commit(t *testing.T, d disk.Disk, file string, inspect func(*Editor) bool) (pending bool) {
	changes, err := Options{Log: quiet, disk: d}.recovery().Recover(t.Context(), file)
	require.NoError(t, err)
	if changes == nil {
		require.NoDirExists(t, file+paths.StagingSuffix)
		return false
	}
	v, err := Edit(t.Context(), Options{Source: file, Access: tree.ReadWrite, Leftovers: Resume, Log: quiet, disk: d})
	require.NoError(t, err)
	if inspect(v) {
		_, err = v.Pack(Request{}, noProgress)
		require.NoDirExists(t, file+paths.StagingSuffix, "%v", err)
	}
	require.NoError(t, errors.Join(err, v.Close()))
	return true
}

func packAll(*Editor) bool { return true }
