package mmapio

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// sameAs is a digest that keeps all that it is given.
type sameAs struct {
	bytes.Buffer
	want []byte
}

func (d *sameAs) Check() error {
	if !bytes.Equal(d.Bytes(), d.want) {
		return errors.New("damaged")
	}
	return nil
}

func TestCheckedFailsTheReadThatCompletesDamage(t *testing.T) {
	const pieces, pieceSize = 600, 1000
	random := rand.NewChaCha8([32]byte{})
	good := make([]byte, pieces*pieceSize)
	_, _ = random.Read(good)
	bad := bytes.Clone(good)
	bad[12345] ^= 1
	inOrder := make([]int, pieces)
	for i := range inOrder {
		inOrder[i] = i
	}
	for name, order := range map[string][]int{"in order": inOrder, "shuffled": rand.New(random).Perm(pieces)} {
		for _, stored := range [][]byte{good, bad} {
			var fetched int
			src := Checked(Func(int64(len(stored)), func(p []byte, off int64) error {
				fetched += copy(p, stored[off:])
				return nil
			}), func() Digest { return &sameAs{want: good} })
			var err error
			for _, i := range order {
				require.NoError(t, err, name)
				_, err = ReadAll(Slice(src, int64(i)*pieceSize, pieceSize))
			}
			_, later := Head(src, 1)
			if bytes.Equal(stored, good) {
				require.NoError(t, errors.Join(err, later), name)
			} else {
				require.ErrorIs(t, err, ErrCorrupt, name)
				require.ErrorIs(t, later, ErrCorrupt, name)
			}
			if name == "in order" {
				require.Equal(t, len(good)+1, fetched, "nothing is read twice")
			}
		}
	}
}

func TestCheckedTakesAFailedReadForNoDamage(t *testing.T) {
	data, failure := []byte("header and values"), ErrTemporary
	src := Checked(Func(int64(len(data)), func(p []byte, off int64) error {
		if copy(p, data[off:]); off == 0 {
			return failure
		}
		return nil
	}), func() Digest { return &sameAs{want: data} })
	values := Slice(src, 11, 6)
	CheckAfter(src, values.Size())
	_, err := ReadAll(values)
	require.ErrorIs(t, err, ErrTemporary)
	failure = nil
	require.NoError(t, CheckNow(src))
}

func TestATransposedLocalArrayIsCheckedBeforeItsFirstRow(t *testing.T) {
	const side = 2048
	good := sample()[:side*side]
	path := filepath.Join(t.TempDir(), "array")
	require.NoError(t, os.WriteFile(path, good, 0o600))
	file, err := Open(path)
	require.NoError(t, err)
	defer file.Close()
	for want, failure := range map[*[]byte]error{&good: nil, new([]byte): ErrCorrupt} {
		src := Checked(file, func() Digest { return &sameAs{want: *want} })
		row, err := Head(smallCache(t, t.TempDir()).FromColumnMajor(src, 1, side, side), 2)
		if require.ErrorIs(t, err, failure); err == nil {
			require.Equal(t, []byte{good[0], good[side]}, row)
		}
	}
}
