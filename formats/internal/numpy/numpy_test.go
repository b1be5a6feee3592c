package numpy

import (
	"archive/zip"
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func npy(version byte, dict string, data ...byte) []byte {
	length := le.AppendUint32(nil, uint32(len(dict)))
	if version == 1 {
		length = length[:2]
	}
	return slices.Concat([]byte(magic), []byte{version, 0}, length, []byte(dict), data)
}

func dict(descr, fortran, shape string) string {
	return fmt.Sprintf("{'descr': %s, 'fortran_order': %s, 'shape': %s, }   \n", descr, fortran, shape)
}

type member struct {
	name string
	data []byte
}

func npz(t testing.TB, method uint16, members ...member) []byte {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for _, m := range members {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: m.name, Method: method})
		require.NoError(t, err)
		_, err = w.Write(m.data)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return file.Bytes()
}

var (
	vector = npy(1, dict("'<i2'", "False", "(2,)"), 1, 0, 2, 0)
	// fortran holds [[1, 2, 3], [4, 5, 6]].
	fortran = npy(2, dict("'>u2'", "True", "(2, 3)"), 0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6)
)

func TestReadArray(t *testing.T) {
	for name, c := range map[string]struct {
		file  []byte
		dtype convert.DType
		shape []int64
		data  []byte
	}{
		"vector":              {vector, convert.Int16, []int64{2}, []byte{1, 0, 2, 0}},
		"Fortran, big-endian": {fortran, convert.Uint16, []int64{2, 3}, []byte{1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0}},
		"scalar":              {npy(3, dict("'|b1'", "False", "()"), 1), convert.Bool, []int64{}, []byte{1}},
		"empty":               {npy(1, dict("'<f4'", "True", "(3, 0)")), convert.Float32, []int64{3, 0}, []byte{}},
		"big-endian complex":  {npy(1, dict("'>c8'", "False", "()"), 1, 2, 3, 4, 5, 6, 7, 8), convert.Complex64, []int64{}, []byte{4, 3, 2, 1, 8, 7, 6, 5}},
		"Python 2":            {npy(1, dict("u'|u1'", "False", "(1L, 1L)"), 9), convert.Uint8, []int64{1, 1}, []byte{9}},
		"another writer":      {npy(1, `{"shape":(1,),"fortran_order":False,"descr":"i1"}`, 9), convert.Int8, []int64{1}, []byte{9}},
		"text":                {npy(1, dict("'<U1'", "False", "(1,)"), 'a', 0, 0, 0), convert.Unknown("<U1"), []int64{1}, []byte{'a', 0, 0, 0}},
		"date":                {npy(1, dict("'<M8[ns]'", "False", "(0,)")), convert.Unknown("<M8[ns]"), []int64{0}, []byte{}},
	} {
		t.Run(name, func(t *testing.T) {
			tensor, err := ReadArray("w", mmapio.Bytes(c.file))
			require.NoError(t, err)
			require.Equal(t, c.dtype, tensor.DType())
			require.Equal(t, c.shape, tensor.Shape)
			require.Equal(t, c.data, modeltest.Bytes(t, tensor.Data()))
			for off := range c.data {
				require.Equal(t, c.data[off:off+1], modeltest.Bytes(t, mmapio.Slice(tensor.Data(), int64(off), 1)))
			}
		})
	}
}

func TestReadArrayRefuses(t *testing.T) {
	for cause, files := range map[string][][]byte{
		"does not start":    {[]byte("raw tensor bytes")},
		"cut off":           {nil, vector[:9], vector[:30], vector[:len(vector)-1]},
		"several arrays":    {slices.Concat(vector, vector)},
		"version 4":         {npy(4, "{}")},
		"Python objects":    {npy(1, dict("'|O'", "False", "(1,)"))},
		"structured":        {npy(1, dict("[('x', '<f4')]", "False", "(1,)"))},
		"overflows":         {npy(1, dict("'<f8'", "False", "(2305843009213693952,)"))},
		"not one that":      {npy(1, dict("'float'", "False", "()"))},
		"exceeds the limit": {npy(2, strings.Repeat(" ", maxHeader+1)), npy(1, dict("'|u1'", "False", "("+strings.Repeat("1,", 65)+")"), 0)},
		"damaged": {
			npy(1, "{}"), npy(1, dict("'<f4'", "0", "()")), npy(1, dict("'<f4'", "False", "(-1,)")),
			npy(1, dict("'<f4'", "False", "True")), npy(1, dict("'<f4'", "False", "(), 'shape': ()")),
		},
	} {
		for _, file := range files {
			_, err := ReadArray("w", mmapio.Bytes(file))
			require.ErrorContains(t, err, cause, "%.100q", file)
		}
	}
}

