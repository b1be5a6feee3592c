package reduce

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// quarters are small enough that their sums and products are exact in any order.
func quarters(n int) *rapid.Generator[[]float64] {
	return rapid.SliceOfN(rapid.Map(rapid.IntRange(-32, 31), func(i int) float64 { return float64(i) / 4 }), n, n)
}

func TestKernelsEqualThePortableOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(0, 70).Draw(t, "length")
		a, b := quarters(n).Draw(t, "a"), quarters(n).Draw(t, "b")
		require.Equal(t, portableExtent(a), extentOf(a))
		require.Equal(t, portableGaps(a, b), GapsOf(a, b))
		want, got := make([]byte, n), make([]byte, n)
		require.Equal(t, portableSpread(want, a, 0.5, 1, -8), spread(got, a, 0.5, 1, -8))
		require.Equal(t, want, got)
		if n > 0 {
			a[rapid.IntRange(0, n-1).Draw(t, "at")] = rapid.SampledFrom([]float64{math.NaN(), math.Inf(-1)}).Draw(t, "odd")
			require.False(t, Finite(extentOf(a).sum) || Finite(GapsOf(a, b).Sum) || Finite(GapsOf(b, a).Sum))
		}
	})
}

func TestTallyEqualsThePortableOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, first := 16*rapid.IntRange(0, batchValues/16).Draw(t, "length"), rapid.ByteMax(MaxBins-1).Draw(t, "first")
		bins := rapid.SliceOfN(rapid.ByteMax(MaxBins-1), n, n).Draw(t, "bins")
		want, got := make([]int64, MaxBins-first), make([]int64, MaxBins-first)
		portableTally(want, bins, first)
		tally(got, bins, first)
		require.Equal(t, want, got)
	})
}

func TestPiecesInAnyOrderGiveAnExactHistogram(t *testing.T) {
	number := rapid.OneOf(rapid.Float64Range(-1, 1), rapid.Float64Range(1000, 1001), rapid.Float64Range(-1e30, 1e30), rapid.Just(0.0))
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(rapid.SliceOfN(rapid.Map(number, func(v float64) float64 { return float64(float32(v)) }), 1, 40), 1, 4).Draw(t, "pieces")
		zeros := rapid.IntRange(0, 2).Draw(t, "zeros")
		var added, merged Summary
		for i, piece := range pieces {
			var part Summary
			part.Add(pieces[len(pieces)-1-i])
			merged.Merge(&part)
			added.Add(piece)
		}
		added.Add(make([]float64, zeros))
		merged.AddZeros(int64(zeros))
		all := append(slices.Concat(pieces...), make([]float64, zeros)...)
		require.Equal(t, added.Histogram, merged.Histogram)
		require.Equal(t, []float64{slices.Min(all), slices.Max(all)}, []float64{merged.Min, merged.Max})
		require.Equal(t, added.Zeros, merged.Zeros)
		for i, count := range added.Histogram.Counts() {
			outside := func(v float64) bool { return v < added.Histogram.Edge(i) || v >= added.Histogram.Edge(i+1) }
			require.Len(t, slices.DeleteFunc(slices.Clone(all), outside), int(count))
		}
	})
}

func TestNoNumberIsLost(t *testing.T) {
	odd := rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.MaxFloat64, -math.MaxFloat64, -5e-324, 5e-324, 0})
	rapid.Check(t, func(t *rapid.T) {
		var s Summary
		var want int64
		for _, piece := range rapid.SliceOf(rapid.SliceOf(rapid.OneOf(odd, rapid.Float64()))).Draw(t, "pieces") {
			s.Add(piece)
			want += int64(len(piece))
		}
		got := s.NaN + s.Inf
		for _, count := range s.Histogram.Counts() {
			got += count
		}
		require.Equal(t, []int64{want, want}, []int64{got, s.Count + s.NaN + s.Inf})
	})
}

func TestASmallDeviationSurvivesALargeMean(t *testing.T) {
	var s Summary
	s.Add(slices.Repeat([]float64{1e9 - 1, 1e9 + 1}, 5000))
	require.InDelta(t, 1, s.Deviation(), 1e-9)
	s.Add([]float64{2e9})
	require.InDelta(t, 1e9, s.Without(2e9, 1).Mean, 1e-3)
}

func BenchmarkSummary(b *testing.B) {
	values := make([]float64, batchValues)
	for i := range values {
		values[i] = rand.NormFloat64()
	}
	b.SetBytes(4 * batchValues)
	var s Summary
	for b.Loop() {
		s.Add(values)
	}
}
