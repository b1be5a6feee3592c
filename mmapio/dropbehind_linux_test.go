package mmapio

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAColdFileLeavesTheCacheAsItIsHandedOver(t *testing.T) {
	const size, request = 2 * probeSpan, 256 << 10
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, os.WriteFile(path, make([]byte, size), 0o600))
	for _, cold := range []bool{false, true} {
		f, err := Open(path)
		require.NoError(t, err)
		require.NoError(t, f.file.Sync())
		if cold {
			dropCached(f.fd, 0, size)
		}
		if isCold(f.fd, 0, size) != cold {
			t.Skip("this needs Linux 6.5, and a temporary folder on a disk")
		}
		for off := int64(0); off < size; off += request {
			f.HandOver(off, request)
			require.NoError(t, ReadFull(f, make([]byte, request), off))
		}
		require.Equal(t, cold, isCold(f.fd, 0, size))
		require.NoError(t, f.Close())
	}
}
