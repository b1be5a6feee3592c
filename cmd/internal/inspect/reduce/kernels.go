// Package reduce sums up runs of numbers in one pass, in pieces that can be merged.
package reduce

import (
	"bytes"
	"math"
)

// extent is what a first look at some values finds. Its sum is not finite unless they all are.
type extent struct {
	min, max, sum float64
	zeros         int64
}

func (e extent) join(other extent) extent {
	return extent{min(e.min, other.min), max(e.max, other.max), e.sum + other.sum, e.zeros + other.zeros}
}

func portableExtent(values []float64) extent {
	e := extent{min: math.Inf(1), max: math.Inf(-1)}
	for _, v := range values {
		e.min, e.max, e.sum = min(e.min, v), max(e.max, v), e.sum+v
		if v == 0 {
			e.zeros++
		}
	}
	return e
}

// portableSpread returns the sum of squared deviations from mean, and sets bins[i] to floor(values[i]*scale) - first.
func portableSpread(bins []byte, values []float64, mean, scale, first float64) (squares float64) {
	for i, v := range values {
		squares += (v - mean) * (v - mean)
		bins[i] = byte(int(math.Floor(v*scale) - first))
	}
	return squares
}

// portableTally adds to counts[i] how many of the bins are first+i. The library
// counts many bytes at a time, so a pass for each beats an increment for each value.
func portableTally(counts []int64, bins []byte, first byte) {
	for i := range counts {
		counts[i] += int64(bytes.Count(bins, []byte{first + byte(i)}))
	}
}

// Gaps holds the sums from which the distances between two vectors a and b follow.
type Gaps struct {
	// Max and Sum are of |a-b|, and Squares is the sum of (a-b)².
	Max, Sum, Squares float64
	// AA, BB and AB are dot products.
	AA, BB, AB float64
}

// Join returns the gaps of both pieces together.
func (g Gaps) Join(other Gaps) Gaps {
	return Gaps{max(g.Max, other.Max), g.Sum + other.Sum, g.Squares + other.Squares, g.AA + other.AA, g.BB + other.BB, g.AB + other.AB}
}

// GapsOf compares vectors of one length. Sum is not finite unless all their values are.
func GapsOf(a, b []float64) Gaps { return gapsOf(a, b[:len(a)]) }

func portableGaps(a, b []float64) (g Gaps) {
	for i, u := range a {
		v := b[i]
		gap := math.Abs(u - v)
		g.Max, g.Sum, g.Squares = max(g.Max, gap), g.Sum+gap, g.Squares+gap*gap
		g.AA, g.BB, g.AB = g.AA+u*u, g.BB+v*v, g.AB+u*v
	}
	return g
}
