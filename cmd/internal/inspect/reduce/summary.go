package reduce

import (
	"math"
	"slices"
)

// Moments describe a set of finite numbers.
type Moments struct {
	Count int64
	Mean  float64
	// Squares is the sum of the squared deviations from the mean.
	Squares float64
}

// Join returns the moments of both sets together, by the formula of Chan, Golub and LeVeque.
func (m Moments) Join(other Moments) Moments {
	if m.Count == 0 {
		return other
	}
	count, step := m.Count+other.Count, other.Mean-m.Mean
	share := float64(other.Count) / float64(count)
	return Moments{count, m.Mean + step*share, m.Squares + other.Squares + step*step*share*float64(m.Count)}
}

// Without returns the moments with so many copies of a value taken out. Some number must remain.
func (m Moments) Without(value float64, copies int64) Moments {
	rest := m.Join(Moments{Count: -copies, Mean: value})
	rest.Squares = max(rest.Squares, 0)
	return rest
}

// Deviation returns the standard deviation, as numpy.std does.
func (m Moments) Deviation() float64 { return math.Sqrt(m.Squares / float64(m.Count)) }

// Summary describes a set of numbers. All but NaN and Inf concern the finite ones. The zero value is empty.
type Summary struct {
	Moments
	Min, Max        float64
	Zeros, NaN, Inf int64
	Histogram       Histogram
}

// batchValues is how many values are looked at twice, while they are in the first-level cache.
const batchValues = 2048

// Add takes in values, which it leaves as they are.
func (s *Summary) Add(values []float64) {
	for batch := range slices.Chunk(values, batchValues) {
		if e := extentOf(batch); Finite(e.sum) {
			s.addFinite(batch, e)
		} else {
			s.addAny(batch)
		}
	}
}

// Finite reports whether v is neither NaN nor infinite.
func Finite(v float64) bool { return math.Abs(v) <= math.MaxFloat64 }

func (s *Summary) addAny(values []float64) {
	finite := make([]float64, 0, batchValues)
	for _, v := range values {
		switch {
		case Finite(v):
			finite = append(finite, v)
		case math.IsNaN(v):
			s.NaN++
		default:
			s.Inf++
		}
	}
	if len(finite) > 0 {
		s.addFinite(finite, extentOf(finite))
	}
}

func (s *Summary) addFinite(values []float64, e extent) {
	s.reach(e.min, e.max)
	h, mean := &s.Histogram, e.sum/float64(len(values))
	if e.min == e.max {
		mean = e.min // The sum was rounded, and a constant must have no deviation.
	}
	var bins [batchValues]byte
	squares := spread(bins[:], values, mean, h.scale(), float64(h.first))
	low, high := h.binOf(e.min)-h.first, h.binOf(e.max)-h.first
	tally(h.counts[low:high+1], bins[:len(values)], byte(low))
	s.Moments, s.Zeros = s.Join(Moments{int64(len(values)), mean, squares}), s.Zeros+e.zeros
}

// reach makes room for values from low to high.
func (s *Summary) reach(low, high float64) {
	if s.Count > 0 {
		low, high = min(low, s.Min), max(high, s.Max)
	}
	if s.Count == 0 || low < s.Min || high > s.Max {
		s.Min, s.Max = low, high
		s.Histogram.cover(low, high)
	}
}

// AddZeros takes in so many zeros.
func (s *Summary) AddZeros(count int64) {
	if count > 0 {
		s.reach(0, 0)
		s.Histogram.counts[-s.Histogram.first] += count
		s.Moments, s.Zeros = s.Join(Moments{Count: count}), s.Zeros+count
	}
}

// Merge takes in what another summary has.
func (s *Summary) Merge(other *Summary) {
	s.Zeros, s.NaN, s.Inf = s.Zeros+other.Zeros, s.NaN+other.NaN, s.Inf+other.Inf
	if other.Count > 0 {
		s.reach(other.Min, other.Max)
		s.Histogram.add(&other.Histogram)
		s.Moments = s.Join(other.Moments)
	}
}
