package tree

import (
	"encoding/binary"
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs/internal/draft"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func float32s(values ...float32) string {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return string(data)
}

func converted(data []byte, from, to convert.DType) []byte {
	converter, _ := convert.New(from, to)
	_, srcBytes, dstBytes := converter.Step()
	result := make([]byte, len(data)/srcBytes*dstBytes)
	converter.Convert(result, data)
	return result
}

// ramp returns a tensor of finite values.
func ramp(dtype convert.DType, elements int) *model.Tensor {
	values := make([]float32, elements)
	for i := range values {
		values[i] = float32(math.Sin(float64(i)))
	}
	data := converted([]byte(float32s(values...)), convert.Float32, dtype)
	return model.NewTensor("w", dtype, []int64{int64(elements / 256), 256}, mmapio.Bytes(data))
}

// patch opens a file, writes into it, and closes it.
func (u user) patch(name string, off int64, data string) error {
	node := u.lookup(name)
	require.NoError(u.t, node.Open(true))
	defer node.Close()
	require.NoError(u.t, node.Write([]byte(data), off))
	return node.Acknowledge()
}

func TestValuesAreRoundedOnceHoweverTheWritesAreCut(t *testing.T) {
	const elements = 600 * 256 // more than one chunk
	for _, dtype := range []convert.DType{convert.BFloat16, convert.Q8_0, convert.Q4K} {
		tensor := ramp(dtype, elements)
		rapid.Check(t, func(r *rapid.T) {
			u := newUser(t, ReadWrite, tensor)
			stored := modeltest.Bytes(t, tensor.Data())
			name := rapid.SampledFrom([]string{".as/float32/w.bin", ".npy/w.npy"}).Draw(r, "name")
			file := []byte(u.read(name))
			header := len(file) - 4*elements
			node := u.lookup(name)
			require.NoError(r, node.Open(true))
			defer node.Close()
			for range 3 {
				first := rapid.SampledFrom([]int{0, 700, 512*256 - 2, elements - 4}).Draw(r, "first")
				value := rapid.Float32Range(2, 3).Draw(r, "value")
				start := header + 4*first
				copy(file[start:], float32s(value, -value, value, 5))
				// A mapping writes whole pages, and dd cuts anywhere.
				from := max(start-rapid.IntRange(0, 5000).Draw(r, "before"), 0)
				cut := start + rapid.IntRange(0, 16).Draw(r, "cut")
				require.NoError(r, node.Write(file[from:cut], int64(from)))
				require.NoError(r, node.Write(file[cut:min(start+5000, len(file))], int64(cut)))
				require.NoError(r, node.Acknowledge())

				block := dtype.Block()
				for b := first / block.Elements; b <= (first+3)/block.Elements; b++ {
					values := file[header+4*b*block.Elements:][:4*block.Elements]
					copy(stored[b*block.Bytes:], converted(values, convert.Float32, dtype))
				}
				require.True(r, string(stored) == u.read("w.bin"))
			}
		})
	}
}

func TestUnchangedValuesKeepTheirBitsInANarrowerView(t *testing.T) {
	u := newUser(t, ReadWrite, model.NewTensor("w", convert.Float32, []int64{2}, mmapio.Bytes([]byte(float32s(0.1, 0.2)))))
	const name = ".as/float16/w.bin"
	u.write(name, u.read(name))
	require.Empty(t, u.list(".staging"))
	u.write(name, u.read(name)[:2]+"\x00\x3e")
	require.Equal(t, float32s(0.1, 1.5), u.read("w.bin"))
}

func TestDraftLeavesAnotherWritersValuesAlone(t *testing.T) {
	u := newUser(t, ReadWrite, bfloat16s(1)...)
	u.write("w0.bin", asBFloat16)
	node := u.lookup(".as/float32/w0.bin")
	require.NoError(t, node.Open(true))
	defer node.Close()
	require.NoError(t, u.patch("w0.bin", 2, "\x80\x40"))
	require.Equal(t, float32s(1.5, -2), string(modeltest.Bytes(t, node.Data)))
	require.NoError(t, node.Write([]byte(float32s(1, -2)), 0))
	require.NoError(t, node.Acknowledge())
	require.Equal(t, float32s(1, 4), u.read(".as/float32/w0.bin"))
}

