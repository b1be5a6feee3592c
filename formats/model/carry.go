package model

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// NotesKey is the metadata key under which a format keeps what it cannot hold
// itself. Its value is the JSON text of an object with any of these fields:
//
//	"json"   the keys whose values are stored as JSON text
//	"types"  the type of each key whose type the format does not keep
//	"exact"  for each key whose value the format rounds, the value before that
//	"keys"   for each key stored under another name, the key itself
//	"order"  all keys, if the format does not keep their order
//	"added"  the keys that are there only for other readers, with their values
//
// All but "keys" go by the stored names. Containers hold these notes for ever.
const NotesKey = "ztfs.types"

// Capacity says what a format's metadata can hold.
type Capacity struct {
	// Hold returns entry as the format would give it back, which may be without its
	// type, with a type, or rounded. It reports false if the value needs JSON text.
	Hold func(entry Entry) (Entry, bool)
	// HoldsKey is nil if any key of UTF-8 will do.
	HoldsKey func(key string) bool
	// Compare is the order in which the format stores keys, or nil if it keeps theirs.
	Compare func(a, b string) int
	// Defaults are stored where their keys are absent, because other readers need them.
	Defaults Metadata
}

// HoldStrings is the Hold of a format that has only strings.
func HoldStrings(entry Entry) (Entry, bool) {
	text, ok := entry.Value.(string)
	return Entry{Key: entry.Key, Value: entry.Value}, ok && utf8.ValidString(text)
}

// HoldJSON is the Hold of a format that keeps metadata as JSON, which has every value and no types.
func HoldJSON(entry Entry) (Entry, bool) { return Entry{Key: entry.Key, Value: entry.Value}, true }

// EncodeMetadata returns metadata that the format can hold, in its order, and from which
// [DecodeMetadata] makes m again. Notes are added only if something needs them.
func EncodeMetadata(m Metadata, format Capacity) Metadata {
	var (
		stored             = make(Metadata, 0, len(m)+1)
		types, exact, keys Metadata
		asJSON, order      []any
	)
	for i, entry := range m {
		if !format.holdsKey(entry.Key) {
			alias := string(AppendJSON([]byte(NotesKey+".key"), int64(i)))
			keys = append(keys, Entry{Key: alias, Value: entry.Key})
			entry.Key = alias
		}
		held, ok := format.Hold(entry)
		if !ok {
			held, _ = format.Hold(Entry{Key: entry.Key, Value: string(AppendJSON(nil, entry.Value))})
			asJSON = append(asJSON, entry.Key)
		} else if held.Type != entry.Type && !sameValue(held.Value, entry.Value) {
			exact = append(exact, Entry{Key: entry.Key, Value: entry.Value})
		}
		if entry.Type != "" && (!ok || held.Type != entry.Type) {
			types = append(types, Entry{Key: entry.Key, Value: string(entry.Type)})
		}
		stored, order = append(stored, held), append(order, entry.Key)
	}
	added := slices.DeleteFunc(slices.Clone(format.Defaults), func(e Entry) bool { return m.index(e.Key) >= 0 })
	stored = append(stored, added...)
	compare := func(a, b Entry) int { return format.Compare(a.Key, b.Key) }
	if format.Compare == nil || slices.IsSortedFunc(stored, compare) {
		order = nil
	}
	notes := slices.DeleteFunc(Metadata{
		{Key: "json", Value: asJSON}, {Key: "types", Value: types}, {Key: "exact", Value: exact},
		{Key: "keys", Value: keys}, {Key: "order", Value: order}, {Key: "added", Value: added},
	}, isEmptyNote)
	if len(notes) > 0 {
		held, _ := format.Hold(Entry{Key: NotesKey, Value: string(AppendJSON(nil, notes))})
		stored = append(stored, held)
	}
	if format.Compare != nil {
		slices.SortFunc(stored, compare)
	}
	return stored
}

func (c Capacity) holdsKey(key string) bool {
	return utf8.ValidString(key) && !strings.HasPrefix(key, NotesKey) && (c.HoldsKey == nil || c.HoldsKey(key))
}

func isEmptyNote(note Entry) bool {
	list, _ := note.Value.([]any)
	object, _ := note.Value.(Metadata)
	return len(list)+len(object) == 0
}

func sameValue(a, b any) bool { return Entry{Value: a}.Equal(Entry{Value: b}) }

// DecodeMetadata undoes [EncodeMetadata]. Another tool may have edited the container since, so a
// note that no longer fits its value is passed over.
func DecodeMetadata(stored Metadata) Metadata {
	notes, _ := ParseObject([]byte(stored.Text(NotesKey)))
	if notes == nil {
		return stored
	}
	asJSON, order := positions(notes.Get("json")), positions(notes.Get("order"))
	types, exact, added := notes.Object("types").Map(), notes.Object("exact").Map(), notes.Object("added").Map()
	m := slices.DeleteFunc(stored.Without(NotesKey), func(e Entry) bool {
		value, noted := added[e.Key]
		return noted && sameValue(value, e.Value)
	})
	slices.SortStableFunc(m, func(a, b Entry) int { return order[b.Key] - order[a.Key] })
	for i := range m {
		entry := &m[i]
		if text, isText := entry.Value.(string); isText && asJSON[entry.Key] > 0 {
			if value, err := ParseJSON([]byte(text)); err == nil {
				entry.Value, entry.Type = value, ""
			}
		}
		if value, noted := exact[entry.Key]; noted {
			if rounded, err := entry.Type.Fit(value); err == nil && sameValue(rounded, entry.Value) {
				entry.Value, entry.Type = value, ""
			}
		}
		entry.restoreType(types[entry.Key])
	}
	return restoreKeys(m, notes.Object("keys").Map())
}

// restoreKeys renames all at once, since one entry's key may be another's alias.
// If that would make two keys alike, the aliases stay.
func restoreKeys(m Metadata, keys map[string]any) Metadata {
	renamed := slices.Clone(m)
	for i, entry := range m {
		if key, ok := Text(keys[entry.Key]); ok {
			renamed[i].Key = key
		}
	}
	if len(renamed.Map()) < len(m) {
		return m
	}
	return renamed
}

func (e *Entry) restoreType(note any) {
	if name, ok := note.(string); ok {
		if t, err := ParseType(name); err == nil {
			if value, err := t.Fit(e.Value); err == nil {
				e.Value, e.Type = value, t
			}
		}
	}
}

// Text returns a value that is a string, or that was one that is not UTF-8 before it became JSON.
func Text(value any) (string, bool) {
	if raw, ok := value.([]byte); ok {
		return string(raw), true
	}
	text, ok := value.(string)
	return text, ok
}

// positions numbers the keys of a list from its end, so that an absent key's 0 comes after all.
func positions(list any) map[string]int {
	items, _ := list.([]any)
	fromEnd := make(map[string]int, len(items))
	for i, item := range items {
		if key, ok := item.(string); ok {
			fromEnd[key] = len(items) - i
		}
	}
	return fromEnd
}
