package ztfs_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"ztfs/fs"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs"
)

// inOwnProcess runs body as a process of its own, as every daemon should be. It
// returns what that printed, and false within that process.
func inOwnProcess(t *testing.T, body func()) (printed string, parent bool) {
	const child = "ZTFS_TEST_CHILD"
	if os.Getenv(child) != "" {
		body()
		return "", false
	}
	if err := fs.CheckFUSE(); err != nil {
		require.Empty(t, os.Getenv("CI"), err)
		t.Skip(err)
	}
	dir := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	process := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
	process.Env = append(os.Environ(), child+"=1", "TMPDIR="+dir)
	said, err := process.CombinedOutput()

	mounts, _ := fs.Mounts()
	for _, mount := range mounts {
		if strings.HasPrefix(mount.Dir, dir) {
			t.Error("still mounted:", mount.Dir, fs.Detach(mount.Dir))
		}
	}
	require.NoError(t, err, string(said))
	return string(said), true
}

// The example of mounting needs FUSE, so `go test` does not run it by itself.
func TestMountExample(t *testing.T) {
	if printed, parent := inOwnProcess(t, ExampleContainer_Mount); parent {
		assert.Contains(t, printed, "__metadata__.json\nweight.bin\nweight.json\n")
	}
}

func TestMountsLeaveNoGoroutineOrDescriptor(t *testing.T) {
	inOwnProcess(t, func() {
		path, remove := sampleModel()
		defer remove()
		dir := filepath.Join(filepath.Dir(path), "mounted")
		cycle := func() {
			model, err := ztfs.Open(path)
			require.NoError(t, err)
			mount, err := model.Mount(dir)
			require.NoError(t, err)
			require.NoError(t, exec.Command("cat", dir+"/weight.bin", dir+"/.as/float32/weight.bin").Run())
			require.NoError(t, errors.Join(mount.Close(), model.Close()))
		}
		descriptors := func() int {
			open, err := os.ReadDir("/dev/fd")
			require.NoError(t, err)
			return len(open)
		}
		debug.SetGCPercent(-1) // A finalizer would close what was forgotten.
		cycle()                // The runtime opens some of its own.
		goroutines, open := runtime.NumGoroutine(), descriptors()
		cycles := 20
		if os.Getenv("ZTFS_FULL_LOAD") != "" {
			cycles = 500
		}
		for range cycles {
			cycle()
		}
		assert.Equal(t, open, descriptors())
		for runtime.NumGoroutine() > goroutines { // The parent's deadline ends a wait for one that stays.
			time.Sleep(time.Millisecond)
		}
	})
}
