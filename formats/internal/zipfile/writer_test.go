package zipfile

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/internal/mmapiotest"
	"ztfs/mmapio"
)

func written(t *testing.T, fill func(*Writer)) (*zip.Reader, *Archive) {
	var file mmapiotest.Buffer
	out := mmapio.NewWriter(&file)
	w := NewWriter(out)
	fill(w)
	require.NoError(t, w.Close("a comment"))
	require.NoError(t, out.Flush())
	theirs, err := zip.NewReader(bytes.NewReader(file.Data), int64(len(file.Data)))
	require.NoError(t, err)
	ours, err := Open(mmapio.Bytes(file.Data))
	require.NoError(t, err)
	return theirs, ours
}

func TestWritesWhatArchiveZipReads(t *testing.T) {
	other, err := Open(mmapio.Bytes(sample(t)))
	require.NoError(t, err)
	theirs, ours := written(t, func(w *Writer) {
		require.NoError(t, w.Deflate("wörter", mmapio.Bytes(content)))
		require.NoError(t, w.Copy(other.Find("deflated")))
		for name, expected := range map[string]int64{"small": 0, "large": 1 << 40, "taken": 0} {
			draft := w.Start("?????", Store, expected)
			_, err := draft.Write(content)
			require.NoError(t, err)
			if draft.Name = name; name == "taken" {
				require.NoError(t, draft.Drop())
			} else {
				require.NoError(t, draft.Finish())
			}
		}
	})
	require.Len(t, theirs.File, 4)
	for _, name := range []string{"wörter", "deflated", "small", "large"} {
		got, err := fs.ReadFile(theirs, name)
		require.NoError(t, err)
		require.Equal(t, content, got)
		require.NoError(t, ours.Find(name).Verify())
	}
}

func TestWritesMoreEntriesThanSixteenBitsCount(t *testing.T) {
	const count = 1<<16 + 1
	theirs, ours := written(t, func(w *Writer) {
		for i := range count {
			require.NoError(t, w.Start(strconv.Itoa(i), Store, 0).Finish())
		}
	})
	require.Len(t, theirs.File, count)
	require.Len(t, ours.Entries, count)
}

func TestIndexThatDeflatesTooWellIsStillRead(t *testing.T) {
	var file mmapiotest.Buffer
	out, content := mmapio.NewWriter(&file), make([]byte, 2*smallIndex)
	w := NewWriter(out)
	require.NoError(t, w.Index("index", content))
	require.NoError(t, w.Deflate("bomb", mmapio.Bytes(content)))
	require.NoError(t, w.Close(""))
	require.NoError(t, out.Flush())

	archive, err := Open(mmapio.Bytes(file.Data))
	require.NoError(t, err)
	got, err := archive.Find("index").ReadAll()
	require.NoError(t, err)
	require.Equal(t, content, got)
	_, err = archive.Find("bomb").ReadAll()
	require.ErrorContains(t, err, "exceeds the limit")
}
