package ztensor

import (
	"math/big"
	"slices"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"

	"ztfs/formats/model"
)

// maxValueDepth is how deep a value may nest: a tensor's attributes lie four levels below the root.
const maxValueDepth = maxDepth2 - 4

// storedAttributes is the attributes of a file or a tensor as its manifest has them.
// They are written back while they are unchanged, since CBOR can say more than the
// model can: a map with integer keys, for one.
type storedAttributes struct {
	generation generation
	item       item // nil if there are none
}

func (a storedAttributes) decode() (model.Metadata, error) {
	if a.item == nil || a.generation == generation1 && a.item.is(majorSimple) {
		return nil, nil
	}
	var m mapBuilder
	err := a.item.named("attribute", func(key string, value item) error {
		if err := a.generation.checkName("attribute", key); err != nil {
			return err
		}
		return m.add(key, value)
	})
	return model.DecodeMetadata(restoreInnerOrder(m.entries)), err
}

// mapBuilder keeps the last value of a repeated key, as the reference reader does.
type mapBuilder struct {
	entries model.Metadata
	index   map[string]int
}

func (m *mapBuilder) add(key string, encoded item) error {
	value, err := decodeValue(encoded)
	if i, repeated := m.index[key]; repeated {
		m.entries[i].Value = value
		return err
	}
	if m.index == nil {
		m.index = map[string]int{}
	}
	m.index[key], m.entries = len(m.entries), append(m.entries, model.Entry{Key: key, Value: value})
	return err
}

// decodeValue returns the model's nearest value. Tags are dropped, and keys that
// are not text and integers below the range of int64 become their JSON text.
func decodeValue(it item) (any, error) {
	for it.is(majorTag) {
		_, it = it.head()
	}
	switch {
	case it.is(majorArray):
		values := []any{}
		err := it.elements(func(element item) error {
			value, err := decodeValue(element)
			values = append(values, value)
			return err
		})
		return values, err
	case it.is(majorMap):
		return decodeMap(it)
	}
	var value any
	err := decoding.Unmarshal(it, &value)
	switch v := value.(type) {
	case uint64:
		return model.Uint(v), err
	case big.Int:
		return v.String(), err
	case cbor.SimpleValue:
		return int64(v), err
	}
	return value, err
}

func decodeMap(it item) (model.Metadata, error) {
	m := mapBuilder{entries: model.Metadata{}}
	err := it.pairs(func(encodedKey, value item) error {
		// JSON text within JSON text would double its backslashes at each level.
		if encodedKey.is(majorArray) || encodedKey.is(majorMap) || encodedKey.is(majorTag) {
			return m.add(string(model.AppendJSON(nil, []byte(encodedKey))), value)
		}
		key, err := decodeValue(encodedKey)
		if err != nil {
			return err
		}
		if text, ok := key.(string); ok {
			return m.add(text, value)
		}
		return m.add(string(model.AppendJSON(nil, key)), value)
	})
	return m.entries, err
}

// encodeAttributes returns m for a manifest, or nil if there is nothing to say.
func (g generation) encodeAttributes(m model.Metadata, original storedAttributes) item {
	if original.generation == g && original.item != nil {
		if before, err := original.decode(); err == nil && before.Equal(m) {
			return original.item
		}
	}
	if len(m) == 0 {
		return nil
	}
	capacity := model.Capacity{HoldsKey: g.holdsName, Hold: g.hold}
	if g == generation2 {
		capacity.Compare = compareKeys
	}
	return appendValue(nil, model.EncodeMetadata(m, capacity))
}

// hold gives a value whose maps were sorted a type of its own, so that [model.EncodeMetadata]
// notes the value as it was. Other programs still see a map, and not JSON text.
func (g generation) hold(entry model.Entry) (model.Entry, bool) {
	held := model.Entry{Key: entry.Key, Value: g.inKeyOrder(entry.Value)}
	if entry.Type == "" { // A typed value has no maps.
		held.Type = "sorted"
	}
	return held, holdsValue(entry.Value, maxValueDepth)
}

// restoreInnerOrder undoes the sorting of [generation.hold], unless the value has changed since.
func restoreInnerOrder(stored model.Metadata) model.Metadata {
	text, noted := stored.Get(model.NotesKey).(string)
	if !noted {
		return stored
	}
	notes, _ := model.ParseObject([]byte(text))
	before := notes.Object("exact").Map()
	for i, entry := range stored {
		if value, ok := before[entry.Key]; ok && entry.Equal(model.Entry{Key: entry.Key, Value: generation2.inKeyOrder(value)}) {
			stored[i].Value = value
		}
	}
	return stored
}

func holdsValue(value any, levels int) bool {
	switch v := value.(type) {
	case string:
		return utf8.ValidString(v)
	case []any:
		return levels > 0 && !slices.ContainsFunc(v, func(element any) bool { return !holdsValue(element, levels-1) })
	case model.Metadata:
		return levels > 0 && !slices.ContainsFunc(v, func(entry model.Entry) bool {
			return !utf8.ValidString(entry.Key) || !holdsValue(entry.Value, levels-1)
		})
	}
	return true
}

func appendValue(out []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return appendText(out, v)
	case []any:
		out = appendHead(out, majorArray, uint64(len(v)))
		for _, element := range v {
			out = appendValue(out, element)
		}
		return out
	case model.Metadata:
		out = appendHead(out, majorMap, uint64(len(v)))
		for _, entry := range v {
			out = appendValue(appendText(out, entry.Key), entry.Value)
		}
		return out
	}
	return appendScalar(out, value)
}

// inKeyOrder returns value with its maps as the generation stores them.
func (g generation) inKeyOrder(value any) any {
	if g == generation1 {
		return value
	}
	switch v := value.(type) {
	case []any:
		sorted := make([]any, len(v))
		for i, element := range v {
			sorted[i] = g.inKeyOrder(element)
		}
		return sorted
	case model.Metadata:
		sorted := slices.SortedFunc(slices.Values(v), func(a, b model.Entry) int { return compareKeys(a.Key, b.Key) })
		for i := range sorted {
			sorted[i].Value = g.inKeyOrder(sorted[i].Value)
		}
		return model.Metadata(sorted)
	}
	return value
}
