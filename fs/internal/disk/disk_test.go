package disk

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// failingAt returns a disk that lists its calls and fails call n, counted from 1.
func failingAt(n int, calls *[]string) Disk {
	return Disk{Intercept: func(call, _ string) error {
		if *calls = append(*calls, call); len(*calls) == n {
			return syscall.ENOSPC
		}
		return nil
	}}
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestReplaceFileIsWholeWhicheverCallFails(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	for n := 1; ; n++ {
		require.NoError(t, Disk{}.ReplaceFile(path, []byte("old")), "over the remains of a failure")
		var calls []string
		err := failingAt(n, &calls).ReplaceFile(path, []byte("newer"))
		if len(calls) < n {
			require.NoError(t, err)
			require.Equal(t, []string{"remove", "create", "write", "sync", "close", "rename", "syncdir"}, calls)
			require.Equal(t, "newer", contentOf(t, path))
			return
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.Equal(t, calls[n-1] != "syncdir", contentOf(t, path) == "old", "after failing %s", calls[n-1])
	}
}

func TestCreateNeitherReusesAFileNorFollowsALink(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte("precious"), 0o600))
	link := file + ".link"
	require.NoError(t, os.Symlink(file+".absent", link))
	for _, path := range []string{file, link} {
		_, err := Disk{}.Create(path, 0o600)
		require.ErrorIs(t, err, fs.ErrExist)
	}
	require.Equal(t, "precious", contentOf(t, file))
}

func TestMkdirSyncsTheParent(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "staging")
	var calls []string
	disk := Disk{Intercept: func(call, path string) error { calls = append(calls, call, path); return nil }}
	require.NoError(t, disk.Mkdir(dir, 0o700))
	require.Equal(t, []string{"mkdir", dir, "syncdir", filepath.Dir(dir)}, calls)
	require.DirExists(t, dir)
}
