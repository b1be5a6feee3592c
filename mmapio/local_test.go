package mmapio_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/mmapio"
)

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
