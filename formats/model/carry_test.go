package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// holdTyped is the Hold of a format in which every value has a type, like GGUF.
func holdTyped(entry Entry) (Entry, bool) {
	if entry.Type != "" {
		return entry, true
	}
	var ok bool
	if entry.Type, ok = InferType(entry.Value); !ok {
		return entry, false
	}
	var err error
	entry.Value, err = entry.Type.Fit(entry.Value)
	return entry, err == nil
}

var (
	sortedStrings = Capacity{Hold: HoldStrings, Compare: strings.Compare}
	typed         = Capacity{Hold: holdTyped, HoldsKey: func(key string) bool { return key != "" }}
	untyped       = Capacity{Hold: HoldJSON}
)

func show(m Metadata) (lines []string) {
	for _, entry := range m {
		lines = append(lines, string(AppendString(nil, entry.Key))+" "+string(entry.Type)+" "+jsonOf(entry.Value))
	}
	return lines
}

func TestMetadataSurvivesAnyChainOfFormats(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := anyMetadata.Draw(t, "metadata")
		m := want
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, 2), 1, 3).Draw(t, "formats") {
			format := []Capacity{sortedStrings, typed, untyped}[i]
			stored := EncodeMetadata(m, format)
			require.Len(t, stored.Map(), len(stored), "a key is stored twice")
			for _, entry := range stored {
				held, ok := format.Hold(entry)
				require.True(t, ok && held.Equal(entry), "%v cannot be held", entry)
			}
			m = DecodeMetadata(stored)
		}
		// A typed format gives a type to a value that has none, which loses nothing.
		for i := range min(len(m), len(want)) {
			if want[i].Type == "" {
				m[i].Type = ""
			}
		}
		require.Equal(t, show(want), show(m))
	})
}

func TestNotesAreWrittenOnlyWhenNeeded(t *testing.T) {
	plain := Metadata{{Key: "a", Value: "1"}, {Key: "b", Value: "2"}}
	require.Equal(t, plain, EncodeMetadata(plain, sortedStrings))

	m := Metadata{{Key: "b", Value: int64(1), Type: "uint8"}, {Key: "\xff", Value: "x"}, {Key: "a", Value: "y"}}
	require.Equal(t, Metadata{
		{Key: "a", Value: "y"}, {Key: "b", Value: "1"},
		{Key: NotesKey, Value: `{"json": ["b"], "types": {"b": "uint8"}, "keys": {"ztfs.types.key1": {"$bytes": "/w=="}}, ` +
			`"order": ["b", "ztfs.types.key1", "a"]}`},
		{Key: NotesKey + ".key1", Value: "x"},
	}, EncodeMetadata(m, sortedStrings))
}

func TestAnotherToolsEditsOutrankTheNotes(t *testing.T) {
	stored := EncodeMetadata(Metadata{
		{Key: "z", Value: int64(1), Type: "uint8"}, {Key: "y", Value: []any{}}, {Key: "gone", Value: true},
	}, sortedStrings)
	stored = stored.Without("gone").With(Entry{Key: "z", Value: "300"}).With(Entry{Key: "y", Value: "words"})
	stored = slices.Insert(stored, 0, Entry{Key: "added", Value: "1"})
	require.Equal(t, Metadata{{Key: "z", Value: int64(300)}, {Key: "y", Value: "words"}, {Key: "added", Value: "1"}}, DecodeMetadata(stored))

	edited := Entry{Key: "eps", Value: float32(0.5), Type: "float32"}
	require.Equal(t, Metadata{edited}, DecodeMetadata(EncodeMetadata(Metadata{{Key: "eps", Value: 0.1234567890123}}, typed).With(edited)))

	foreign := Metadata{{Key: NotesKey, Value: "not JSON"}}
	require.Equal(t, foreign, DecodeMetadata(foreign))
}

func TestEditsLeaveTheOriginalAlone(t *testing.T) {
	m := append(make(Metadata, 0, 4), Entry{Key: "a", Value: "1"}, Entry{Key: "b", Value: "2"})
	require.Equal(t, `{"a": true, "b": "2"}`, jsonOf(m.With(Entry{Key: "a", Value: true})))
	require.Equal(t, `{"b": "2", "c": null}`, jsonOf(m.Without("a").With(Entry{Key: "c"})))
	require.Equal(t, `{"a": "1", "b": "2"}`, jsonOf(m))
	require.False(t, m.Equal(Metadata{m[1], m[0]}))
	require.False(t, m.Equal(m.With(Entry{Key: "a", Value: "1", Type: "string"})))
}

func FuzzRestore(f *testing.F) {
	f.Add(`{"json": ["a"], "types": {"a": "int8"}, "exact": {"b": 1}, "keys": {"a": "c", "b": "c"}, "order": ["b"]}`)
	f.Add(`{"keys": {"a": "nothing"}}`)
	f.Fuzz(func(t *testing.T, notes string) {
		m := DecodeMetadata(Metadata{{Key: "a", Value: "1"}, {Key: "b", Value: "x"}, {Key: "nothing"}, {Key: NotesKey, Value: notes}})
		require.GreaterOrEqual(t, len(m), 3)
		require.Len(t, m.Map(), len(m), "a key appears twice")
	})
}
