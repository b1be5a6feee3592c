package table

import (
	"strings"
	"testing"

	"github.com/rivo/uniseg"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func printed(t require.TestingT, s Screen, rows ...[]string) string {
	table := Table{Columns: []Column{{Title: "NAME", Least: 8}, {Title: "N", Right: true}, {Title: "MORE", Spare: 1}}}
	for _, cells := range rows {
		table.Add(Red, cells...)
	}
	var out strings.Builder
	s.Out = &out
	require.NoError(t, s.Print(&table))
	return out.String()
}

func TestCellsAreCutBeforeColumnsGo(t *testing.T) {
	for width, want := range map[int]string{
		0:  "NAME             N  MORE\nlayers.0.weight  7  x\n",
		20: "NAME         N  MORE\nl.0.weight   7  x\n",
		15: "NAME          N\nl.0.weight    7\n",
	} {
		require.Equal(t, want, printed(t, Screen{Width: width}, []string{"layers.0.weight", "7", "x"}))
	}
}

func TestANameKeepsItsLayer(t *testing.T) {
	require.Equal(t, "m.layers.[0-29].mlp.up.weight", cutName("model.layers.[0-29].mlp.up.weight", 30))
	require.Equal(t, "m.l.27.self…k_proj.weight", cutName("model.layers.27.self_attn.k_proj.weight", 25))
	require.Equal(t, "mode…_tokens.weight", cutName("model.embed_tokens.weight", 19))
}

func TestOnlyTheTableColours(t *testing.T) {
	require.Equal(t, "\x1b[1mNAME\x1b[0m\n\x1b[31m\\u001b[2J\\n\x1b[0m\n", printed(t, Screen{Colour: true}, []string{"\x1b[2J\n", "", ""}))
}

func TestAnyRowIsOneLineThatFits(t *testing.T) {
	cell := rapid.StringOf(rapid.RuneFrom([]rune("ab 重み\n\t\x1bé")))
	rapid.Check(t, func(t *rapid.T) {
		width, rows := rapid.IntRange(1, 60).Draw(t, "width"), rapid.SliceOfN(rapid.SliceOfN(cell, 3, 3), 1, 3).Draw(t, "rows")
		text := printed(t, Screen{Width: width}, rows...)
		require.Equal(t, len(rows)+1, strings.Count(text, "\n"))
		for line := range strings.Lines(text) {
			require.LessOrEqual(t, uniseg.StringWidth(line), width)
		}
	})
}
