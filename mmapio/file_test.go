package mmapio_test

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"ztfs/mmapio"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// openWith returns a file that was written a while ago, so that a write moves its time on any filesystem.
func openWith(t *testing.T, content []byte) *mmapio.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	file, err := mmapio.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	return file
}

func TestAFileThatIsWrittenToFailsToRead(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"truncated": func(path string) error { return os.Truncate(path, 10) },
		"grown":     func(path string) error { return os.Truncate(path, 200) },
		"rewritten": func(path string) error { return os.WriteFile(path, make([]byte, 100), 0o600) },
	} {
		file := openWith(t, noise(100))
		require.NoError(t, change(file.Path()))
		for _, off := range []int64{0, 90} {
			n, err := file.ReadAt(make([]byte, 5), off)
			require.ErrorIs(t, err, mmapio.ErrChanged, name)
			require.Zero(t, n)
		}
	}
}

func TestAFileThatIsReplacedReadsAsItWas(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"replaced": func(path string) error {
			return errors.Join(os.WriteFile(path+".new", []byte("new"), 0o600), os.Rename(path+".new", path))
		},
		"renamed": func(path string) error { return os.Rename(path, path+".old") },
		"removed": os.Remove,
		"chmod":   func(path string) error { return os.Chmod(path, 0o400) },
	} {
		file := openWith(t, noise(100))
		require.NoError(t, change(file.Path()))
		got, err := mmapio.ReadAll(file)
		require.NoError(t, err, name)
		require.Equal(t, noise(100), got)
	}
}

func TestMappedBytesOutliveTheReleaseOfTheirPages(t *testing.T) {
	content := noise(1 << 20)
	file := openWith(t, content)
	early := file.Lend(5000, 10)
	if early == nil {
		t.Skip("this needs a temporary folder on a local disk")
	}
	for range 100 {
		file.Lend(0, file.Size())
	}
	require.Equal(t, content[5000:5010], early)
	require.Nil(t, openWith(t, nil).Lend(0, 0))
}

func TestOpenRefusesWhatIsNotAFile(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "pipe")
	require.NoError(t, unix.Mkfifo(pipe, 0o600))
	for _, path := range []string{dir, pipe} {
		_, err := mmapio.Open(path)
		require.ErrorContains(t, err, "not a regular file")
	}
	_, err := mmapio.Open(filepath.Join(dir, "missing"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}