func TestHeaderIsWhatNumPyDescribes(t *testing.T) {
	header, ok := Header(convert.Float32, []int64{3})
	require.True(t, ok)
	require.Equal(t, npy(1, fmt.Sprintf("%-117s\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }")), header)
	_, ok = Header(convert.BFloat16, nil)
	require.False(t, ok)
}

func TestALoneArrayIsNamedAfterItsFile(t *testing.T) {
	c, err := modeltest.Folder{"embedding.npy": vector}.Read(t, Format, "embedding.npy")
	require.NoError(t, err)
	require.Equal(t, "embedding", c.Tensors[0].Name)
	want := model.Stored{File: "embedding.npy", Offset: int64(len(vector) - 4), Size: 4, Encoding: model.Raw}
	require.Equal(t, &want, c.Tensors[0].Parts[0].Stored)
}

func TestAppendedArraysAreNumbered(t *testing.T) {
	c, err := modeltest.Read(t, Format, slices.Concat(fortran, vector, []byte("padding")))
	require.NoError(t, err)
	require.Len(t, c.Tensors, 2)
	require.Equal(t, "model.1", c.Tensors[1].Name)
	require.EqualValues(t, len(fortran)+len(vector)-4, c.Tensors[1].Parts[0].Stored.Offset)
	require.Equal(t, []byte{1, 0, 2, 0}, modeltest.Bytes(t, c.Tensors[1].Data()))
}

func TestArchive(t *testing.T) {
	for method, encodings := range map[uint16][]string{
		zip.Store:   {"raw", "fortran+big-endian"},
		zip.Deflate: {"deflate", "fortran+big-endian+deflate"},
	} {
		file := npz(t, method, member{"notes.txt", []byte("hi")}, member{"b.npy", vector}, member{"layer/", nil}, member{"layer/a.npy", fortran})
		require.True(t, detect(file, mmapio.Bytes(file)))
		c, err := modeltest.Read(t, Format, file)
		require.NoError(t, err)
		b, _ := ReadArray("b", mmapio.Bytes(vector))
		a, _ := ReadArray("layer/a", mmapio.Bytes(fortran))
		modeltest.RequireSameTensors(t, []*model.Tensor{b, a}, c.Tensors)
		for i, tensor := range c.Tensors {
			require.Equal(t, encodings[i], tensor.Parts[0].Stored.Encoding)
			require.NoError(t, tensor.Parts[0].Stored.Verify())
		}
		require.Len(t, c.Files, 1)
		require.Equal(t, "hi", string(modeltest.Bytes(t, c.Files[0].Data)))
	}
}

func TestDamagedArchives(t *testing.T) {
	_, err := modeltest.Read(t, Format, npz(t, zip.Deflate, member{"short.npy", vector[:len(vector)-1]}))
	require.ErrorContains(t, err, `array "short.npy": the file is cut off`)

	file := npz(t, zip.Store, member{"w.npy", vector})
	cut := file[:len(file)-10]
	require.True(t, detect(cut, mmapio.Bytes(cut)))
	_, err = modeltest.Read(t, Format, cut)
	require.ErrorContains(t, err, "cut off")

	other := npz(t, zip.Store, member{"notes.txt", nil})
	require.False(t, detect(other, mmapio.Bytes(other)))
}

func FuzzRead(f *testing.F) {
	modeltest.Fuzz(f, Format, vector, fortran, npz(f, zip.Store, member{"a.npy", fortran}), npz(f, zip.Deflate, member{"a.npy", vector}))
}

func TestUntypedPairsAreBFloat16(t *testing.T) {
	array := npy(1, dict("'|V2'", "False", "(1,)"), 0x80, 0x3f)
	for _, file := range [][]byte{array, npz(t, zip.Store, member{"w.npy", array})} {
		c, err := modeltest.Read(t, Format, file)
		require.NoError(t, err)
		require.Equal(t, convert.BFloat16, c.Tensors[0].DType())
		require.Contains(t, c.Origin.Notices[0], "read as bfloat16")
	}
}
