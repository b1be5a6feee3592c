package mmapio_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"ztfs/mmapio"
)

func storageOf(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// gatherNaively copies element by element, and reports whether all lie within storage.
func gatherNaively(dst, storage []byte, offset int64, itemSize int, shape, strides []int64) ([]byte, bool) {
	if len(shape) == 0 {
		if offset < 0 || offset+int64(itemSize) > int64(len(storage)) {
			return nil, false
		}
		return append(dst, storage[offset:][:itemSize]...), true
	}
	ok := true
	for i := int64(0); i < shape[0] && ok; i++ {
		dst, ok = gatherNaively(dst, storage, offset+i*strides[0], itemSize, shape[1:], strides[1:])
	}
	return dst, ok
}

func TestStridedEqualsANaiveGather(t *testing.T) {
	storage := storageOf(2 << 20)
	rapid.Check(t, func(t *rapid.T) {
		itemSize := rapid.SampledFrom([]int{1, 2, 4, 8, 18}).Draw(t, "itemSize")
		shape := rapid.SliceOfN(rapid.Int64Range(0, 11), 0, 4).Draw(t, "shape")
		strides, packed := make([]int64, len(shape)), int64(itemSize)
		for i := len(shape) - 1; i >= 0; i-- {
			strides[i] = rapid.OneOf(rapid.Just(packed), rapid.Int64Range(-64, 64), rapid.Int64Range(-150_000, 150_000)).Draw(t, "stride")
			packed = strides[i] * shape[i]
		}
		offset := 1<<20 + rapid.Int64Range(-1<<20-1, 1<<20).Draw(t, "offset")

		src := mmapio.Strided(mmapio.Bytes(storage), offset, itemSize, shape, strides)
		want, ok := gatherNaively([]byte{}, storage, offset, itemSize, shape, strides)
		if !ok {
			require.ErrorContains(t, mmapio.Err(src), "outside")
			return
		}
		require.EqualValues(t, len(want), src.Size())
		for range 8 {
			off := rapid.IntRange(0, len(want)).Draw(t, "off")
			got := make([]byte, len(want)-off-rapid.IntRange(0, len(want)-off).Draw(t, "short"))
			require.NoError(t, mmapio.ReadFull(src, got, int64(off)))
			require.Equal(t, want[off:][:len(got)], got)
		}
	})
}

func TestStridedRefusesWhatOverflows(t *testing.T) {
	storage := mmapio.Zeros(100)
	for name, src := range map[string]mmapio.Source{
		"size":            mmapio.Strided(storage, 0, 4, []int64{1 << 40, 1 << 40}, []int64{0, 0}),
		"stride":          mmapio.Strided(storage, 0, 4, []int64{5}, []int64{1 << 62}),
		"negative stride": mmapio.Strided(storage, 0, 4, []int64{3}, []int64{math.MinInt64}),
		"offset":          mmapio.Strided(storage, math.MaxInt64, 4, nil, nil),
		"negative length": mmapio.Strided(storage, 0, 4, []int64{-1}, []int64{4}),
		"missing stride":  mmapio.Strided(storage, 0, 4, []int64{2, 2}, []int64{4}),
	} {
		require.Error(t, mmapio.Err(src), name)
	}
}

// meter counts what is read from a source, and can make reads fail.
type meter struct {
	mmapio.Source
	calls, bytes atomic.Int64
	failure      error
}

func (m *meter) ReadAt(p []byte, off int64) (int, error) {
	if m.failure != nil {
		return 0, m.failure
	}
	m.calls.Add(1)
	m.bytes.Add(int64(len(p)))
	return m.Source.ReadAt(p, off)
}

func TestStridedSkipsFarRunsAndJoinsNearOnes(t *testing.T) {
	far := &meter{Source: mmapio.Zeros(100 << 16)}
	_, err := mmapio.ReadAll(mmapio.Strided(far, 0, 4, []int64{100, 8}, []int64{1 << 16, 4}))
	require.NoError(t, err)
	require.EqualValues(t, 100*32, far.bytes.Load())

	near := &meter{Source: mmapio.Zeros(1 << 20)}
	_, err = mmapio.ReadAll(mmapio.Strided(near, 1<<20-4, 4, []int64{1 << 17}, []int64{-8}))
	require.NoError(t, err)
	require.EqualValues(t, 8, near.calls.Load())
}

func TestTransposedMatrixIsGatheredOncePerBand(t *testing.T) {
	const rows, columns, itemSize = 1400, 800, 16 // two bands
	storage := storageOf(rows * columns * itemSize)
	shape, strides := []int64{columns, rows}, []int64{itemSize, columns * itemSize}
	want, _ := gatherNaively(nil, storage, 0, itemSize, shape, strides)
	counted := &meter{Source: mmapio.Bytes(storage), failure: errors.New("bad sector")}
	src := mmapio.NewCache(64<<20, "").Strided(counted, 0, itemSize, shape, strides)

	require.ErrorIs(t, mmapio.ReadFull(src, make([]byte, 1), 0), counted.failure)
	counted.failure = nil // A failure must not be kept as a band is.

	got := make([]byte, len(want))
	var readers errgroup.Group
	for off := 0; off < len(got); off += 100_003 {
		readers.Go(func() error { return mmapio.ReadFull(src, got[off:min(off+100_003, len(got))], int64(off)) })
	}
	require.NoError(t, readers.Wait())
	require.True(t, bytes.Equal(want, got))
	require.LessOrEqual(t, counted.calls.Load(), int64(2*rows))
}

func fileOfSize(t testing.TB, size int) *mmapio.File {
	path := filepath.Join(t.TempDir(), "storage")
	require.NoError(t, os.WriteFile(path, storageOf(size), 0o600))
	file, err := mmapio.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func TestContiguousStridedIsAPlainRange(t *testing.T) {
	file := fileOfSize(t, 1000)
	extent, ok := mmapio.Locate(mmapio.Strided(file, 40, 4, []int64{3, 1, 5}, []int64{20, 999, 4}), 0)
	require.True(t, ok)
	require.Equal(t, mmapio.Extent{File: file, Offset: 40, Length: 60}, extent)
}

func BenchmarkStrided(b *testing.B) {
	const n = 8192
	file := fileOfSize(b, 4*n*n)
	for name, src := range map[string]mmapio.Source{
		"plain":      file,
		"transposed": mmapio.NewCache(64<<20, "").Strided(file, 0, 4, []int64{n, n}, []int64{4, 4 * n}),
		"columns":    mmapio.Strided(file, 0, 4, []int64{n, n / 4}, []int64{4 * n, 4}),
		"stepped":    mmapio.Strided(file, 0, 4, []int64{n, n / 2}, []int64{4 * n, 8}),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(src.Size())
			buffer := make([]byte, 128<<10)
			for b.Loop() {
				_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, mmapio.NewReader(src), buffer)
				require.NoError(b, err)
			}
		})
	}
}

func TestTransposedFileEqualsANaiveGather(t *testing.T) {
	storage, path := storageOf(9<<20), filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, storage, 0o600))
	file, err := mmapio.Open(path)
	require.NoError(t, err)
	defer file.Close()
	for _, itemSize := range []int64{2, 4, 8} {
		for _, shape := range [][]int64{{1027, 1021}, {256, 4096}, {7, 9}} {
			want, _ := gatherNaively(nil, storage, 3, int(itemSize), shape, []int64{itemSize, itemSize * shape[0]})
			got, err := mmapio.ReadAll(mmapio.FromColumnMajor(mmapio.Slice(file, 3, file.Size()-3), itemSize, shape...))
			require.NoError(t, err)
			require.True(t, bytes.Equal(want, got), "%d bytes, shape %v", itemSize, shape)
		}
	}
	require.NoError(t, os.Truncate(path, 8<<20))
	_, err = mmapio.ReadAll(mmapio.FromColumnMajor(file, 4, 1024, 1024))
	require.ErrorIs(t, err, mmapio.ErrChanged)
}
