package mmapio_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/mmapio"
	"ztfs/mmapio/internal/storetest"
)

func TestLocalStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T, files map[string][]byte) (mmapio.Store, func(string, []byte)) {
		store := mmapio.Local(t.TempDir())
		write := func(name string, content []byte) {
			require.NoError(t, os.MkdirAll(filepath.Dir(store.Address(name)), 0o700))
			require.NoError(t, os.WriteFile(store.Address(name), content, 0o600))
		}
		for name, content := range files {
			write(name, content)
		}
		return store, write
	})
}

func TestAWalkThroughLinksEnds(t *testing.T) {
	store := mmapio.Local(t.TempDir())
	for link, target := range map[string]string{"a/toB": "../b", "b/toA": "../a", "c/gone": "nowhere"} {
		require.NoError(t, os.Mkdir(filepath.Dir(store.Address(link)), 0o700))
		require.NoError(t, os.Symlink(target, store.Address(link)))
	}
	only := func(dir string) mmapio.Entry {
		entries, err := store.List(t.Context(), dir)
		require.NoError(t, err)
		require.Len(t, entries, 1)
		return entries[0]
	}
	require.True(t, only("a").IsDir)
	require.ErrorContains(t, only("a/toB").Err, "a folder above it")
	require.ErrorContains(t, only("c").Err, "leads nowhere")
}
