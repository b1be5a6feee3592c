package mtx

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPlainLinesAgreeWithTheGeneralParser(t *testing.T) {
	const word = `(-?[0-9]{1,3}|-?[0-9]{1,21}(\.[0-9]{0,20})?([eE][-+]?[0-9]{1,3})?|[-+.e0-9x\x00\x{e9}]{1,4})`
	lines := rapid.StringMatching(`[ \t]?([1-4][ \t]{1,2}){0,2}(` + word + `( ` + word + `)?)? ?\r?\n`)
	fields := []field{realField, complexField, integerField, unsignedField, patternField}
	taken := 0
	rapid.Check(t, func(t *rapid.T) {
		for _, line := range rapid.SliceOfN(lines, 20, 20).Draw(t, "lines") {
			for i := range 4 * len(fields) {
				h := &header{coordinate: i%2 == 0, symmetry: []symmetry{general, skew}[i/2%2], field: fields[i/4], rows: 3, cols: 3}
				var got entry
				length := h.plainLines(withValues).parse([]byte(line + "12345678")[:len(line)], &got)
				if length == 0 || !h.coordinate && h.field == patternField {
					continue
				}
				taken++
				first, _ := cutLine([]byte(line))
				want, err := h.parseEntry(appendWords(nil, first))
				require.NoError(t, err, "%q", line)
				require.Equal(t, want, got, "%q", line)
				require.Equal(t, len(line), length)
			}
		}
	})
	require.Greater(t, taken, 100)
}

func TestPlainFloatsAreRoundedAsStrconvRoundsThem(t *testing.T) {
	check := func(word string) {
		want, err := strconv.ParseFloat(word, 64)
		require.NoError(t, err)
		got, end := plainFloat([]byte(word + "\n12345678")[:len(word)+1], 0, withValues)
		if end != len(word) || math.Float64bits(got) != math.Float64bits(want) {
			t.Fatalf("%s gave %v, up to %d", word, got, end)
		}
	}
	for _, word := range []string{"0", "-0.0", "1.", "9999999999999999999", "18446744073709551617", "1e-27", "1e-28", "1E+2"} {
		check(word)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		check(fmt.Sprintf("%de%d", random.Uint64()>>random.IntN(64), 2-random.IntN(32)))
		check(strconv.FormatFloat(random.NormFloat64(), "ef"[random.IntN(2)], random.IntN(20), 64))
		// Halfway between two floats, and to either side of that.
		places, odd := random.IntN(4), (1<<53+random.Uint64N(1<<53))|1
		check(fmt.Sprintf("%de-%d", odd*powersOfFive[places]+random.Uint64N(3)-1, places))
	}
}

func TestSortCells(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cells := rapid.SliceOf(rapid.Int64Min(0)).Draw(t, "cells")
		want := slices.Sorted(slices.Values(cells))
		sortCells(cells)
		require.True(t, slices.Equal(want, cells))
	})
}