func TestWriteToAViewOfARevertedTensorIsNotAcknowledged(t *testing.T) {
	const name = ".as/float32/w0.bin"
	u := newUser(t, ReadWrite, bfloat16s(1)...)
	original := u.read("w0.bin")
	node := u.lookup(name)
	require.NoError(t, node.Open(true))
	defer node.Close()
	require.NoError(t, node.Write([]byte(float32s(64)), 0))
	require.NoError(t, node.Acknowledge())
	require.NoError(t, u.Remove(".staging/w0.bin"))

	require.NoError(t, node.Write([]byte(float32s(32)), 0))
	require.ErrorIs(t, node.Acknowledge(), mmapio.ErrChanged)
	require.Equal(t, original, u.read("w0.bin"))
	require.Empty(t, u.Area.Incomplete())

	require.NoError(t, u.patch(name, 0, float32s(32)))
	require.Equal(t, float32s(32), u.read(name)[:4])
}

func TestWhatATensorCannotTakeIsKeptUntilItIsCorrected(t *testing.T) {
	const name = ".as/float32/w.bin"
	half := model.NewTensor("w", convert.Float16, []int64{2}, mmapio.Bytes([]byte(asFloat16)))
	u := newUser(t, ReadWrite, half)
	require.ErrorIs(t, u.patch(name, 0, float32s(1, 1e9)), draft.ErrUnfit)
	require.Equal(t, float32s(1, 1e9), u.read(name))
	_, err := u.Changes(nil)
	require.ErrorContains(t, err, "at element 1")
	require.ErrorContains(t, err, "--allow overflow")
	changes, err := u.Changes(model.Allowed{model.Overflow})
	require.NoError(t, err)
	require.Len(t, changes, 1)
	require.Equal(t, "\x00\x3c\xff\x7b", string(modeltest.Bytes(t, changes[0].Data)), "1 and 65504")

	require.NoError(t, u.patch(name, 4, float32s(2)))
	require.Equal(t, []string{"w.bin"}, u.list(".staging"))
	require.Equal(t, "\x00\x3c\x00\x40", u.read("w.bin"))

	u.write(name, float32s(7))
	_, err = u.Changes(model.AllLosses())
	require.ErrorContains(t, err, "it has 4 bytes, and float32 of shape [2] takes 8")
	require.ErrorIs(t, u.patch(name, 4, float32s(8, 9)), draft.ErrUnfit)
	require.Equal(t, float32s(7, 8, 9), u.read("w.float32.draft"))
	require.NoError(t, u.Remove("w.float32.draft"))
	require.Equal(t, float32s(1, 2), u.read(name))

	u = newUser(t, ReadWrite, ramp(convert.Q8_0, 256))
	require.ErrorIs(t, u.patch(name, 4*40, float32s(float32(math.NaN()))), convert.ErrNotFinite)
	_, err = u.Changes(model.AllLosses())
	require.ErrorContains(t, err, "block that starts at element 32")
}

func TestAKeptDraftDoesNotUndoALaterWrite(t *testing.T) {
	u := newUser(t, ReadWrite, model.NewTensor("w", convert.Float16, []int64{2}, mmapio.Zeros(4)))
	require.ErrorIs(t, u.patch(".as/float32/w.bin", 0, float32s(0.1, 1e9)), draft.ErrUnfit)
	_, err := u.Changes(model.Allowed{model.Overflow})
	require.NoError(t, err)

	u.write("w.bin", "\x00\x44\x00\x44")
	_, err = u.Changes(model.AllLosses())
	require.ErrorContains(t, err, "changed in another way since; correct it, or remove w.float32.draft")
}

func TestOnlyPlainViewsOfPlainWeightsTakeWrites(t *testing.T) {
	tensors := []*model.Tensor{
		ramp(convert.BFloat16, 256),
		model.NewTensor("a.weight", convert.Float8E4M3FN, []int64{1, 1}, mmapio.Zeros(1)),
		model.NewTensor("a.weight_scale", convert.Float32, nil, mmapio.Zeros(4)),
	}
	u := newUser(t, ReadWrite, tensors...)
	for _, name := range []string{
		".as/float32/w.json", ".as/q8_0/w.bin", ".as/float32/.npy/w.npy", ".slice/:/.as/float32/w.bin",
		".as/float32/a.weight.bin", ".npy/a.weight.npy",
	} {
		require.Equal(t, syscall.EROFS, u.lookup(name).Open(true), name)
	}
	require.Equal(t, syscall.EROFS, newUser(t, Staged, tensors...).lookup(".npy/w.npy").Open(true))
}
