package staging

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/fs/internal/disk"
)

func TestSomeoneElsesFolderIsLeftAlone(t *testing.T) {
	file := filepath.Join(t.TempDir(), "model")
	require.NoError(t, os.MkdirAll(filepath.Join(file+".staging", dataDir), 0o700))
	_, err := Recovery{}.Recover(t.Context(), file)
	require.ErrorIs(t, err, ErrForeign)
	_, err = Claim(disk.Disk{}, file, "", Manifest{})
	require.ErrorIs(t, err, ErrForeign)
	require.DirExists(t, filepath.Join(file+".staging", dataDir))
}
