package crashsim

import (
	"bytes"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// outcomes returns the different descriptions of what crashes at a moment leave.
func outcomes(r *Recorder, moment int, describe func(Image) string) []string {
	seen := map[string]bool{}
	for seed := range uint64(300) {
		seen[describe(r.Crash(moment, Seeded(seed)))] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestWritesAreLostReorderedAndTornUntilSynced(t *testing.T) {
	dir := t.TempDir()
	writeSparse(t, filepath.Join(dir, "file"), bytes.Repeat([]byte("o"), 2*sector))
	r := Record(t, dir)
	file, err := r.Disk("").Reopen(filepath.Join(dir, "file"))
	require.NoError(t, err)
	_, err = file.WriteAt(bytes.Repeat([]byte("n"), 2*sector), 0)
	written := r.Now()
	require.NoError(t, errors.Join(err, file.Sync(), file.Close()))
	r.Stop()

	sectors := func(image Image) string { return string(image["file"].data[sector-1:][:2]) }
	require.Equal(t, []string{"nn", "no", "on", "oo"}, outcomes(r, written, sectors))
	require.Equal(t, []string{"nn"}, outcomes(r, written+1, sectors))
}

func TestRenamesAreWholeButLostAndReorderedUntilTheFolderIsSynced(t *testing.T) {
	dir := t.TempDir()
	writeSparse(t, filepath.Join(dir, "a"), nil)
	writeSparse(t, filepath.Join(dir, "b"), nil)
	r := Record(t, dir)
	d := r.Disk("")
	require.NoError(t, errors.Join(
		d.Rename(filepath.Join(dir, "a"), filepath.Join(dir, "x")), d.Rename(filepath.Join(dir, "b"), filepath.Join(dir, "y")), d.SyncDir(dir)))
	r.Stop()

	names := func(image Image) (all string) {
		for _, name := range slices.Sorted(maps.Keys(image)) {
			all += name
		}
		return all
	}
	require.Equal(t, []string{"ab", "ay", "bx", "xy"}, outcomes(r, 2, names))
	require.Equal(t, []string{"xy"}, outcomes(r, 3, names))
}
