package model

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestParseType(t *testing.T) {
	for spelling, want := range map[string]Type{
		"UInt32": "uint32", "array< string >": "array<string>", "array<array>": "array<array>",
		"array<array<int8>, array<bool>>": "array<array<int8>,array<bool>>",
	} {
		got, err := ParseType(spelling)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	tooDeep := strings.Repeat("array<", MaxNesting+1) + "bool" + strings.Repeat(">", MaxNesting+1)
	for _, spelling := range []string{"", "int", "array", "array<>", "array<int8", "array<int8,bool>", "array<int8>,array<int8>", tooDeep} {
		_, err := ParseType(spelling)
		require.ErrorContains(t, err, "unknown type", spelling)
	}
}

func TestFit(t *testing.T) {
	for _, c := range []struct {
		t    Type
		text string
		want any // nil if the value does not fit
	}{
		{"uint8", "255", int64(255)}, {"uint8", "256", nil}, {"uint8", "-1", nil},
		{"int8", "-128", int64(-128)}, {"int8", "-129", nil},
		{"uint64", "18446744073709551615", uint64(math.MaxUint64)}, {"int64", "9223372036854775808", nil},
		{"int32", "4096.0", int64(4096)}, {"int32", "0.5", nil}, {"int64", "1e18", nil}, {"int32", "NaN", nil},
		{"float32", "1", float32(1)}, {"float32", "7.038531e-26", float32(7.038531e-26)}, {"float32", "1e39", nil},
		{"float64", "1", 1.0}, {"bool", "1", nil}, {"string", "1", nil}, {"string", "null", nil},
		{"string", `{"$bytes": "/w=="}`, "\xff"},
		{"array<float32>", "[1, 0.5]", []any{float32(1), float32(0.5)}}, {"array<int8>", "1", nil}, {"array<int8>", "[1, 200]", nil},
		{"array<array>", "[]", []any{}}, {"array<array<int8>,array<bool>>", "[[1]]", nil},
	} {
		got, err := c.t.Fit(mustParse(t, c.text))
		require.Equal(t, c.want, got, "%s as %s", c.text, c.t)
		require.Equal(t, c.want == nil, err != nil)
	}
}

func TestInferType(t *testing.T) {
	for text, want := range map[string]Type{
		"1": "uint32", "-1": "int32", "4294967296": "int64", "9223372036854775808": "uint64", "1.0": "float32", "1e300": "float64",
		"true": "bool", `""`: "string", "[]": "array<string>", "[1, -1]": "array<int32>", "[1, 0.5]": "array<float32>",
		"[[1], [2]]": "array<array<uint32>>", `[[1], ["a"]]`: "array<array<uint32>,array<string>>",
		"null": "", "{}": "", `{"$bytes": ""}`: "", `[1, "a"]`: "", "[[1], 1]": "",
	} {
		got, ok := InferType(mustParse(t, text))
		require.Equal(t, want, got, text)
		require.Equal(t, want != "", ok)
	}
}

func TestATypedValueComesBackFromItsJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entry := typedEntry.Draw(t, "entry")
		parsed, err := ParseType(string(entry.Type))
		require.NoError(t, err)
		value, err := parsed.Fit(mustParse(t, jsonOf(entry.Value)))
		require.NoError(t, err)
		require.IsType(t, entry.Value, value)
		require.Equal(t, jsonOf(entry.Value), jsonOf(value))
	})
}

func FuzzType(f *testing.F) {
	f.Add("array<array<int8>,array<float32>>", "[[1], [0.1]]")
	f.Fuzz(func(t *testing.T, spelling, text string) {
		typ, typeErr := ParseType(spelling)
		value, valueErr := ParseJSON([]byte(text))
		if typeErr != nil || valueErr != nil {
			return
		}
		if fitted, err := typ.Fit(value); err == nil {
			again, err := typ.Fit(fitted)
			require.NoError(t, err)
			require.Equal(t, jsonOf(fitted), jsonOf(again))
		}
	})
}
