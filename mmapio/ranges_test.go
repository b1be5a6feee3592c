package mmapio_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/mmapio"
)

// drawSource returns ranges and joins, nested at random, and the bytes that they must show.
func drawSource(t *rapid.T, file *mmapio.File, content []byte, depth int) (mmapio.Source, []byte) {
	kinds := 5
	if depth == 0 {
		kinds = 3
	}
	switch rapid.IntRange(0, kinds).Draw(t, "kind") {
	case 0:
		return file, content
	case 1:
		size := rapid.Int64Range(0, 9).Draw(t, "zeros")
		return mmapio.Zeros(size), make([]byte, size)
	case 2:
		data := rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")
		return mmapio.Bytes(data), data
	case 3:
		return mmapio.Func(int64(len(content)), func(p []byte, off int64) error {
			require.NotEmpty(t, p)
			copy(p, content[off:off+int64(len(p))])
			return nil
		}), content
	case 4:
		whole, data := drawSource(t, file, content, depth-1)
		from := rapid.Int64Range(0, whole.Size()).Draw(t, "from")
		to := rapid.Int64Range(from, whole.Size()).Draw(t, "to")
		return mmapio.Slice(whole, from, to-from), data[from:to]
	}
	var pieces []mmapio.Source
	var all []byte
	for range rapid.IntRange(0, 4).Draw(t, "pieces") {
		piece, data := drawSource(t, file, content, depth-1)
		pieces, all = append(pieces, piece), append(all, data...)
	}
	return mmapio.Join(pieces...), all
}

func TestRangesReadLikeAPlainBuffer(t *testing.T) {
	content := noise(100)
	file := openWith(t, content)
	rapid.Check(t, func(t *rapid.T) {
		src, want := drawSource(t, file, content, 4)
		require.EqualValues(t, len(want), src.Size())
		for range 20 {
			off := rapid.Int64Range(0, src.Size()+2).Draw(t, "off")
			rest := want[min(off, src.Size()):]
			p := bytes.Repeat([]byte{0xee}, rapid.IntRange(1, len(want)+2).Draw(t, "length"))
			n, err := src.ReadAt(p, off)
			require.Equal(t, string(rest[:min(len(p), len(rest))]), string(p[:n]))
			if n < len(p) {
				require.Equal(t, io.EOF, err)
			} else {
				require.NoError(t, err)
			}
			if extent, ok := mmapio.Locate(src, off); ok {
				require.Positive(t, extent.Length)
				require.True(t, bytes.HasPrefix(rest, content[extent.Offset:][:extent.Length]))
			}
		}
		_, err := src.ReadAt(make([]byte, 1), -1)
		require.Error(t, err)
	})
}

func TestLocateSeesThroughSlicesAndJoins(t *testing.T) {
	file := openWith(t, noise(100))
	src := mmapio.Slice(mmapio.Join(mmapio.Zeros(10), mmapio.Slice(mmapio.Slice(file, 5, 90), 5, 50)), 5, 30)
	_, ok := mmapio.Locate(src, 4)
	require.False(t, ok)
	extent, _ := mmapio.Locate(src, 7)
	require.Equal(t, mmapio.Extent{File: file, Offset: 12, Length: 23}, extent)
}

func TestFailuresAreNeverShortReads(t *testing.T) {
	for _, r := range [][2]int64{{-1, 1}, {0, 11}, {11, 0}, {5, -1}, {1, 1<<63 - 1}} {
		require.ErrorContains(t, mmapio.Err(mmapio.Slice(mmapio.Zeros(10), r[0], r[1])), "outside")
	}
	broken := mmapio.Broken(10, io.ErrClosedPipe)
	require.Equal(t, io.ErrClosedPipe, mmapio.Err(mmapio.Slice(broken, 1, 2)))
	require.NoError(t, mmapio.Err(mmapio.Zeros(1)))

	joined := mmapio.Join(mmapio.Zeros(4), broken)
	require.NoError(t, mmapio.ReadFull(joined, make([]byte, 4), 0))
	require.ErrorIs(t, mmapio.ReadFull(joined, make([]byte, 5), 0), io.ErrClosedPipe)
	require.ErrorIs(t, mmapio.ReadFull(mmapio.Zeros(4), make([]byte, 5), 0), io.ErrUnexpectedEOF)
}

func TestReadingRangesAllocatesNothing(t *testing.T) {
	file, p := openWith(t, noise(100)), make([]byte, 50)
	src := mmapio.Join(mmapio.Slice(file, 1, 30), mmapio.Zeros(5), file)
	require.Zero(t, testing.AllocsPerRun(100, func() { _, _ = src.ReadAt(p, 3) }))
}
