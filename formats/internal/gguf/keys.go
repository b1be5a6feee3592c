package gguf

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
)

const architectureKey = "general.architecture"

func architectureOf(m model.Metadata) string { return m.Text(architectureKey) }

// keyTypes is [knownKeys] by key.
var keyTypes = func() map[string]model.Type {
	types := map[string]model.Type{}
	for t, keys := range knownKeys {
		for key := range strings.FieldsSeq(keys) {
			types[key] = t
		}
	}
	return types
}()

// openStringKeys matches the strings whose keys have a number or a name of the user's in them.
var openStringKeys = regexp.MustCompile(`^(general\.(base_model|dataset)\.\d+\.\w+|tokenizer\.chat_template\.\w+)$`)

// demandedType returns the type without which llama.cpp refuses the key, or "" if it knows no such key.
func demandedType(architecture, key string, value any) model.Type {
	if openStringKeys.MatchString(key) {
		return "string"
	}
	setting, isSetting := strings.CutPrefix(key, architecture+".")
	t := keyTypes[key]
	if isSetting {
		t = cmp.Or(t, keyTypes["*."+setting])
	}
	// A setting may have a value for each layer, and then llama.cpp takes integers of either sign.
	switch _, perLayer := value.([]any); {
	case perLayer && t == "float32":
		return model.ArrayOf(t)
	case perLayer && t == "uint32" && isSetting:
		return ""
	}
	return t
}

func keyType(m model.Metadata, key string, value any) model.Type {
	return demandedType(architectureOf(m), key, value)
}

// typeKey gives an entry without a type the one that llama.cpp demands, if its value can have it.
// The value may be text, which is all that some formats hold.
func typeKey(architecture string, entry model.Entry) model.Entry {
	value, demanded := entry.Value, demandedType(architecture, entry.Key, nil)
	if entry.Type != "" || demanded == "" {
		return entry
	}
	switch v := value.(type) {
	case string:
		if parsed, err := model.ParseJSON([]byte(v)); err == nil && demanded != "string" {
			value = parsed
		}
	case int64, uint64, float64, bool:
		if demanded == "string" {
			value = string(model.AppendJSON(nil, v))
		}
	}
	t := cmp.Or(demandedType(architecture, entry.Key, value), inferredType(value))
	if fitted, err := t.Fit(value); err == nil && t != inferredType(entry.Value) {
		return model.Entry{Key: entry.Key, Value: fitted, Type: t}
	}
	return entry
}

func inferredType(value any) model.Type {
	t, _ := model.InferType(value)
	return t
}

func typeKeys(m model.Metadata) model.Metadata {
	architecture, typed := architectureOf(m), slices.Clone(m)
	for i, entry := range m {
		typed[i] = typeKey(architecture, entry)
	}
	return typed
}

// SameEntry reports whether an entry of a and one of b differ by no more than writing a GGUF does to a value without a type.
func SameEntry(a, b model.Metadata, ofA, ofB model.Entry) bool {
	inferred := func(entry model.Entry) model.Entry {
		if entry.Type == "" {
			entry.Type = inferredType(entry.Value)
		}
		return entry
	}
	if inferred(ofA).Equal(inferred(ofB)) {
		return true
	}
	return (ofA.Type == "") != (ofB.Type == "") && typeKey(architectureOf(a), ofA).Equal(typeKey(architectureOf(b), ofB))
}

func encodeMetadata(m model.Metadata) model.Metadata {
	return model.EncodeMetadata(typeKeys(m), capacity)
}
