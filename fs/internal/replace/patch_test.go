package replace

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/fs/internal/disk"
	"ztfs/mmapio"
)

const block = 4 << 10

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // It never fails.
	return data
}

// interrupted is a patch that gives a file of 8 blocks a new start of 2, in place of 1.
type interrupted struct {
	Plan
	file, log     string
	before, after []byte
}

// interruptAt runs the patch until the first call of the given kind on the file. That and all later calls fail.
func interruptAt(t *testing.T, kind string) interrupted {
	dir := t.TempDir()
	if disk.CheckInsert(dir, block) != nil {
		t.Skip("this needs a temporary folder on ext4 or XFS")
	}
	x := interrupted{Plan: Plan{disk.Disk{Simulated: true}, dir}, file: filepath.Join(dir, "model"), before: noise(1, 8*block)}
	x.log, x.after = x.LogFor(x.file), slices.Concat(noise(2, 2*block), x.before[block:])
	require.NoError(t, os.WriteFile(x.file, x.before, 0o600))
	require.NoError(t, os.WriteFile(x.log, x.after[:2*block], 0o600))
	dying, dead := x.Plan, false
	dying.Disk.Intercept = func(call, path string) error {
		if dead = dead || call == kind && path == x.file; dead {
			return syscall.EIO
		}
		return nil
	}
	require.ErrorIs(t, dying.Run([]Move{{
		From: disk.Path(x.log), To: disk.Path(x.file), Old: disk.FingerprintAt(x.file),
		Patch: &Patch{Shift: block, Ranges: []disk.Range{{End: 2 * block}}},
	}}), ErrUnfinished)
	return x
}

func (x interrupted) requireContent(t *testing.T, want []byte) {
	got, err := os.ReadFile(x.file)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got))
}

func TestPatchIsFinishedOnACopyOrOnTheOldFilePutBack(t *testing.T) {
	for _, kind := range []string{"touch", "insert", "write"} {
		for _, restored := range []bool{false, true} {
			x := interruptAt(t, kind)
			content, err := os.ReadFile(x.file)
			require.NoError(t, err)
			if restored {
				content = x.before
			}
			require.NoError(t, os.WriteFile(x.file, content, 0o600)) // It gets a new time, and loses its hole.
			held, err := x.Resume(false)
			require.NoError(t, err)
			require.True(t, held)
			x.requireContent(t, x.after)
		}
	}
}

func TestPatchLeavesAnotherFileAloneEvenWithForce(t *testing.T) {
	for _, kind := range []string{"insert", "write"} {
		for _, blocks := range []int{7, 8, 9} {
			x, other := interruptAt(t, kind), noise(3, blocks*block)
			require.NoError(t, os.WriteFile(x.file, other, 0o600))
			_, err := x.Resume(true)
			require.ErrorContains(t, err, "no longer the file")
			x.requireContent(t, other)
		}
	}
}

func TestPatchLeavesAModelAloneThatDiffersOnlyWhereItWrites(t *testing.T) {
	for _, kind := range []string{"insert", "write"} {
		x := interruptAt(t, kind)
		other, err := os.ReadFile(x.file)
		require.NoError(t, err)
		other[len(other)-7*block-1]++
		require.NoError(t, os.WriteFile(x.file, other, 0o600))
		_, err = x.Resume(true)
		require.ErrorContains(t, err, "no longer the file")
		x.requireContent(t, other)
	}
}

func TestPatchWaitsForAReadThatHasPassedItsCheck(t *testing.T) {
	x := interruptAt(t, "touch")
	reader, err := mmapio.Open(x.file)
	require.NoError(t, err)
	defer reader.Close()
	require.NotNil(t, reader.Lend(0, block))
	require.NotNil(t, reader.Lend(block, block))
	reader.Return()

	resumed := make(chan error, 1)
	go func() { _, err := x.Resume(false); resumed <- err }()
	require.Eventually(t, func() bool { return reader.Check() != nil }, time.Minute, time.Millisecond)
	require.Never(t, func() bool { return len(resumed) > 0 }, 200*time.Millisecond, time.Millisecond)
	x.requireContent(t, x.before)
	reader.Return()
	require.NoError(t, <-resumed)
	x.requireContent(t, x.after)
}

func TestDamagedLogIsNotApplied(t *testing.T) {
	x := interruptAt(t, "insert")
	require.NoError(t, os.WriteFile(x.log, make([]byte, 2*block), 0o600))
	_, err := x.Resume(false)
	require.ErrorContains(t, err, "missing or damaged")
	x.requireContent(t, x.before)
}

func TestLaterPlanIsLeftAlone(t *testing.T) {
	x := interruptAt(t, "insert")
	require.NoError(t, os.WriteFile(x.Path(), []byte(`{"version": 4}`), 0o600))
	_, err := x.Resume(false)
	require.ErrorContains(t, err, "version 4")
	require.True(t, x.Exists())
}

func TestHoleOfHalfAShiftIsToldFromThoseOfASparseFile(t *testing.T) {
	ranges := func(bounds ...int64) (all []disk.Range) {
		for pair := range slices.Chunk(bounds, 2) {
			all = append(all, disk.Range{Start: pair[0], End: pair[1]})
		}
		return all
	}
	before := ranges(0, 4, 6, 10)
	for at, now := range map[int64][]disk.Range{1: ranges(0, 1, 3, 6, 8, 12), 6: ranges(0, 4, 8, 12), 7: ranges(0, 4, 6, 7, 9, 12)} {
		hole, found := findHole(before, now, 2)
		require.True(t, found, now)
		require.Equal(t, disk.Range{Start: at, End: at + 2}, hole)
	}
	for _, now := range [][]disk.Range{ranges(0, 12), ranges(0, 4), ranges(0, 1, 3, 12)} {
		_, found := findHole(before, now, 2)
		require.False(t, found, now)
	}
}
