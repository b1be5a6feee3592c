package mtx

import (
	"slices"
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
				length := h.plainLines(false).parse([]byte(line+"1234567"), &got)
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

func TestSortCells(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cells := rapid.SliceOf(rapid.Int64Min(0)).Draw(t, "cells")
		want := slices.Sorted(slices.Values(cells))
		sortCells(cells)
		require.True(t, slices.Equal(want, cells))
	})
}
