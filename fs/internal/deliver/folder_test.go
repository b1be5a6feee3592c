package deliver

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/disk"
	"ztfs/mmapio"
)

func jobFor(to Folder, identity string) Job {
	job := Job{To: to, Identity: identity, Folder: true}
	job.Reads, job.Progress = func(string) bool { return false }, func(_, _ int64) {}
	for _, name := range []string{
		"model.safetensors.index.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
		model.ConfigFile,
	} {
		job.Outputs = append(job.Outputs, model.Output{Name: name, Data: mmapio.Bytes([]byte(identity))})
	}
	return job
}

func contentsOf(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	contents := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		contents[entry.Name()] = string(data)
	}
	return contents
}

func TestReceiptsServeWithoutAttributes(t *testing.T) {
	to := Folder{Path: t.TempDir(), Disk: disk.Disk{Intercept: func(call, _ string) error {
		if call == "setxattr" {
			return syscall.ENOTSUP
		}
		return nil
	}}}
	share, err := step.ParseShare("0-of-2")
	require.NoError(t, err)
	job := jobFor(to, "new")
	job.Share = &share
	_, err = job.Run(t.Context())
	require.NoError(t, err)
	require.Len(t, contentsOf(t, to.Path), 2, "a shard and its receipt")

	job.Share, job.Resume = nil, true
	result, err := job.Run(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"model-00001-of-00002.safetensors"}, result.Kept)
	require.Len(t, contentsOf(t, to.Path), len(job.Outputs))
}

func TestAFailureAtAnyCallMixesNothing(t *testing.T) {
	for n, failed := int64(1), true; failed; n++ {
		sound := Folder{Path: t.TempDir(), Disk: disk.Disk{Simulated: true}}
		_, err := jobFor(sound, "old").Run(t.Context())
		require.NoError(t, err)

		var calls atomic.Int64
		failing := sound
		failing.Disk.Intercept = func(string, string) error {
			if calls.Add(1) >= n {
				return syscall.EIO
			}
			return nil
		}
		job := jobFor(failing, "new")
		job.Force = true
		_, err = job.Run(t.Context())
		failed = err != nil

		left, ages := contentsOf(t, sound.Path), map[string]int{}
		for _, out := range job.Outputs {
			ages[left[out.Name]]++
		}
		require.False(t, ages["old"] > 0 && ages["new"] > 0, "call %d leaves %v", n, left)
		require.True(t, left[job.entry()] == "" || ages[""] <= 1 && left[job.Outputs[1].Name] != "",
			"call %d leaves %v", n, left)

		job.To, job.Resume = sound, true
		_, err = job.Run(t.Context())
		require.NoError(t, err)
		require.Len(t, contentsOf(t, sound.Path), len(job.Outputs))
	}
}

func TestALabelOfALaterVersionIsNotTrusted(t *testing.T) {
	job := jobFor(Folder{Path: t.TempDir()}, "same")
	pending, err := job.To.Put(t.Context(), job.Outputs[1], "v2 part same", func(int64) {})
	require.NoError(t, err)
	require.NoError(t, pending.Commit(false))
	job.Resume = true
	_, err = job.Run(t.Context())
	require.ErrorContains(t, err, "--force")
}

func TestEveryRunKeepsAPrivateModelPrivate(t *testing.T) {
	to := Folder{Path: t.TempDir()}
	for name, mode := range map[string]os.FileMode{"model.safetensors": 0o600, model.ConfigFile: 0o644} {
		require.NoError(t, os.WriteFile(to.Address(name), []byte("old"), mode))
	}
	share, err := step.ParseShare("0-of-2")
	require.NoError(t, err)
	job := jobFor(to, "new")
	job.Force, job.Share = true, &share
	_, err = job.Run(t.Context())
	require.NoError(t, err)
	require.NoFileExists(t, to.Address("model.safetensors"))

	job.Share, job.Resume = nil, true
	_, err = job.Run(t.Context())
	require.NoError(t, err)
	for _, name := range job.names() {
		info, err := os.Stat(to.Address(name))
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode(), name)
	}
}
