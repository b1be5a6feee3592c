package step

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func rank(t require.TestingT, c *model.Model, r, n int64) *model.Model {
	share, err := ParseShare(fmt.Sprintf("%d-of-%d", r, n))
	require.NoError(t, err)
	viewed, err := takeShare(c, share)
	require.NoError(t, err)
	return viewed
}

func TestRanksJoinedAreTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows, ranks := rapid.Int64Range(0, 20).Draw(t, "rows"), rapid.Int64Range(1, 9).Draw(t, "ranks")
		tensor := modeltest.Random("w", rapid.SampledFrom([]convert.DType{convert.Int16, convert.Q4_1}).Draw(t, "dtype"), rows, 32)
		var shares []mmapio.Source
		for r := range ranks {
			share := rank(t, holding(tensor), r, ranks).Tensors[0]
			require.Equal(t, []int64{(rows + ranks - 1 - r) / ranks, 32}, share.Shape)
			shares = append(shares, share.Data())
		}
		requireContent(t, content(t, tensor.Data()), mmapio.Join(shares...))
	})
}

func TestWhatCannotBeSplitIsWholeForEveryRank(t *testing.T) {
	c := holding(
		modeltest.Random("scalar", convert.Float32), randomMatrix(model.SparseCOO, 6, 6),
		modeltest.Random("only the first share is whole blocks", convert.Float4E2M1FN, 4),
		modeltest.Random("no share is", convert.Q8_0, 64),
	)
	for r := range int64(3) {
		for i, tensor := range rank(t, c, r, 3).Tensors {
			require.Same(t, c.Tensors[i], tensor)
		}
	}
}

func TestParseShareSaysWhatIsWrong(t *testing.T) {
	for _, text := range []string{"", "1", "0-of-0", "-1-of-2", "a-of-2", "0-of-99999999999", "0-of-2-of-3"} {
		_, err := ParseShare(text)
		require.ErrorContains(t, err, "R-of-N", text)
	}
	_, err := ParseShare("4-of-4")
	require.ErrorContains(t, err, "the last is 3-of-4")
}

func FuzzShare(f *testing.F) {
	f.Add("1-of-3")
	f.Add("2147483646-of-2147483647")
	c := holding(samples()...)
	f.Fuzz(func(t *testing.T, text string) {
		if share, err := ParseShare(text); err == nil {
			viewed := rank(t, c, share.rank, share.ranks)
			require.Len(t, viewed.Tensors, len(c.Tensors))
			require.NoError(t, viewed.Validate())
		}
	})
}
