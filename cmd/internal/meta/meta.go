// Package meta reads and edits a model's keys where its loader looks for them.
// llama.cpp reads the container's metadata. transformers reads only the files beside the weights.
package meta

import (
	"fmt"

	"ztfs/formats/model"
)

// Get returns the value of key that the loader would use.
func Get(m *model.Model, key string) (any, error) {
	key = loadersName(m, key)
	places, err := placesOf(m, key)
	if len(places) > 0 {
		return places[0].value, nil
	}
	if entry, found := m.Metadata.Find(key); found {
		return entry.Value, nil
	}
	if err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("it has no key %q; `ztfs meta ls` lists the metadata", key)
}

// Set returns m with key changed wherever the loader could find it, so that no copy goes stale.
// text is the value as the user typed it, and valueType may be empty.
func Set(m *model.Model, format *model.Format, key, text string, valueType model.Type) (*model.Model, error) {
	key = loadersName(m, key)
	places, err := placesOf(m, key)
	old, inMetadata := m.Metadata.Find(key)
	if err != nil && !inMetadata {
		return nil, err
	}
	if len(places) == 0 {
		places = placeForNewTemplate(m, key)
	}
	if inMetadata || len(places) == 0 {
		value := typed{text: text, old: old, wanted: valueType, stringsOnly: format.OnlyStrings}
		if value.wanted == "" && format.KeyType != nil {
			parsed, _ := model.ParseJSON([]byte(text))
			value.wanted = format.KeyType(m.Metadata, key, parsed)
		}
		entry, err := value.entry(key)
		if err != nil {
			return nil, err
		}
		m = m.WithMetadata(m.Metadata.With(entry))
	}
	for _, p := range places {
		entry, err := typed{text: text, old: model.Entry{Value: p.value}, wanted: valueType}.entry(key)
		if err != nil {
			return nil, err
		}
		if m, err = p.set(m, entry.Value); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// Remove returns m without key, wherever the loader could find it.
func Remove(m *model.Model, key string) (*model.Model, error) {
	if _, err := Get(m, key); err != nil {
		return nil, err
	}
	key = loadersName(m, key)
	places, _ := placesOf(m, key) // Get has succeeded, so after an error the key is in the metadata.
	m = m.WithMetadata(m.Metadata.Without(key))
	for _, p := range places {
		var err error
		if m, err = p.set(m, model.Absent{}); err != nil {
			return nil, err
		}
	}
	return m, nil
}
