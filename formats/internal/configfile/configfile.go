// Package configfile reads and edits the JSON files that come with a model.
package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Name is the file in which transformers and diffusers look for a model's description.
const Name = "config.json"

// MaxBytes is the size of the largest file that is read.
const MaxBytes = 64 << 20

func indexOf(c *model.Container, name string) int {
	return slices.IndexFunc(c.Files, func(f model.File) bool { return f.Name == name })
}

// Data returns the content of a file of c, or nil if it has none of that name.
func Data(c *model.Container, name string) mmapio.Source {
	if i := indexOf(c, name); i >= 0 {
		return c.Files[i].Data
	}
	return nil
}

// Text returns a file of c as UTF-8, or nil if it has none of that name.
func Text(c *model.Container, name string) ([]byte, error) {
	data := Data(c, name)
	if data == nil {
		return nil, nil
	}
	text, err := mmapio.Head(data, MaxBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return model.ToUTF8(text), nil
}

// Replace returns c with other content in a file that it has.
func Replace(c *model.Container, name string, data mmapio.Source) *model.Container {
	edited := *c
	edited.Files = slices.Clone(c.Files)
	edited.Files[indexOf(c, name)].Data = data
	return &edited
}

// Read returns the object in a file of c, or in one beside its container. It returns nil if there is no such file.
func Read(c *model.Container, name string) (model.Metadata, error) {
	text, err := []byte(nil), fs.ErrNotExist
	if data := Data(c, name); data != nil {
		text, err = mmapio.Head(data, MaxBytes)
	} else if c.Origin.Beside != nil {
		text, err = c.Origin.Beside(name, MaxBytes)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	value, err := model.ParseJSON(text)
	object, ok := value.(model.Metadata)
	if err == nil && !ok {
		err = errors.New("it is not a JSON object")
	}
	if err != nil {
		return nil, mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("%s: %w; mend it, or download it again", name, err))
	}
	return object, nil
}

// Without returns c with some members cut out of one of its files. Each is given by the keys that lead to it.
func Without(c *model.Container, name string, paths ...[]string) (*model.Container, error) {
	return edit(c, name, func(text []byte) []byte {
		for _, path := range paths {
			if m, ok := find(text, path); ok {
				if text[m.start] != ',' { // The first member takes the comma that follows it.
					m.end = len(text) - len(bytes.TrimLeft(text[m.end:], ", \t\r\n"))
				} else {
					m.start = len(bytes.TrimRight(text[:m.start], " \t\r\n"))
				}
				text = slices.Delete(text, m.start, m.end)
			}
		}
		return text
	})
}

// With returns c with a member of one of its files set to value. The member is given by the
// keys that lead to it, and is added only if the object that would hold it exists.
func With(c *model.Container, name string, path []string, value any) (*model.Container, error) {
	return edit(c, name, func(text []byte) []byte {
		if m, ok := find(text, path); ok {
			return slices.Replace(text, m.value, m.end, model.AppendJSON(nil, value)...)
		}
		holder, key := bytes.IndexByte(text, '{'), path[len(path)-1]
		if len(path) > 1 {
			m, ok := find(text, path[:len(path)-1])
			if holder = m.value; !ok || text[holder] != '{' {
				return text
			}
		}
		added := fmt.Appendf(nil, "\n%s%q: %s", strings.Repeat("  ", len(path)), key, model.AppendJSON(nil, value))
		if !bytes.HasPrefix(bytes.TrimSpace(text[holder+1:]), []byte("}")) {
			added = append(added, ',')
		}
		return slices.Insert(text, holder+1, added...)
	})
}

// edit changes the text of a file that [Read] has parsed, so that the rest keeps its layout.
func edit(c *model.Container, name string, change func(text []byte) []byte) (*model.Container, error) {
	if Data(c, name) == nil {
		return c, nil
	}
	text, err := Text(c, name)
	if err != nil {
		return nil, err
	}
	return Replace(c, name, mmapio.Bytes(change(text))), nil
}

// member has the offsets of a key, or of the comma before it, of its value, and of the end of that.
type member struct{ start, value, end int }

// pythonFloats turns what Python writes, and encoding/json refuses, into numbers of the same length.
var pythonFloats = strings.NewReplacer("Infinity", "10000000", "NaN", "100")

func find(text []byte, path []string) (member, bool) {
	decoder := json.NewDecoder(strings.NewReader(pythonFloats.Replace(string(text))))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return member{}, false
	}
	for decoder.More() {
		start := int(decoder.InputOffset())
		key, _ := decoder.Token()
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			break
		}
		end := int(decoder.InputOffset())
		at := end - len(value)
		if key == path[0] && len(path) == 1 {
			return member{start, at, end}, true
		} else if key == path[0] {
			inner, ok := find(value, path[1:])
			return member{at + inner.start, at + inner.value, at + inner.end}, ok
		}
	}
	return member{}, false
}
