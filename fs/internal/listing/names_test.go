package listing

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStem(t *testing.T) {
	for name, want := range map[string]string{
		"blk.0.attn_q.weight":       "blk.0.attn_q.weight",
		"":                          "%",
		"a/b%c@d":                   "a%2Fb%25c%40d",
		".a-b":                      "%2Ea-b",
		"-a.b":                      "%2Da.b",
		"__metadata__x":             "%5F_metadata__x",
		"模型 \ufffd\n\x7f\u0085\xff": "模型 \ufffd%0A%7F%C2%85%FF",
		strings.Repeat("a", 220):    strings.Repeat("a", 220),
		strings.Repeat("a", 221):    strings.Repeat("a", 202) + "%~5ab16c213b8bc2e5",
	} {
		assert.Equal(t, want, Stem(name))
	}
}

func FuzzStem(f *testing.F) {
	for _, seed := range []string{"", "%", "a/b", "\xff", strings.Repeat("é/", 90)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		stem := Stem(name)
		require.LessOrEqual(t, len(partStem(stem, false, name)+dataSuffix), 255)
		require.True(t, utf8.ValidString(stem) && !strings.ContainsAny(stem, "/@\x00") && !Ignored(stem+dataSuffix))
		if !strings.Contains(stem, cutMark) {
			require.Equal(t, name, unescape(stem))
		}
	})
}

func TestNaturalOrder(t *testing.T) {
	want := []string{"blk", "blk.02.a", "blk.2.a", "blk.2.b", "blk.10.a", "blk.99999999999999999999999", "blk.x", "output"}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, CompareNatural)
	assert.Equal(t, want, got)
}
