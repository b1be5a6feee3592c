// Package stores tests the stores of package mmapio, the remote ones against servers with faults.
package stores

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/storetest"
	"ztfs/mmapio"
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
