// Package storetest checks that a store keeps the contract of [mmapio.Store].
package storetest

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/mmapio"
)

// Maker returns a store whose root holds the files, and a function that gives one
// of them new content. That function is nil if the store's files never change.
type Maker func(t *testing.T, files map[string][]byte) (store mmapio.Store, rewrite func(name string, content []byte))

const (
	large   = "weights.bin"
	oddName = "sub/deep/a b+c%20é#?.txt"
)

// Run runs the suite.
func Run(t *testing.T, newStore Maker) {
	files := map[string][]byte{large: make([]byte, 3<<20+17), "empty": {}, "sub.json": []byte("{}"), "sub/x": []byte("x"), oddName: []byte("odd")}
	_, _ = rand.NewChaCha8([32]byte{}).Read(files[large]) // It cannot fail.
	store, rewrite := newStore(t, files)

	t.Run("files", func(t *testing.T) { testFiles(t, store, files) })
	t.Run("folders", func(t *testing.T) { testFolders(t, store) })
	t.Run("ranges", func(t *testing.T) { testRanges(t, open(t, store, large), files[large]) })
	t.Run("missing", func(t *testing.T) {
		for _, name := range []string{"absent", "sub/absent", "weights"} {
			_, err := store.Stat(t.Context(), name)
			require.ErrorIs(t, err, fs.ErrNotExist, name)
			_, err = store.Open(t.Context(), name)
			require.ErrorIs(t, err, fs.ErrNotExist, name)
		}
	})
	t.Run("cancelled", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		// A store that knows the file already has nothing to wait for.
		if object, err := store.Open(ctx, large); err == nil {
			require.NoError(t, object.Close())
		} else {
			require.ErrorIs(t, err, context.Canceled)
		}
	})
	if rewrite != nil {
		t.Run("changed", func(t *testing.T) { testChange(t, store, rewrite) })
	}
}

func open(t *testing.T, store mmapio.Store, name string) mmapio.Object {
	object, err := store.Open(t.Context(), name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, object.Close()) })
	return object
}

func testFiles(t *testing.T, store mmapio.Store, files map[string][]byte) {
	for name, content := range files {
		entry, err := store.Stat(t.Context(), name)
		require.NoError(t, err)
		require.False(t, entry.IsDir, name)
		require.EqualValues(t, len(content), entry.Size, name)
		require.Equal(t, open(t, store, name).Version(), open(t, store, name).Version(), name)

		later, release := mmapio.OpenLater(t.Context(), store, name, entry)
		for _, source := range []mmapio.Source{open(t, store, name), later} {
			got, err := mmapio.ReadAll(source)
			require.NoError(t, err)
			require.Equal(t, content, got, name)
		}
		require.NoError(t, release())
	}
	require.Contains(t, store.Address("sub/x"), "sub/x")
}

func testFolders(t *testing.T, store mmapio.Store) {
	for dir, want := range map[string][]mmapio.Entry{
		".":   {{Name: "empty"}, {Name: "sub", IsDir: true}, {Name: "sub.json", Size: 2}, {Name: large, Size: 3<<20 + 17}},
		"sub": {{Name: "deep", IsDir: true}, {Name: "x", Size: 1}},
	} {
		entries, err := store.List(t.Context(), dir)
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip("the store cannot list")
		}
		require.NoError(t, err)
		var got []mmapio.Entry
		for _, e := range entries {
			got = append(got, mmapio.Entry{Name: e.Name, IsDir: e.IsDir, Size: e.Size, Err: e.Err})
		}
		require.Equal(t, want, got)
		entry, err := store.Stat(t.Context(), dir)
		require.NoError(t, err)
		require.True(t, entry.IsDir, dir)
	}
	_, err := store.List(t.Context(), "absent")
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func testRanges(t *testing.T, object mmapio.Object, want []byte) {
	var readers sync.WaitGroup
	for range 16 {
		readers.Go(func() {
			off := rand.IntN(len(want))
			got := make([]byte, rand.IntN(len(want)-off))
			assert.NoError(t, mmapio.ReadFull(object, got, int64(off)))
			assert.Equal(t, want[off:off+len(got)], got, "%d bytes at %d", len(got), off)
		})
	}
	readers.Wait()
	n, err := object.ReadAt(make([]byte, 10), int64(len(want)-4))
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, 4, n)
}

func testChange(t *testing.T, store mmapio.Store, rewrite func(string, []byte)) {
	before := open(t, store, "sub.json")
	rewrite("sub.json", []byte(`{"new": 1}`))
	if got, err := mmapio.ReadAll(before); err == nil {
		require.Equal(t, "{}", string(got))
	} else {
		require.ErrorIs(t, err, mmapio.ErrChanged)
	}
	after := open(t, store, "sub.json")
	require.NotEqual(t, before.Version(), after.Version())
	got, err := mmapio.ReadAll(after)
	require.NoError(t, err)
	require.JSONEq(t, `{"new": 1}`, string(got))
}
