package mmapio_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/internal/mmapiotest"
	"ztfs/mmapio"
)

// plainFile lets a writer use the kernel on a file.
type plainFile struct{ *os.File }

func (f plainFile) OS() *os.File              { return f.File }
func (plainFile) Copy(run func() error) error { return run() }

func create(t *testing.T) (plainFile, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out")
	out, err := os.Create(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = out.Close() })
	return plainFile{out}, path
}

// failingFile fails call number failAt, counted from 1.
type failingFile struct {
	plainFile
	calls, failAt int
}

func (f *failingFile) WriteAt(p []byte, off int64) (int, error) {
	if f.calls++; f.calls == f.failAt {
		return 0, syscall.ENOSPC
	}
	return f.File.WriteAt(p, off)
}

func (f *failingFile) Truncate(size int64) error {
	if f.calls++; f.calls == f.failAt {
		return syscall.ENOSPC
	}
	return f.File.Truncate(size)
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// exercise makes random calls of w, and returns what its target must then hold.
func exercise(t *rapid.T, w *mmapio.Writer, file *mmapio.File, content []byte) (want []byte) {
	sizes := rapid.SampledFrom([]int{0, 1, 100, 1<<20 - 1, 1 << 20, 1<<20 + 7}) // around that of the buffer
	for range rapid.IntRange(1, 6).Draw(t, "calls") {
		size, skip := sizes.Draw(t, "size"), rapid.IntRange(0, 99).Draw(t, "skip")
		data, off := content[skip:][:size], max(len(want)-sizes.Draw(t, "back"), 0)
		var err error
		switch rapid.SampledFrom([]string{"write", "copy", "pad", "patch", "rewind"}).Draw(t, "call") {
		case "write":
			_, err = w.Write(data)
			want = append(want, data...)
		case "copy":
			err = w.Copy(mmapio.Join(mmapio.Slice(file, int64(skip), int64(size)), mmapio.Zeros(3)))
			want = append(append(want, data...), 0, 0, 0)
		case "pad":
			err = w.Pad(64)
			want = append(want, make([]byte, -len(want)&63)...)
		case "patch":
			_, err = w.WriteAt(data[:copy(want[off:], data)], int64(off))
		case "rewind":
			err = w.Rewind(int64(off))
			want = want[:off]
		}
		require.NoError(t, err)
		require.EqualValues(t, len(want), w.Offset())
	}
	require.NoError(t, w.Flush())
	return want
}

func TestWriterActsLikeAPlainBuffer(t *testing.T) {
	content := noise(2 << 20)
	file := openWith(t, content)
	out, path := create(t)
	rapid.Check(t, func(r *rapid.T) {
		if rapid.Bool().Draw(r, "in memory") {
			var buffer mmapiotest.Buffer
			want := exercise(r, mmapio.NewWriter(&buffer), file, content)
			require.True(r, bytes.Equal(want, buffer.Data))
			return
		}
		require.NoError(r, out.Truncate(0))
		want := exercise(r, mmapio.NewWriter(out).CopyByKernel(rapid.Bool().Draw(r, "by kernel")), file, content)
		require.True(r, string(want) == contentOf(t, path))
	})
}

func TestWriterReportsWhicheverCallFails(t *testing.T) {
	content := noise(2 << 20)
	file := openWith(t, content)
	for n := 1; ; n++ {
		var progress int64
		plain, path := create(t)
		out := &failingFile{plainFile: plain, failAt: n}
		w := mmapio.NewWriter(out).CopyByKernel(true)
		w.Progress = func(written int64) { progress = written }
		_, _ = w.Write(content)
		_ = w.Copy(file)
		_, _ = w.WriteAt([]byte("head"), 0)
		_ = w.Rewind(w.Offset() / 4 * 3)
		_, _ = w.Write([]byte("tail"))
		err := w.Flush()
		if out.calls < n {
			require.NoError(t, err)
			require.True(t, string(slices.Concat([]byte("head"), content[4:], content[:1<<20], []byte("tail"))) == contentOf(t, path))
			require.Equal(t, w.Offset(), progress)
			return
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.Equal(t, n, out.calls, "no call follows a failure")
	}
}

func TestWriterFailsWithItsSource(t *testing.T) {
	changed := openWith(t, noise(2<<20))
	require.NoError(t, os.WriteFile(changed.Path(), make([]byte, 2<<20), 0o600))
	for want, src := range map[error]mmapio.Source{mmapio.ErrChanged: changed, io.ErrClosedPipe: mmapio.Broken(1, io.ErrClosedPipe)} {
		for _, byKernel := range []bool{false, true} {
			out, _ := create(t)
			w := mmapio.NewWriter(out).CopyByKernel(byKernel)
			require.ErrorIs(t, w.Copy(src), want)
			require.ErrorIs(t, w.Flush(), want)
		}
	}
}

// staged says that its bytes are in a file. So that a test can tell, that file holds others.
type staged struct {
	mmapio.Source
	path string
}

func (s staged) LocateScratch(off int64) (string, int64) { return s.path, s.Size() - off }

func TestWriterSharesStagedBlocksThatKeepTheirAlignment(t *testing.T) {
	content := noise(3 << 20)
	src := staged{mmapio.Zeros(3 << 20), openWith(t, content).Path()}
	for _, c := range []struct {
		header, from int64
		shared       bool
	}{{4096, 0, true}, {100, 4196, true}, {100, 0, false}} {
		out, path := create(t)
		w, part := mmapio.NewWriter(out).CopyByKernel(true), mmapio.Slice(src, c.from, 2<<20)
		require.NoError(t, w.Copy(mmapio.Zeros(c.header)))
		require.Equal(t, c.shared, w.SharesScratch(part))
		require.NoError(t, w.Copy(mmapio.Join(part, mmapio.Zeros(1))))
		require.NoError(t, w.Flush())
		want := make([]byte, c.header+2<<20+1)
		if c.shared {
			copy(want[c.header:], content[c.from:][:2<<20])
		}
		require.True(t, string(want) == contentOf(t, path), c)
	}
}
