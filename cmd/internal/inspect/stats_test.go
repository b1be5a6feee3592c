package inspect

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

func TestOneOddTensorDoesNotStopTheRest(t *testing.T) {
	broadcast := model.NewTensor("w", convert.Int8, []int64{1 << 60}, mmapio.Zeros(1<<60))
	broadcast.Parts[0].Stored = &model.Stored{Repeated: mmapio.Zeros(1)}
	var done, total int64
	all, err := Measure([]*model.Tensor{
		model.NewTensor("w", convert.Int8, []int64{1}, mmapio.Broken(1, errors.New("bad digest"))),
		vector(convert.Unknown("x"), int8(1)), broadcast, vector(convert.Int8, int8(1), 3),
	}, nil, func(d, t int64) { done, total = d, t })
	require.NoError(t, err)
	require.Equal(t, []bool{true, false}, []bool{all[0].Damaged, all[1].Damaged})
	for i, cause := range []string{"bad digest", "unknown:x", "over the limit"} {
		require.Contains(t, all[i].Error, cause)
	}
	require.EqualValues(t, 2, *all[3].Mean)
	require.Equal(t, total, done)
}

func TestEndlessBroadcastsAreNotCompared(t *testing.T) {
	broadcast := model.NewTensor("w", convert.Int8, []int64{1 << 60}, mmapio.Zeros(1<<60))
	broadcast.Parts[0].Stored = &model.Stored{Repeated: mmapio.Zeros(1)}
	c := model.Of(broadcast)
	_, err := Compare(c, c, nil)
	require.ErrorContains(t, err, "over the limit")
}

func TestAFileThatChangesIsNotCalledDamaged(t *testing.T) {
	changing := model.NewTensor("w", convert.Int8, []int64{1}, mmapio.Broken(1, mmapio.ErrChanged))
	_, err := Verify(model.Of(changing), func(_, _ int64) {})
	require.ErrorIs(t, err, mmapio.ErrChanged)
}

func TestAPartialLastBlockCounts(t *testing.T) {
	for dtype, size := range map[convert.DType]int64{convert.Float6E2M3FN: 4, convert.Float4E2M1FN: 3} {
		all, err := Measure([]*model.Tensor{model.NewTensor("w", dtype, []int64{5}, mmapio.Zeros(size))}, nil, func(_, _ int64) {})
		require.NoError(t, err)
		require.EqualValues(t, 5, all[0].Zeros, all[0].Error)
	}
}

func TestANetworkThatIsAwayEndsTheWork(t *testing.T) {
	_, err := Measure([]*model.Tensor{model.NewTensor("w", convert.Int8, []int64{1}, mmapio.Broken(1, mmapio.ErrTemporary))}, nil, func(_, _ int64) {})
	require.ErrorIs(t, err, mmapio.ErrTemporary)
}

func TestASurveyFoldsNamesAndReadsNoData(t *testing.T) {
	c := holding(sparse(1<<40, []int64{2}, 5))
	for _, name := range []string{
		"l.0.e.0.w", "l.0.e.1.w", "l.1.e.0.w", "l.1.e.1.w", "fc1", "fc2", "x_1/k", "x_2/k", "v.01", "n.0", "n.2", "n.4", "n.6", "n.8", "7",
	} {
		c.Tensors = append(c.Tensors, model.NewTensor(name, convert.Int8, []int64{1}, mmapio.Broken(1, errors.New("it was read"))))
	}
	overview, err := Survey(c)
	require.NoError(t, err)
	var names []string
	for _, group := range overview.Groups {
		names = append(names, group.Name)
	}
	require.Equal(t, []string{"w", "l.[0-1].e.[0-1].w", "fc1", "fc2", "x_[1-2]/k", "v.01", "n.[0,2,...,8]", "7"}, names)
	require.Equal(t, Totals{Tensors: 16, Parameters: 16, Bytes: 27}, overview.Totals)
}
