package overlay

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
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
			"": func(r *rapid.T) {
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

	a.Hold()
	changes, _ := a.Changes()
	require.NoError(t, file.Truncate(0))
	write(file, "second")
	require.Equal(t, "first", string(modeltest.Bytes(t, changes[0].Data)))
	a.Release()
	require.NoError(t, a.Sync())
	requireDataFiles(1, "the snapshot is closed")

	require.NoError(t, errors.Join(file.Open(false), a.Remove("b"), a.Sync()))
	require.Equal(t, "second", string(modeltest.Bytes(t, file)))
	file.Close()
	require.NoError(t, a.Sync())
	requireDataFiles(0, "the removed file is closed")

	file, _ = a.Lookup("a")
	write(file, "third")
	require.NoError(t, a.Remove("a"))
	requireDataFiles(1, "a power cut would bring it back")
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
