package meta

import (
	"cmp"
	"fmt"
	"strings"

	"ztfs/formats/model"
)

// typed is a value as the user typed it, and all that decides its type.
type typed struct {
	text string
	// old has no value if the key is new.
	old    model.Entry
	wanted model.Type
	// stringsOnly says that the format holds other values as text.
	stringsOnly bool
}

func (t typed) entry(key string) (model.Entry, error) {
	entry := model.Entry{Key: key, Value: t.text, Type: cmp.Or(t.wanted, t.old.Type)}
	if entry.Type == "string" {
		if t.old.Type == "" {
			entry.Type = "" // No format needs to be told that.
		}
		return entry, nil
	}
	_, wasString := t.old.Value.(string)
	isNew := t.old.Value == nil
	if entry.Type == "" && (wasString || isNew && t.stringsOnly) {
		return entry, nil
	}
	value, err := parse(t.text)
	switch {
	case err != nil && entry.Type == "" && isNew:
		return entry, nil
	case err != nil:
		err = fmt.Errorf("%.40q is not a %s value: %w", t.text, cmp.Or(entry.Type, "JSON"), err)
	case entry.Type != "":
		value, err = entry.Type.Fit(value)
	}
	if err != nil {
		return entry, fmt.Errorf("key %q: %w; correct the value, or give another --type", key, err)
	}
	entry.Value = value
	return entry, nil
}

// parse reads JSON, and Python's True and False.
func parse(text string) (any, error) {
	if word := strings.ToLower(strings.TrimSpace(text)); word == "true" || word == "false" {
		text = word
	}
	return model.ParseJSON([]byte(text))
}
