package torchsla

import (
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func encode(values any) []byte {
	data, _ := binary.Append([]byte{}, binary.LittleEndian, values)
	return data
}

func vector[T any](name string, dtype convert.DType, values ...T) *model.Tensor {
	return model.NewTensor(name, dtype, []int64{int64(len(values))}, mmapio.Bytes(encode(values)))
}

func indices(name string, values ...int64) *model.Tensor {
	return vector(name, convert.Int64, values...)
}

func coo(size int64, values []float32, coords ...int64) []*model.Tensor {
	return []*model.Tensor{{Name: MatrixName, Shape: []int64{size, size}, Layout: model.SparseCOO, Parts: []model.Part{
		{Role: "values", DType: convert.Float32, Data: mmapio.Bytes(encode(values))},
		{Role: "coords", DType: convert.Int64, Data: mmapio.Bytes(encode(coords))},
	}}}
}

func wholeSave() *model.Container {
	return &model.Container{
		Tensors: []*model.Tensor{
			indices("col_indices", 2, 0), indices("row_indices", 0, 1), indices("shape", 3, 3), vector[float32]("values", convert.Float32, 5, 6),
		},
		Metadata: model.Metadata{
			{Key: "author", Value: "someone"}, {Key: "format", Value: "sparse_tensor"}, {Key: "version", Value: "1.0"},
			{Key: "sparse_dim_0", Value: "0"}, {Key: "sparse_dim_1", Value: "1"}, {Key: "dtype", Value: "torch.float32"},
		},
	}
}

// partitionedSave has rows 2 and 0 in one partition, with a placeholder for row 1, which the other owns.
func partitionedSave() *model.Container {
	return &model.Container{
		Tensors: []*model.Tensor{
			vector[float32]("partition_0.values", convert.Float32, 5, 0, 6), indices("partition_0.row_indices", 0, 2, 1),
			indices("partition_0.col_indices", 2, 2, 0), indices("partition_0.owned_nodes", 2, 0), indices("partition_0.local_to_global", 2, 0, 1),
			vector[float32]("partition_1.values", convert.Float32, 7), indices("partition_1.row_indices", 0),
			indices("partition_1.col_indices", 0), indices("partition_1.owned_nodes", 1), indices("partition_1.local_to_global", 1),
		},
		Metadata: model.Metadata{
			{Key: "format", Value: "dsparse_tensor"}, {Key: "shape", Value: []any{int64(3), int64(3)}}, {Key: "num_partitions", Value: int64(2)},
		},
	}
}

func replacing(c *model.Container, tensors ...*model.Tensor) *model.Container {
	for _, t := range tensors {
		c.Tensors[slices.IndexFunc(c.Tensors, func(old *model.Tensor) bool { return old.Name == t.Name })] = t
	}
	return c
}

func TestASaveBecomesAMatrixAndBack(t *testing.T) {
	matrix := Matrix(wholeSave())
	modeltest.RequireSameTensors(t, coo(3, []float32{5, 6}, 0, 1, 2, 0), matrix.Tensors)
	require.Equal(t, model.Metadata{{Key: "author", Value: "someone"}}, matrix.Metadata)

	save := Lower(matrix)
	modeltest.RequireSameTensors(t, wholeSave().Tensors, save.Tensors)
	require.Equal(t, wholeSave().Metadata, save.Metadata)
}

func TestTensorsBesideASaveStay(t *testing.T) {
	c, rhs := wholeSave(), indices("rhs", 1)
	c.Tensors = append(c.Tensors, rhs)
	require.Equal(t, []*model.Tensor{rhs}, Matrix(c).Tensors[1:])
}

func TestNarrowIndicesAreWidenedAtAnyOffset(t *testing.T) {
	narrow, wide := make([]int16, 3*batch), make([]int64, 3*batch)
	for i := range narrow {
		narrow[i], wide[i] = int16(i-batch), int64(i-batch)
	}
	want, got := encode(wide), asInt64(vector("", convert.Int16, narrow...).Parts[0])
	rapid.Check(t, func(r *rapid.T) {
		from := rapid.IntRange(0, len(want)).Draw(r, "from")
		to := rapid.IntRange(from, len(want)).Draw(r, "to")
		require.Equal(r, want[from:to], modeltest.Bytes(t, mmapio.Slice(got, int64(from), int64(to-from))))
	})
	require.Equal(t, encode(int64(255)), modeltest.Bytes(t, asInt64(vector[uint8]("", convert.Uint8, 255).Parts[0])))
}

func TestOtherContainersAreUnchanged(t *testing.T) {
	for name, c := range map[string]*model.Container{
		"empty":             {},
		"no format":         {Tensors: wholeSave().Tensors},
		"no tensors":        {Metadata: wholeSave().Metadata},
		"batched":           replacing(wholeSave(), modeltest.Random("values", convert.Float32, 4, 2)),
		"lengths differ":    replacing(wholeSave(), indices("row_indices", 0)),
		"float indices":     replacing(wholeSave(), modeltest.Random("row_indices", convert.Float64, 2)),
		"negative shape":    replacing(wholeSave(), indices("shape", 3, -3)),
		"name taken":        wholeSave().WithTensors(append(wholeSave().Tensors, indices(MatrixName))),
		"partition missing": partitionedSave().WithTensors(partitionedSave().Tensors[:5]),
		"dtypes differ":     replacing(partitionedSave(), indices("partition_1.values", 7)),
		"too few coords":    {Tensors: coo(3, []float32{1}, 0)},
	} {
		require.Same(t, c, Matrix(c), name)
		require.Same(t, c, Lower(c), name)
	}
}

func TestPartitionsAreGathered(t *testing.T) {
	matrix := Matrix(partitionedSave())
	modeltest.RequireSameTensors(t, coo(3, []float32{5, 6, 7}, 2, 0, 1, 1, 2, 1), matrix.Tensors)
	require.Empty(t, matrix.Metadata)
}

func TestPlaceholdersAreSkippedAcrossBatches(t *testing.T) {
	var values, owned []float32
	var rows []int64
	for i := range 4 * batch {
		if values, rows = append(values, float32(i)), append(rows, 2); i < batch || i > 2*batch && i%3 == 0 {
			rows[i], owned = 0, append(owned, float32(i))
		}
	}
	matrix := Matrix(replacing(partitionedSave(), vector("partition_0.values", convert.Float32, values...),
		indices("partition_0.row_indices", rows...), indices("partition_0.col_indices", rows...)))
	axis := append(slices.Repeat([]int64{2}, len(owned)), 1)
	modeltest.RequireSameTensors(t, coo(3, append(owned, 7), slices.Repeat(axis, 2)...), matrix.Tensors)
	require.Equal(t, encode(owned)[4*batch+1:][:6], modeltest.Bytes(t, mmapio.Slice(matrix.Tensors[0].Data(), 4*batch+1, 6)))
}

func TestDamagedPartitionsFailWhenRead(t *testing.T) {
	reads := 0
	unreadable := model.NewTensor("partition_1.row_indices", convert.Int64, []int64{1}, mmapio.Func(8, func([]byte, int64) error {
		reads++
		return io.ErrClosedPipe
	}))
	matrix := Matrix(replacing(partitionedSave(), unreadable)).Tensors[0]
	require.Zero(t, reads)
	_, err := mmapio.ReadAll(matrix.Data())
	require.ErrorIs(t, err, io.ErrClosedPipe)

	matrix = Matrix(replacing(partitionedSave(), indices("partition_1.col_indices", 1))).Tensors[0]
	_, err = mmapio.ReadAll(matrix.Part("coords").Data)
	require.ErrorContains(t, err, `index 1 lies outside tensor "partition_1.local_to_global"`)
}

func TestPartition(t *testing.T) {
	second, ok, err := Partition(partitionedSave(), 1, 2)
	require.NoError(t, err)
	require.True(t, ok)
	modeltest.RequireSameTensors(t, []*model.Tensor{
		vector[float32]("values", convert.Float32, 7), indices("row_indices", 0), indices("col_indices", 0),
		indices("owned_nodes", 1), indices("local_to_global", 1),
	}, second.Tensors)

	_, ok, err = Partition(partitionedSave(), 0, 3)
	require.True(t, ok)
	require.ErrorContains(t, err, ".rank/R-of-2")

	for _, c := range []*model.Container{wholeSave(), second} {
		_, ok, err = Partition(c, 0, 2)
		require.NoError(t, err)
		require.False(t, ok)
	}
}
