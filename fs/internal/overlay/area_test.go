package overlay

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/staging"
	"ztfs/internal/mmapiotest"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const original = "the quick brown fox jumps over the lazy dog"

func baseFiles() listing.Dir {
	return listing.NewFiles(".", []model.File{{Name: "a", Data: mmapio.Bytes([]byte(original))}})
}

// newArea returns an area over one file, a, and the path that its folder goes by.
func newArea(t *testing.T) (*Area, string) {
	file := filepath.Join(t.TempDir(), "model")
	a := NewArea(baseFiles(), time.Time{}, func() (*staging.Folder, error) { return staging.Claim(disk.Disk{}, file, "", staging.Manifest{}) })
	t.Cleanup(func() { require.NoError(t, a.Close()) })
	return a, file
}

func TestContentFollowsAPlainBuffer(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		a, path := newArea(t)
		file, _ := a.Lookup("a")
		want := mmapiotest.Buffer{Data: []byte(original)}
		snapshots := map[mmapio.Source]string{}
		offset := rapid.Int64Range(0, 60)
		r.Repeat(map[string]func(*rapid.T){
			"write": func(r *rapid.T) {
				p, off := rapid.SliceOfN(rapid.Byte(), 1, 9).Draw(r, "data"), offset.Draw(r, "offset")
				_, _ = want.WriteAt(p, off)
				_, err := file.WriteAt(p, off)
				require.NoError(r, err)
			},
			"truncate": func(r *rapid.T) {
				size := offset.Draw(r, "size")
				_ = want.Truncate(size)
				require.NoError(r, file.Truncate(size))
			},
			"snapshot": func(*rapid.T) {
				if changes, _ := a.Changes(); len(changes) > 0 {
					snapshots[changes[0].Data] = string(want.Data)
				}
			},
			"": func(r *rapid.T) {
				for snapshot, then := range snapshots {
					if got, err := mmapio.ReadAll(snapshot); !errors.Is(err, errOverwritten) {
						require.NoError(r, err)
						require.Equal(r, then, string(got))
					}
				}
				off := min(offset.Draw(r, "offset"), int64(len(want.Data)))
				require.Equal(r, string(want.Data[off:]), string(modeltest.Bytes(t, mmapio.Slice(file, off, file.Size()-off))))
			},
		})
		replayed := NewArea(baseFiles(), time.Time{}, nil)
		_, err := replayed.replay(&staging.Folder{Path: path + ".staging"})
		require.NoError(r, err)
		file, _ = replayed.Lookup("a")
		require.Equal(r, string(want.Data), string(modeltest.Bytes(t, file)))
		require.NoError(r, a.Close())
	})
}

func TestReplacedDataStaysWhileItIsNeeded(t *testing.T) {
	a, path := newArea(t)
	requireDataFiles := func(want int, why string) {
		t.Helper()
		files, err := os.ReadDir(filepath.Join(path+".staging", "data"))
		require.NoError(t, err)
		require.Len(t, files, want, why)
	}
	write := func(f *File, text string) {
		_, err := f.WriteAt([]byte(text), 0)
		require.NoError(t, errors.Join(err, a.Sync()))
	}
	file, err := a.Create("b")
	require.NoError(t, err)
	write(file, "first")

	changes, version := a.Changes()
	a.Hold(version)
	require.NoError(t, file.Truncate(0))
	write(file, "second")
	require.Equal(t, "first", string(modeltest.Bytes(t, changes[0].Data)))
	require.NoError(t, file.Truncate(0))
	write(file, "second")
	requireDataFiles(2, "the snapshot holds only its own version")
	a.Release(version)
	require.NoError(t, a.Sync())
	requireDataFiles(1, "the snapshot is closed")

	require.NoError(t, errors.Join(file.Open(false), a.Remove("b"), a.Sync()))
	require.Equal(t, "second", string(modeltest.Bytes(t, file)))
	file.Close()
	require.NoError(t, a.Sync())
	requireDataFiles(0, "the removed file is closed")

	file, err = a.Create("b")
	require.NoError(t, errors.Join(err, file.Open(true), a.Remove("b")))
	write(file, "nameless")
	file.Close()
	require.NoError(t, a.Sync())
	requireDataFiles(0, "a file that was written after its removal is closed")

	file, _ = a.Lookup("a")
	write(file, "third")
	require.NoError(t, a.Remove("a"))
	requireDataFiles(1, "a power cut would bring it back")
}

