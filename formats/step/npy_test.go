package step

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/numpy"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func requireNpy(t *testing.T, want, tensor *model.Tensor, part int) {
	t.Helper()
	file, ok := Npy(tensor, part)
	require.True(t, ok)
	got, err := numpy.ReadArray(want.Name, file)
	require.NoError(t, err)
	modeltest.RequireSameTensors(t, []*model.Tensor{want}, []*model.Tensor{got})
}

func TestNpyKeepsNumPysTypesAndWidensTheRest(t *testing.T) {
	for _, tensor := range []*model.Tensor{modeltest.Random("w", convert.Float16), modeltest.Random("w", convert.Bool, 2, 0)} {
		requireNpy(t, tensor, tensor, Whole)
	}
	for _, tensor := range []*model.Tensor{
		modeltest.Random("w", convert.BFloat16, 3), modeltest.Random("w", convert.Q6K, 2, 256), randomMX(convert.Float4E2M1FN, 32, 2, 32),
	} {
		requireNpy(t, as(tensor, convert.Float32), tensor, Whole)
	}
	_, ok := Npy(model.NewTensor("w", convert.Unknown("x"), nil, mmapio.Zeros(1)), Whole)
	require.False(t, ok)
}

func TestNpyOfASparseTensorIsItsParts(t *testing.T) {
	tensor := cooTensor(randomPart("values", convert.BFloat16, 2), []int64{4, 4}, 0, 3, 1, 2)
	_, ok := Npy(tensor, Whole)
	require.False(t, ok)
	requireNpy(t, model.NewTensor("w", convert.Float32, []int64{2}, as(tensor, convert.Float32).Data()), tensor, 0)
	requireNpy(t, model.NewTensor("w", convert.Int64, []int64{4}, tensor.Parts[1].Data), tensor, 1)
}

func TestNpyDataIsAlignedAndAPlainRange(t *testing.T) {
	tensor := onDisk(t, modeltest.Random("w", convert.Int32, 5, 7))
	file, _ := Npy(tensor, Whole)
	start := file.Size() - tensor.Size()
	require.Zero(t, start%64)
	extent, ok := mmapio.Locate(file, start)
	require.True(t, ok)
	require.Equal(t, tensor.Size(), extent.Length)
}
