package fs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/replace"
	"ztfs/internal/modeltest"
)

// failing returns d, except that a call fails if fails says so of its number, counted from 1 once armed is set.
func failing(d disk.Disk, armed *atomic.Bool, fails func(n int) bool) disk.Disk {
	var calls atomic.Int64
	inner := d.Intercept
	d.Intercept = func(call, path string) error {
		if armed.Load() && fails(int(calls.Add(1))) {
			return syscall.EIO
		} else if inner != nil {
			return inner(call, path)
		}
		return nil
	}
	return d
}

func TestEveryCallOfThePackFailsInTurn(t *testing.T) {
	for name, j := range jobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			elements := int64(smallTensor)
			if name == "safetensors" {
				elements = 300 << 10 // The kernel copies a range of this size.
			}
			var edited map[string]string
			// Round 0 has no fault, and shows what the files should become.
			for n, failed := 0, true; failed; n++ {
				dir := t.TempDir()
				options := j.setUp(t, dir, elements)
				original := filesIn(t, dir)
				var armed, met atomic.Bool
				options.disk = failing(disk.Disk{Simulated: true}, &armed, func(call int) bool { return call == n && !met.Swap(true) })
				v, err := Edit(t.Context(), options)
				require.NoError(t, err)
				for _, e := range j.edits() {
					require.NoError(t, e.apply(v))
				}

				armed.Store(true)
				_, err = v.Pack(Request{}, noProgress)
				_ = v.Close() // It may meet the fault too.
				when := fmt.Sprintf("after call %d failed: %v", n, err)
				if n == 0 {
					edited = filesIn(t, dir)
					require.NotEqual(t, original, edited, when)
				}
				if err == nil {
					require.Equal(t, edited, filesIn(t, dir), when)
				} else {
					require.Contains(t, []map[string]string{original, edited}, filesIn(t, dir), when)
				}
				commit(t, disk.Disk{Simulated: true}, v.File(), packAll)
				require.Equal(t, edited, filesIn(t, dir), when)
				if failed = n == 0 || met.Load(); !failed {
					require.Greater(t, n, 20, "a pack makes more calls than that")
				}
			}
		})
	}
}

// tearShard leaves the shard a.safetensors of a new model half patched.
func tearShard(t *testing.T) (dir string) {
	dir = t.TempDir()
	options := jobs["shards"].setUp(t, dir, smallTensor)
	writes := 0
	options.Settings.Patch, options.disk.Intercept = true, func(call, path string) error {
		if call == "write" && path == dir+"/shards/a.safetensors" {
			writes++
		}
		if writes > 1 {
			return syscall.EIO
		}
		return nil
	}
	v, err := Edit(t.Context(), options)
	require.NoError(t, err)
	require.NoError(t, errors.Join(write("a.bin", 0, "head")(v), write("a.bin", 4*smallTensor-4, "tail")(v)))
	_, err = v.Pack(Request{}, noProgress)
	require.ErrorIs(t, err, replace.ErrUnfinished)
	_ = v.Close() // Its disk is dead.
	return dir
}

func TestTornFileIsMendedByWhateverNameItIsRead(t *testing.T) {
	for name, link := range map[string]func(string, string) error{"symbolic": os.Symlink, "hard": os.Link} {
		dir := tearShard(t)
		if name == "hard" && replace.PatchingPlan(dir+"/shards/a.safetensors") == "" {
			t.Skip("this needs a temporary folder with extended attributes")
		}
		require.NoError(t, link(dir+"/shards/a.safetensors", dir+"/link.safetensors"))
		v, err := Open(t.Context(), Options{Source: dir + "/link.safetensors", Log: quiet})
		require.NoError(t, err)
		require.Equal(t, "tail", string(modeltest.Bytes(t, v.Container().Tensors[0].Data())[4*smallTensor-4:]), name)
		require.NoError(t, v.Close())
	}
}

func TestTornFileOfAnotherUserIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	dir := tearShard(t)
	info, err := os.Stat(dir + "/shards/model.safetensors.index.json.staging")
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o711), info.Mode().Perm(), "others can see the plan, and list nothing")
	require.NoError(t, exec.CommandContext(t.Context(), "chown", "-R", "61001", dir+"/shards").Run())
	for _, source := range []string{"shards", "shards/a.safetensors"} {
		_, err := Open(t.Context(), Options{Source: dir + "/" + source, Log: quiet})
		require.ErrorContains(t, err, "half written", source)
	}
}

func TestPatchIsNotFinishedOnAFileThatTookItsPlace(t *testing.T) {
	dir := tearShard(t)
	torn := dir + "/shards/a.safetensors"
	if replace.PatchingPlan(torn) == "" {
		t.Skip("this needs a temporary folder with extended attributes")
	}
	writeModel(t, dir+"/a.safetensors", modeltest.Random("a", convert.Float32, smallTensor))
	require.NoError(t, os.Rename(dir+"/a.safetensors", torn))
	before := filesIn(t, dir)
	_, err := Open(t.Context(), Options{Source: dir + "/shards", Log: quiet})
	require.ErrorContains(t, err, "commit --force")
	require.Equal(t, before, filesIn(t, dir))

	_, err = Commit(t.Context(), Options{Source: dir + "/shards", Settings: Settings{Force: true}, Log: quiet}, Request{}, noProgress)
	require.NoError(t, err)
	require.NotEqual(t, before, filesIn(t, dir))
	require.Empty(t, replace.PatchingPlan(torn))
}
