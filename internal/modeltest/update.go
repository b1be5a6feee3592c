package modeltest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
)

// Update packs c, an edit of the sharded model old, into the folder. It returns
// the names of the files that were replaced or removed.
func (f Folder) Update(t testing.TB, format *model.Format, old, c *model.Container) (changed []string) {
	t.Helper()
	files, err := format.Layout(c, "", model.Options{Replaces: old})
	require.NoError(t, err)
	for _, file := range files {
		changed = append(changed, file.Name)
		if delete(f, file.Name); file.Data != nil {
			f[file.Name] = Bytes(t, file.Data)
		}
	}
	return changed
}
