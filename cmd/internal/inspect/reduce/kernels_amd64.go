//go:build !noasm

package reduce

import (
	"math"
	"slices"

	"golang.org/x/sys/cpu"
)

// vectorElements divides the number of values that the assembly is given.
const vectorElements = 16

var hasVectors = cpu.X86.HasAVX2 && cpu.X86.HasFMA

// vectorized returns how many of the values the assembly takes.
func vectorized(values []float64) int {
	if !hasVectors {
		return 0
	}
	return len(values) &^ (vectorElements - 1)
}

func extentOf(values []float64) extent {
	n := vectorized(values)
	e := portableExtent(values[n:])
	if n > 0 {
		e = e.join(extentAVX2(values[:n]))
	}
	return e
}

func spread(bins []byte, values []float64, mean, scale, first float64) float64 {
	n := vectorized(values)
	squares := portableSpread(bins[n:], values[n:], mean, scale, first)
	if n > 0 {
		squares += spreadAVX2(bins[:n], values[:n], mean, scale, first)
	}
	return squares
}

func tally(counts []int64, bins []byte, first byte) {
	// The assembly takes whole vectors, and counts in bytes.
	if !hasVectors || len(bins)%32 != 0 || len(bins) == 0 || len(bins)/32 > math.MaxUint8 {
		portableTally(counts, bins, first)
		return
	}
	for group := range slices.Chunk(counts, 4) {
		found := tallyAVX2(bins, first)
		for i := range group {
			group[i] += found[i]
		}
		first += 4
	}
}

func gapsOf(a, b []float64) Gaps {
	n := vectorized(a)
	g := portableGaps(a[n:], b[n:])
	if n > 0 {
		g = g.Join(gapsAVX2(a[:n], b[:n]))
	}
	return g
}

//go:noescape
func extentAVX2(values []float64) (e extent)

//go:noescape
func spreadAVX2(bins []byte, values []float64, mean, scale, first float64) (squares float64)

//go:noescape
func tallyAVX2(bins []byte, first byte) (counts [4]int64)

//go:noescape
func gapsAVX2(a, b []float64) (g Gaps)
