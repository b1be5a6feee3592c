package model

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// ConfigFile is where transformers and diffusers look for a model's settings.
const ConfigFile = "config.json"

// maxSettingsBytes is several times the largest tokenizer_config.json in use.
const maxSettingsBytes = 16 << 20

// ErrNoSettings marks a file that was read, and holds no JSON object.
var ErrNoSettings = errors.New("mend it, or download it again")

// ReadText returns a file of settings or a template as UTF-8. Errors give its name.
func ReadText(name string, data mmapio.Source) ([]byte, error) {
	if data.Size() > maxSettingsBytes {
		return nil, mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("%s has %s, over the limit of %s; shorten or remove it",
			name, printable.Size(data.Size()), printable.Size(maxSettingsBytes)))
	}
	text, err := mmapio.ReadAll(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return ToUTF8(text), nil
}

// ReadSettings returns the object that a JSON file holds. Errors give its name.
func ReadSettings(name string, data mmapio.Source) (Metadata, error) {
	text, err := ReadText(name, data)
	if err != nil {
		return nil, err
	}
	settings, err := ParseObject(text)
	if err == nil && settings == nil {
		err = errors.New("it does not hold a JSON object")
	}
	if err != nil {
		return nil, mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("%s: %w; %w", name, err, ErrNoSettings))
	}
	return settings, nil
}

// Config returns the settings of config.json, or nil if there is none.
func (m *Model) Config() (Metadata, error) { return m.Settings(ConfigFile) }

// Settings returns the object in a JSON file of m, or in one beside it. It is nil if there is no such file.
func (m *Model) Settings(name string) (Metadata, error) {
	if data := m.File(name); data != nil {
		return ReadSettings(name, data)
	}
	if m.Beside == nil {
		return nil, nil
	}
	data, err := m.Beside(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return ReadSettings(name, data)
}

// Setting is a value in a JSON file, and the keys that lead to it.
type Setting struct {
	Path []string
	// Value is one that an [Entry] can hold, or [Absent].
	Value any
}

// Absent is the value of a [Setting] that is to be removed.
type Absent struct{}

// WithSettings returns m with some values changed in a JSON file, whose other bytes stay as they were written.
// A setting is skipped if m has no such file, or the file has no object to hold it.
func (m *Model) WithSettings(name string, settings ...Setting) (*Model, error) {
	data := m.File(name)
	if data == nil || len(settings) == 0 {
		return m, nil
	}
	original, err := ReadText(name, data)
	if err != nil {
		return nil, err
	}
	text := hideNonFinite.Replace(string(original))
	for _, setting := range settings {
		if text, err = setting.applyTo(text); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return m.WithFile(name, mmapio.Bytes([]byte(showNonFinite.Replace(text)))), nil
}

// Python writes NaN and Infinity, which sjson cannot step over. Numbers that no config holds stand in for them.
var (
	hideNonFinite = strings.NewReplacer("NaN", "1e9999999901", "Infinity", "1e9999999902")
	showNonFinite = strings.NewReplacer("1e9999999901", "NaN", "1e9999999902", "Infinity")
)

func (s Setting) applyTo(text string) (string, error) {
	path := jsonPath(s.Path)
	if _, remove := s.Value.(Absent); remove {
		return sjson.Delete(text, path)
	}
	value := string(AppendJSON(nil, s.Value))
	if gjson.Get(text, path).Exists() {
		return sjson.SetRaw(text, path, value)
	}
	// sjson would put a new key after the last line break, so give it a line of its own.
	holder, last := gjson.Parse(text), len(s.Path)-1
	if last > 0 {
		holder = gjson.Get(text, jsonPath(s.Path[:last]))
	}
	if !holder.IsObject() {
		return text, nil
	}
	line := fmt.Sprintf("\n%s%s: %s", strings.Repeat("  ", len(s.Path)), AppendString(nil, s.Path[last]), value)
	if len(holder.Map()) > 0 {
		line += ","
	}
	return text[:holder.Index+1] + line + text[holder.Index+1:], nil
}

func jsonPath(keys []string) string {
	escaped := make([]string, len(keys))
	for i, key := range keys {
		escaped[i] = gjson.Escape(hideNonFinite.Replace(key))
	}
	return strings.Join(escaped, ".")
}