func TestSnapshotFailsOnlyWhereStagedBytesWereOverwritten(t *testing.T) {
	a, _ := newArea(t)
	file, _ := a.Lookup("a")
	write := func(text string, off int64) {
		_, err := file.WriteAt([]byte(text), off)
		require.NoError(t, err)
	}
	write("THE QUICK", 0)
	changes, _ := a.Changes()
	write("one", 0)
	a.Changes()
	write("green", 10)
	require.Equal(t, " QUICK brown", string(modeltest.Bytes(t, mmapio.Slice(changes[0].Data, 3, 12))))
	require.ErrorIs(t, mmapio.ReadFull(changes[0].Data, make([]byte, 2), 2), mmapio.ErrChanged)
}

func TestFullDiskIsClearedOfReplacedFiles(t *testing.T) {
	const room = 3 // data files
	full := disk.Disk{Intercept: func(call, path string) error {
		if files, _ := os.ReadDir(filepath.Dir(path)); call == "write" && filepath.Base(filepath.Dir(path)) == "data" && len(files) > room {
			return syscall.ENOSPC
		}
		return nil
	}}
	file := filepath.Join(t.TempDir(), "model")
	a := NewArea(baseFiles(), time.Time{}, func() (*staging.Folder, error) { return staging.Claim(full, file, "", staging.Manifest{}) })
	for i := range 3 * room {
		file, err := a.Create("b")
		require.NoError(t, err)
		_, err = file.WriteAt([]byte{byte(i)}, 0)
		require.NoError(t, err)
	}
	require.NoError(t, a.Close())
}

func TestUnchangedFileIsKeptOnlyWhileItIsUsed(t *testing.T) {
	a, _ := newArea(t)
	file, _ := a.Lookup("a")
	first := file.Info()
	runtime.GC()
	file, _ = a.Lookup("a")
	require.NotEqual(t, first.ID, file.Info().ID)
	require.Equal(t, first.Number, file.Info().Number)

	require.NoError(t, a.Rename("a", "b", Restored))
	runtime.GC()
	moved, _ := a.Lookup("b")
	restored, _ := a.Lookup("a")
	require.Equal(t, first.Number, moved.Info().Number)
	require.NotEqual(t, first.Number, restored.Info().Number)
	runtime.KeepAlive(file)
}

// On NFS, only the close of a data file may say that its writes have failed, and by then another file is being written.
func TestWriteThatFailsLateFailsEverySync(t *testing.T) {
	failed := false
	disk := disk.Disk{Intercept: func(call, path string) error {
		if call == "close" && filepath.Base(filepath.Dir(path)) == "data" && !failed {
			failed = true
			return syscall.EDQUOT
		}
		return nil
	}}
	a := NewArea(baseFiles(), time.Time{}, func() (*staging.Folder, error) {
		return staging.Claim(disk, filepath.Join(t.TempDir(), "model"), "", staging.Manifest{})
	})
	for _, name := range []string{"b", "c"} {
		file, err := a.Create(name)
		require.NoError(t, err)
		_, err = file.WriteAt([]byte(name), 0)
		require.NoError(t, err)
	}
	require.ErrorIs(t, a.Sync(), syscall.EDQUOT)
	require.ErrorIs(t, a.Sync(), syscall.EDQUOT)
	require.ErrorIs(t, a.Close(), syscall.EDQUOT)
}

func FuzzReplay(f *testing.F) {
	f.Add([]byte(`[{"op":"declare","file":1,"path":"a","size":8},{"op":"link","file":1,"path":"a"},{"op":"write","file":1,"data":2,"size":2}]`))
	f.Add([]byte(`[{"op":"declare","file":1},{"op":"link","file":1,"path":"b"},{"op":"truncate","file":1,"size":9},{"op":"remove","path":"a"}]`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var records []staging.Record
		a := NewArea(listing.NewFiles(".", nil), time.Time{}, nil)
		if json.Unmarshal(text, &records) != nil || a.apply(records, &staging.Folder{Path: "absent"}) != nil {
			return
		}
		changes, _ := a.Changes()
		for _, change := range changes {
			p := make([]byte, min(change.Data.Size(), 64))
			if n, err := change.Data.ReadAt(p, 0); err == nil {
				require.Equal(t, len(p), n)
			}
		}
	})
}
