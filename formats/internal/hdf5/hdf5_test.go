package hdf5

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func fixtures(t testing.TB) (files [][]byte) {
	for _, name := range []string{"earliest", "latest"} {
		file, err := os.ReadFile("testdata/" + name + ".h5")
		require.NoError(t, err)
		files = append(files, file)
	}
	return files
}

func named(c *model.Container, name string) *model.Tensor {
	return c.Tensors[slices.IndexFunc(c.Tensors, func(t *model.Tensor) bool { return t.Name == name })]
}

func TestEveryRangeOfEveryLayout(t *testing.T) {
	var want []byte
	for i := range uint16(35) {
		want = le.AppendUint16(want, i)
	}
	for _, file := range fixtures(t) {
		c, err := modeltest.Read(t, Format, slices.Concat(make([]byte, 8192), file, []byte("end")))
		require.NoError(t, err)
		require.Len(t, c.Tensors, 8)
		for _, name := range []string{"group/plain", "big-endian", "soft", "fixed", "growing", "endless", "single"} {
			tensor := named(c, name)
			require.Equal(t, convert.Int16, tensor.DType())
			require.Equal(t, []int64{5, 7}, tensor.Shape)
			for start := range want {
				for end := start + 1; end <= len(want); end += 3 {
					require.Equal(t, want[start:end], modeltest.Bytes(t, mmapio.Slice(tensor.Data(), int64(start), int64(end-start))), name)
				}
			}
		}
		require.ErrorIs(t, mmapio.Err(named(c, "lzf").Data()), errors.ErrUnsupported)
		require.Equal(t, `{"rate": 0.5, "text": "words"}`, string(model.AppendJSON(nil, c.Metadata)))
		var leftOut []string
		for _, omission := range c.Origin.LeftOut {
			leftOut = append(leftOut, omission.Name)
		}
		require.Equal(t, []string{"group/loop", "user block", "trailing bytes"}, leftOut)
	}
}

func TestBytesAfterAKerasArchiveAreNamed(t *testing.T) {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	member, err := archive.Create(kerasWeights)
	require.NoError(t, err)
	_, err = member.Write(fixtures(t)[0])
	require.NoError(t, errors.Join(err, archive.Close()))
	c, err := modeltest.Read(t, Format, append(file.Bytes(), "end"...))
	require.NoError(t, err)
	last := c.Origin.LeftOut[len(c.Origin.LeftOut)-1]
	require.Equal(t, "trailing bytes", last.Name)
	require.Equal(t, "end", string(modeltest.Bytes(t, last.Data)))
}

func TestUnshuffleAnyWidthAndTail(t *testing.T) {
	for width := 1; width <= 8; width++ {
		for size := range 200 {
			want, count := make([]byte, size), size/width
			for i := range want {
				want[i] = byte(255 - i)
			}
			shuffled, got := slices.Clone(want), make([]byte, size)
			for i := range count * width {
				shuffled[i%width*count+i/width] = want[i]
			}
			unshuffle(got, shuffled, width)
			require.Equal(t, want, got, "width %d", width)
		}
	}
}

func TestACutFileIsRefused(t *testing.T) {
	for _, file := range fixtures(t) {
		_, err := modeltest.Read(t, Format, file[:len(file)-1])
		require.ErrorContains(t, err, "cut off")
	}
}

func TestDamageCostsOneTensor(t *testing.T) {
	file := fixtures(t)[1]
	file[bytes.Index(file, []byte("FADB"))+20] ^= 1
	c, err := modeltest.Read(t, Format, file)
	require.NoError(t, err)
	_, err = mmapio.ReadAll(named(c, "fixed").Data())
	require.ErrorIs(t, err, mmapio.ErrCorrupt)
	require.Len(t, modeltest.Bytes(t, named(c, "growing").Data()), 70)
}

func TestAFailedReadIsNotTakenForDamage(t *testing.T) {
	file := fixtures(t)[0]
	_, err := Format.Read(model.Input{Source: mmapio.Func(int64(len(file)), func(p []byte, off int64) error {
		if copy(p, file[off:]) > len(magic) {
			return mmapio.ErrTemporary
		}
		return nil
	})})
	require.ErrorIs(t, err, mmapio.ErrTemporary)
}

func FuzzRead(f *testing.F) {
	trusting := *Format
	trusting.Read = func(in model.Input) (*model.Container, error) { return read(in, true) }
	modeltest.Fuzz(f, &trusting, fixtures(f)...)
}

func FuzzIndex(f *testing.F) {
	shards, format := modeltest.Folder{"a.h5": fixtures(f)[0]}, *Format
	format.Read = func(in model.Input) (*model.Container, error) {
		in.Folder = shards
		return readModel(in)
	}
	modeltest.Fuzz(f, &format, []byte(`{"weight_map": {"/group": ["a.h5"], "x": "a.h5"}}`))
}
