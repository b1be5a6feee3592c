package reduce

import "math"

const (
	// MaxBins is the most bins that a histogram has. It has more than half as many unless its values are too few or too close.
	MaxBins = 16
	// Bins are no narrower than the last place of a float32 of the values' size, and their reciprocal width is finite.
	finestBits, leastExponent = 24, -1000
)

// Histogram counts values in bins whose width is a power of two, and whose edges are multiples of that.
// When the range grows, whole bins merge, so one pass gives exact counts without knowing the range.
type Histogram struct {
	// Whole keeps the width at 1 or more, for integers.
	Whole bool

	// Bin i starts at (first+i) << exponent.
	exponent, bins int
	first          int64
	counts         [MaxBins]int64
}

// cover takes the narrowest bins that reach from low to high, a range that holds all earlier ones.
func (h *Histogram) cover(low, high float64) {
	_, magnitude := math.Frexp(max(-low, high, math.SmallestNonzeroFloat64))
	next := Histogram{Whole: h.Whole, exponent: max(magnitude-finestBits, leastExponent)}
	if h.Whole {
		next.exponent = max(next.exponent, 0)
	}
	if h.bins > 0 {
		next.exponent = max(next.exponent, h.exponent)
	}
	for next.binOf(high)-next.binOf(low) >= MaxBins {
		next.exponent++
	}
	next.first = next.binOf(low)
	next.bins = int(next.binOf(high)-next.first) + 1
	next.add(h)
	*h = next
}

func (h *Histogram) scale() float64 { return math.Ldexp(1, -h.exponent) }

func (h *Histogram) binOf(value float64) int64 { return int64(math.Floor(value * h.scale())) }

// add counts in a histogram whose range h covers.
func (h *Histogram) add(other *Histogram) {
	for i, count := range other.Counts() {
		bin := (other.first+int64(i))>>(h.exponent-other.exponent) - h.first
		// A negative number so small that scaling makes it zero may have had a bin below the first.
		h.counts[max(bin, 0)] += count
	}
}

// Counts returns how many values each bin holds.
func (h *Histogram) Counts() []int64 { return h.counts[:h.bins] }

// Edge returns where bin i starts, and the one before it ends.
func (h *Histogram) Edge(i int) float64 { return math.Ldexp(float64(h.first+int64(i)), h.exponent) }
