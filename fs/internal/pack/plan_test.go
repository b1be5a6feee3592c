package pack

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/staging"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func sample() *model.Model {
	return model.New(model.Container{
		Tensors: []*model.Tensor{modeltest.Random("a", convert.Float32, 4), modeltest.Random("b", convert.Float32, 4)},
		Files:   []model.File{{Name: "config.json", Data: mmapio.Bytes([]byte("{}"))}},
	})
}

func put(path, content string) listing.Change {
	return listing.Change{Path: path, Data: mmapio.Bytes([]byte(content))}
}

// inFolder makes a new folder the current one, with the given files, each holding its own name.
func inFolder(t *testing.T, files ...string) string {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, name := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o777))
		require.NoError(t, os.WriteFile(name, []byte(name), 0o666))
	}
	return dir
}

// planned lists what a job writes, in order, and marks with a minus what it removes.
func planned(t *testing.T, dir string, job Job) (names []string, _ error) {
	plan, err := Prepare(job)
	if err != nil {
		return nil, err
	}
	for _, out := range plan.outputs {
		name, err := filepath.Rel(dir, out.path)
		require.NoError(t, err)
		if out.Removed() {
			name = "-" + name
		}
		names = append(names, name)
	}
	return names, nil
}

func TestFilesOfANewModel(t *testing.T) {
	const first, second = "m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"
	edited := []listing.Change{put("__files__/config.json", "edited")}
	for name, c := range map[string]struct {
		existing []string
		dest     string
		settings staging.Settings
		changes  []listing.Change
		want     []string
		problem  string
	}{
		"an unchanged file stays behind":  {dest: "m.zt", want: []string{"m.zt"}},
		"an edited file is set aside":     {dest: "m.zt", changes: edited, want: []string{"m.zt.files/config.json", "m.zt"}},
		"tsar carries it":                 {dest: "m.tsar", changes: edited, want: []string{"m.tsar"}},
		"a file aside is not overwritten": {existing: []string{"m.zt.files/config.json"}, dest: "m.zt", changes: edited, problem: "is taken"},
		"nor is an earlier scratch file": {
			existing: []string{"m.zt.files/x.tmp", "m.zt.files/x.tmp.1"}, dest: "m.zt", settings: staging.Settings{Force: true},
			changes: []listing.Change{put("x.tmp", "new")}, want: []string{"m.zt", "m.zt.files/x.tmp.2"},
		},
		"the same one is not kept twice": {
			existing: []string{"m.zt.files/x.tmp"}, dest: "m.zt", changes: []listing.Change{put("x.tmp", "m.zt.files/x.tmp")}, want: []string{"m.zt"},
		},
		"the weights appear last":       {dest: "out/", want: []string{"out/config.json", "out/model.safetensors"}},
		"a folder in use needs --force": {existing: []string{"out/notes"}, dest: "out/", problem: "not empty"},
		"a file is no folder":           {existing: []string{"out"}, dest: "out/", problem: "is a file"},
		"a file cannot take the weights' name": {
			dest: "out/", changes: []listing.Change{put("__files__/model.safetensors", "")}, problem: "the weights need the name",
		},
		"the index appears last": {
			dest: "m.safetensors", settings: staging.Settings{MaxShardSize: 16}, want: []string{first, second, "m.safetensors.index.json"},
		},
		"the whole file gives way to shards": {
			existing: []string{"m.safetensors", "other.safetensors"}, dest: "m.safetensors", settings: staging.Settings{MaxShardSize: 16, Force: true},
			want: []string{"-m.safetensors", first, second, "m.safetensors.index.json"},
		},
		"a shard in the way needs --force": {
			existing: []string{second}, dest: "m.safetensors", settings: staging.Settings{MaxShardSize: 16}, problem: second + " exists",
		},
		"emptying is a loss, even with --force": {
			dest: "m.zt", changes: []listing.Change{{Path: "a.bin"}, {Path: "b.bin"}}, settings: staging.Settings{Force: true},
			problem: "--allow empty",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := inFolder(t, c.existing...)
			dest, err := Locate(c.dest, &c.settings)
			require.NoError(t, err)
			got, err := planned(t, dir, Job{Base: listing.New(sample()), Changes: c.changes, Dest: dest, Settings: c.settings})
			if c.problem != "" {
				assert.ErrorContains(t, err, c.problem)
			} else {
				require.NoError(t, err)
				assert.Equal(t, c.want, got)
			}
		})
	}
}

// openFolder writes the sample's weights into the current folder, and opens that.
func openFolder(t *testing.T, dir string) *formats.Opened {
	outputs, err := formats.ForFolder(0).Layout(&sample().WithoutFiles().Container, "model.safetensors", model.Options{})
	require.NoError(t, err)
	weights, err := mmapio.ReadAll(outputs[0].Data)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("model.safetensors", weights, 0o666))
	source, err := formats.Open(context.Background(), mmapio.Local(filepath.Dir(dir)), filepath.Base(dir), mmapio.NewCache(1<<20, dir))
	require.NoError(t, err)
	t.Cleanup(func() { source.Close() })
	return source
}

func TestOnlyWhatChangedIsRewritten(t *testing.T) {
	same, err := mmapio.ReadAll(sample().Tensors[0].Data())
	require.NoError(t, err)
	for name, c := range map[string]struct {
		change listing.Change
		want   []string
	}{
		"the same tensor":     {put("a.bin", string(same)), nil},
		"the same file":       {put("__files__/config.json", "config.json"), nil},
		"another tensor":      {put("a.bin", "0123456789abcdef"), []string{"model.safetensors"}},
		"another file":        {put("__files__/config.json", "{}"), []string{"config.json"}},
		"a file in subfolder": {put("__files__/sub/new.txt", ""), []string{"sub/new.txt"}},
		"a removed file":      {listing.Change{Path: "__files__/config.json"}, []string{"-config.json"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := inFolder(t, "config.json")
			source := openFolder(t, dir)
			got, err := planned(t, dir, Job{Source: source, Base: listing.New(source.Model), Changes: []listing.Change{c.change}})
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
		})
	}
}

func TestAFileThatTheTreeHidesIsNotOverwritten(t *testing.T) {
	dir := inFolder(t, "config.json")
	source := openFolder(t, dir)
	_, err := Prepare(Job{Source: source, Base: listing.New(source.Model), Changes: []listing.Change{put("__files__/model.safetensors", "")}})
	assert.ErrorContains(t, err, "does not show")
}
