package zipfile

import (
	"archive/zip"
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

var content = bytes.Repeat([]byte("tensor "), 100)

func archiveOf(t testing.TB, headers ...zip.FileHeader) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	for _, header := range headers {
		entry, err := w.CreateHeader(&header)
		require.NoError(t, err)
		_, err = entry.Write(content)
		require.NoError(t, err)
	}
	require.NoError(t, w.SetComment("a comment"))
	require.NoError(t, w.Close())
	return file.Bytes()
}

func sample(t testing.TB) []byte {
	return archiveOf(t, zip.FileHeader{Name: "stored"}, zip.FileHeader{Name: "deflated", Method: zip.Deflate})
}

func TestReadsStoredAndDeflatedEntries(t *testing.T) {
	file := sample(t)
	require.True(t, Detect(file))
	require.Equal(t, "stored", FirstName(file))
	archive, err := Open(mmapio.Bytes(file))
	require.NoError(t, err)
	require.Len(t, archive.Entries, 2)
	cache := mmapio.NewCache(32<<20, t.TempDir())
	defer cache.Close()
	for _, entry := range archive.Entries {
		require.Equal(t, content, modeltest.Bytes(t, entry.Data(cache)))
		require.NoError(t, entry.Verify())
		entry.CRC++
		require.ErrorContains(t, entry.Verify(), "CRC")
	}
	require.Equal(t, content, file[archive.Find("stored").Offset:][:len(content)])
	_, err = mmapio.ReadAll(archive.Find("deflated").Data(cache))
	require.ErrorContains(t, err, "CRC")
}

func TestBelievesTheLastZip64Block(t *testing.T) {
	var extra []byte
	for _, size := range []uint64{inZip64, uint64(len(content))} {
		extra = le.AppendUint64(le.AppendUint64(append(extra, zip64Tag, 0, 16, 0), size), size)
	}
	file := archiveOf(t, zip.FileHeader{Name: "twice", Extra: extra})
	copy(file[bytes.Index(file, []byte(centralMagic))+20:], bytes.Repeat([]byte{0xff}, 8))
	archive, err := Open(mmapio.Bytes(file))
	require.NoError(t, err)
	got, err := archive.Find("twice").ReadAll()
	require.NoError(t, err)
	require.Equal(t, content, got)
}

func TestSaysThatAnArchiveIsCutOff(t *testing.T) {
	file := sample(t)
	for size := range file {
		_, err := Open(mmapio.Bytes(file[:size]))
		require.ErrorIs(t, err, ErrCutOff, "%d bytes", size)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		FirstName(file)
		archive, err := Open(mmapio.Bytes(file))
		if err != nil {
			return
		}
		for _, entry := range archive.Entries {
			if got, err := entry.ReadAll(); err == nil {
				require.Len(t, got, int(entry.Size))
			}
		}
	})
}
