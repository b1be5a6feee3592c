package diskcache

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // It cannot fail.
	return p
}

// missing reads content's place, checks all that the entry claims to have, and returns the rest.
func missing(t *testing.T, e *Entry, content []byte, off int64) [2]int {
	got := make([]byte, len(content))
	from, to := e.Read(got, off)
	assert.True(t, bytes.Equal(content[:from], got[:from]) && bytes.Equal(content[to:], got[to:]), "wrong bytes were served")
	return [2]int{from, to}
}

func usage(t *testing.T, c *Cache) (total int64) {
	files, err := c.List()
	require.NoError(t, err)
	for _, file := range files {
		total += file.Bytes
	}
	return total
}

func TestPagesAreFoundAcrossSegments(t *testing.T) {
	dir, content, off := t.TempDir(), noise(4*PageSize+5), int64(segmentSize-2*PageSize)
	entry := func(key string) *Entry { return New(dir, 100*mib).Entry(key, "address", off+int64(len(content))) }
	require.NoError(t, entry("v1").Write(content[PageSize:], off+PageSize))
	require.Equal(t, [2]int{0, PageSize}, missing(t, entry("v1"), content, off))
	require.Equal(t, [2]int{0, len(content)}, missing(t, entry("v2"), content, off))
}

// A crash may keep any part of the writes, since none is synced.
func TestWhatACrashTearsIsAMiss(t *testing.T) {
	content := noise(3 * PageSize)
	overwrite := func(p []byte, off int64) func(*os.File) error {
		return func(f *os.File) error { _, err := f.WriteAt(p, off); return err }
	}
	for name, c := range map[string]struct {
		damage func(*os.File) error
		want   [2]int
	}{
		"lost sector":   {overwrite(make([]byte, 512), dataStart+PageSize+512), [2]int{PageSize, 2 * PageSize}},
		"flipped bit":   {overwrite([]byte{content[9] ^ 1}, dataStart+9), [2]int{0, PageSize}},
		"lost checksum": {overwrite(make([]byte, checksumSize), tableStart), [2]int{0, PageSize}},
		"lost label":    {overwrite(make([]byte, tableStart), 0), [2]int{}},
		"cut off":       {func(f *os.File) error { return f.Truncate(dataStart + 2*PageSize + 1) }, [2]int{2 * PageSize, 3 * PageSize}},
		"emptied":       {func(f *os.File) error { return f.Truncate(0) }, [2]int{0, 3 * PageSize}},
	} {
		t.Run(name, func(t *testing.T) {
			cache := New(t.TempDir(), mib)
			e := cache.Entry("key", "address", int64(len(content)))
			require.NoError(t, e.Write(content, 0))
			file, err := os.OpenFile(e.path(0), os.O_RDWR, 0)
			require.NoError(t, err)
			defer file.Close()
			require.NoError(t, c.damage(file))
			require.Equal(t, c.want, missing(t, e, content, 0))
			require.LessOrEqual(t, usage(t, cache), int64(mib))
			require.NoError(t, e.Write(content, 0))
			require.Zero(t, missing(t, e, content, 0))
		})
	}
}

func TestASegmentInTheWrongPlaceIsAMiss(t *testing.T) {
	cache, content := New(t.TempDir(), mib), noise(PageSize)
	a, b := cache.Entry("a", "", 2*segmentSize), cache.Entry("b", "", 2*segmentSize)
	require.NoError(t, a.Write(content, 0))
	require.NoError(t, os.Link(a.path(0), a.path(segmentSize)))
	require.NoError(t, os.Link(a.path(0), b.path(0)))
	require.Equal(t, [2]int{0, PageSize}, missing(t, a, content, segmentSize))
	require.Equal(t, [2]int{0, PageSize}, missing(t, b, content, 0))
}

func TestTheLeastRecentlyReadIsEvicted(t *testing.T) {
	cache, content := New(t.TempDir(), 4*mib), noise(mib)
	entry := func(key string) *Entry { return cache.Entry(key, key, mib) }
	for i, key := range []string{"a", "b", "c"} {
		require.NoError(t, entry(key).Write(content, 0))
		require.NoError(t, os.Chtimes(entry(key).path(0), time.Time{}, time.Unix(int64(i), 0)))
	}
	require.Zero(t, missing(t, entry("a"), content, 0))
	require.NoError(t, entry("d").Write(content, 0))
	files, err := cache.List()
	require.NoError(t, err)
	var kept string
	for _, file := range files {
		kept += file.Address
	}
	require.Equal(t, "acd", kept)
}

func TestAUsageThatACrashLostIsCountedAgain(t *testing.T) {
	for _, left := range [][]byte{nil, make([]byte, 8)} {
		dir, content := t.TempDir(), noise(2*mib)
		require.NoError(t, New(dir, 3*mib).Entry("a", "", 2*mib).Write(content, 0))
		cache := New(dir, 3*mib)
		require.NoError(t, os.WriteFile(filepath.Join(cache.dir, usageName), left, 0o600))
		require.NoError(t, cache.Entry("b", "", 2*mib).Write(content, 0))
		require.LessOrEqual(t, usage(t, cache), int64(3*mib))
	}
}

func TestSeveralUsersWriteEvictAndClear(t *testing.T) {
	const limit, size = 2 * mib, 64 * PageSize
	dir, content := t.TempDir(), noise(size)
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			cache := New(dir, limit)
			for range 100 {
				e, off := cache.Entry(string(rune('a'+rand.N(16))), "", size), rand.Int64N(64)*PageSize
				missing(t, e, content, 0)
				assert.NoError(t, e.Write(content[off:], off))
				if rand.N(50) == 0 {
					assert.NoError(t, cache.Clear())
				}
			}
		})
	}
	users.Wait()
	require.LessOrEqual(t, usage(t, New(dir, limit)), int64(limit))
}

func TestClearRemovesNothingElse(t *testing.T) {
	dir := t.TempDir()
	cache := New(dir, mib)
	require.NoError(t, cache.Clear())
	require.NoError(t, cache.Entry("key", "", 1).Write([]byte{1}, 0))
	others := []string{filepath.Join(dir, "model.gguf"), filepath.Join(cache.dir, "notes")}
	for _, name := range others {
		require.NoError(t, os.WriteFile(name, nil, 0o600))
	}
	require.NoError(t, cache.Clear())
	require.Zero(t, usage(t, cache))
	for _, name := range others {
		require.FileExists(t, name)
	}
}

func TestALinkInTheCachesPlaceIsNotFollowed(t *testing.T) {
	cache, elsewhere := New(t.TempDir(), mib), t.TempDir()
	require.NoError(t, os.Symlink(elsewhere, cache.dir))
	require.ErrorContains(t, cache.Entry("key", "", 1).Write([]byte{1}, 0), "not a folder of this user's")
	require.NoError(t, os.Remove(elsewhere), "it is empty")
}
