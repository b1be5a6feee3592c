package model

import (
	"bytes"
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func jsonOf(value any) string { return string(AppendJSON(nil, value)) }

func mustParse(t require.TestingT, text string) any {
	value, err := ParseJSON([]byte(text))
	require.NoError(t, err, text)
	return value
}

func TestJSONBothWays(t *testing.T) {
	for text, value := range map[string]any{
		`[null, true, -9223372036854775808, 18446744073709551615]`: []any{nil, true, int64(math.MinInt64), uint64(math.MaxUint64)},
		`[1.0, 0.0001, 1e-05, 1e+16]`:                              []any{1.0, 1e-4, 1e-5, 1e16},
		`"é<\"\\\n\u0001"`:                                         "é<\"\\\n\x01",
		`{"z": {}, "a": []}`:                                       Metadata{{Key: "z", Value: Metadata{}}, {Key: "a", Value: []any{}}},
		`{"a\udcff": 1}`:                                           Metadata{{Key: "a\xff", Value: int64(1)}},
		`{"$bytes": "AP8="}`:                                       []byte{0, 0xff},
		`{"$float": "-inf"}`:                                       math.Inf(-1),
		`{"$map": [["$float", "nan"]]}`:                            Metadata{{Key: floatTag, Value: "nan"}},
	} {
		require.Equal(t, text, jsonOf(value))
		require.Equal(t, value, mustParse(t, text))
	}
}

func TestParseJSONTakesWhatOtherProgramsWrite(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff[\r\n1 ]\r\n":       `[1]`,
		"\xff\xfe[\x00]\x00\n":     `[]`,
		"\xff\xfe[\x001\x00]\x00":  `[1]`,
		"\xfe\xff\x00[\x001\x00]":  `[1]`,
		`[NaN, -Infinity]`:         `[{"$float": "nan"}, {"$float": "-inf"}]`,
		`"\ud83d\udc80\/"`:         `"💀/"`,
		`18446744073709551616`:     `1.8446744073709552e+19`,
		`{"$bytes": "not base64"}`: `{"$map": [["$bytes", "not base64"]]}`,
	} {
		require.Equal(t, want, jsonOf(mustParse(t, text)))
	}
}

func TestParseJSONNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "the text ends",
		"{\n\"a\": 1,\n\"a\": 2}": `line 3: the key "a" appears twice`,
		"[1,]":                    "expected a value",
		"[1 2]":                   "a comma or ]",
		"{'a': 1}":                "double quotes",
		`{"a" 1}`:                 "a colon",
		"1 2":                     "the end of the text",
		"01":                      "expected a value",
		"-01":                     "expected a value",
		"+1":                      "expected a value",
		"1e999":                   "too large",
		`"C:\models"`:             "an escape",
		`"\ud83d"`:                "an escape",
		"\"caf\xe9\"":             "not UTF-8",
		"\"caf\xe9\\n\"":          "not UTF-8",
		`"open`:                   "closing quote",
		strings.Repeat("[", 1e6):  "nested deeper",
	} {
		_, err := ParseJSON([]byte(text))
		require.ErrorContains(t, err, want, "%.20q", text)
	}
}

func TestAnyValueSurvivesJSON(t *testing.T) {
	values := anyValue(3)
	rapid.Check(t, func(t *rapid.T) {
		value := values.Draw(t, "value")
		text := jsonOf(value)
		require.True(t, json.Valid([]byte(text)) && utf8.ValidString(text), text)
		back := mustParse(t, text)
		require.Equal(t, text, jsonOf(back))
		if f, ok := value.(float64); ok && !math.IsNaN(f) {
			require.Equal(t, math.Float64bits(f), math.Float64bits(back.(float64)))
		}
	})
}

// asStandard returns value as encoding/json has it.
func asStandard(value any) any {
	switch v := value.(type) {
	case int64:
		return float64(v)
	case uint64:
		return float64(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = asStandard(item)
		}
		return items
	case Metadata:
		object := map[string]any{}
		for _, entry := range v {
			object[entry.Key] = asStandard(entry.Value)
		}
		return object
	}
	return value
}

// extensions matches text that ztfs and encoding/json may read differently by design.
var extensions = regexp.MustCompile(`\$|\\u0024|\\u[dD]|NaN|Infinity|^\x{feff}`)

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`{"a": [1, -2.5e3, "\u00e9\n"], "b": {"c": null}}`, `[true, -0, 1E2]`, `{"$map": [["a", NaN]]}`, `"\udc80"`, `{"\udcc3\udca9": 1}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := ParseJSON(text)
		if err == nil {
			require.Equal(t, jsonOf(value), jsonOf(mustParse(t, jsonOf(value))))
		}
		if !utf8.Valid(text) || extensions.Match(text) || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > MaxNesting {
			return
		}
		var want, again any
		switch {
		case json.Unmarshal(text, &want) != nil:
			require.Error(t, err)
		case err != nil:
			require.ErrorContains(t, err, "appears twice")
		default:
			require.Equal(t, want, asStandard(value))
			require.NoError(t, json.Unmarshal(AppendJSON(nil, value), &again))
			require.Equal(t, want, again)
		}
	})
}
