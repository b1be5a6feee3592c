package model

import (
	"bytes"
	"slices"
)

// MetadataFile is the name under which a tree shows a container's metadata.
const MetadataFile = "__metadata__.json"

// Metadata is an ordered map with unique keys.
type Metadata []Entry

// Entry is one key of [Metadata].
type Entry struct {
	Key string
	// Value is nil, a bool, an int64, a uint64 (only beyond int64), a float64, a
	// float32 (only under that Type), a string (perhaps not UTF-8), a []byte, a
	// []any of these, or a Metadata of these with no types.
	Value any
	// Type is empty unless the value came from a typed format: see [Type].
	Type Type
}

// Uint returns n as a value of an [Entry].
func Uint(n uint64) any {
	if signed := int64(n); signed >= 0 {
		return signed
	}
	return n
}

// Naturals returns value if it is a list of integers of which none is negative, as a shape is.
func Naturals(value any) ([]int64, bool) {
	items, isList := value.([]any)
	numbers := make([]int64, len(items))
	for i, item := range items {
		number, isInteger := item.(int64)
		if !isInteger || number < 0 {
			return nil, false
		}
		numbers[i] = number
	}
	return numbers, isList
}

// Find returns the entry with the given key.
func (m Metadata) Find(key string) (Entry, bool) {
	if i := m.index(key); i >= 0 {
		return m[i], true
	}
	return Entry{}, false
}

// Get returns the value of key, or nil.
func (m Metadata) Get(key string) any {
	entry, _ := m.Find(key)
	return entry.Value
}

// Text returns the string of the first key that has one, or "".
func (m Metadata) Text(keys ...string) string {
	for _, key := range keys {
		if text, _ := m.Get(key).(string); text != "" {
			return text
		}
	}
	return ""
}

// Object returns the nested object that the keys lead to, or nil.
func (m Metadata) Object(path ...string) Metadata {
	for _, key := range path {
		m, _ = m.Get(key).(Metadata)
	}
	return m
}

// Map indexes the values by their keys, for when many are looked up.
func (m Metadata) Map() map[string]any {
	values := make(map[string]any, len(m))
	for _, entry := range m {
		values[entry.Key] = entry.Value
	}
	return values
}

// With returns a copy of m that has entry in the place of its key, or at the end.
func (m Metadata) With(entry Entry) Metadata {
	m = slices.Clone(m)
	if i := m.index(entry.Key); i >= 0 {
		m[i] = entry
		return m
	}
	return append(m, entry)
}

// Without returns a copy of m that lacks the given keys.
func (m Metadata) Without(keys ...string) Metadata {
	return slices.DeleteFunc(slices.Clone(m), func(e Entry) bool { return slices.Contains(keys, e.Key) })
}

// Equal reports whether both have the same keys, values and types in the same order.
func (m Metadata) Equal(other Metadata) bool { return slices.EqualFunc(m, other, Entry.Equal) }

// Equal reports whether both show alike in JSON, so NaN equals NaN.
func (e Entry) Equal(other Entry) bool {
	return e.Key == other.Key && e.Type == other.Type && bytes.Equal(AppendJSON(nil, e.Value), AppendJSON(nil, other.Value))
}

func (m Metadata) index(key string) int {
	return slices.IndexFunc(m, func(e Entry) bool { return e.Key == key })
}
