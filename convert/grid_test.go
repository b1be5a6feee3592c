package convert

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAScanFindsEveryPointOfEveryGrid(t *testing.T) {
	for to, scheme := range gridSchemes {
		g := scheme.grid()
		for want, point := range scheme.points {
			if g.fourWide {
				point |= point << 32
			}
			r := run{weights: vector{1, 2, 3, 4, 5, 6, 7, 8}}
			for i := range r.values {
				r.values[i] = float32(byte(point>>(8*i))) + 0.25
			}
			for _, kernels := range []*searchKernels{portableSearches, fastestSearches} {
				p := probe{scale: 1, perUnit: 1, limit: math.MaxFloat32}
				kernels.scanGrid(g, &r, &p)
				require.EqualValues(t, 36.0/16, p.floor)
				if g.fourWide {
					require.Equal(t, [2]uint32{uint32(want), uint32(want)}, p.best, to)
				} else {
					require.EqualValues(t, want, min(p.best[0], p.best[1]+uint32(len(scheme.points)/2)), to)
				}
			}
		}
	}
}

func TestGridSearchesKeepZeros(t *testing.T) {
	for to := range gridSchemes {
		for _, v := range requantized(t, to, make([]float32, 256)) {
			require.Zero(t, math.Abs(v), to)
		}
	}
}

func TestTernaryTypesKeepTernaryWeights(t *testing.T) {
	for to, levels := range map[DType][]float32{TQ1_0: {-1, 0, 1}, TQ2_0: {-1, 0, 1}, Q2_0: {-1, 0, 1}, Q1_0: {-1, 1}} {
		random, values := seeded(), slices.Repeat([]float32{0.375}, 1024)
		for i := range values {
			values[i] *= levels[random.IntN(len(levels))]
		}
		assert.Zero(t, relativeError(t, to, values), to)
	}
}
