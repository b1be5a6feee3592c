package fields

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// maxFileBytes is several times the largest tokenizer.json in use, which has 33 MB.
const maxFileBytes = 256 << 20

// Folder holds the files that come with a model. It knows which of them a translation has used up.
type Folder struct {
	files  []model.File
	taken  map[string]bool
	report *Report
}

// NewFolder returns a folder of the given files.
func NewFolder(files []model.File, report *Report) *Folder {
	return &Folder{files: slices.Clone(files), taken: map[string]bool{}, report: report}
}

func (f *Folder) index(name string) int {
	return slices.IndexFunc(f.files, func(file model.File) bool { return file.Name == name })
}

// Has reports whether there is such a file.
func (f *Folder) Has(name string) bool { return f.index(name) >= 0 }

// Under returns the names that start with prefix.
func (f *Folder) Under(prefix string) (names []string) {
	for _, file := range f.files {
		if strings.HasPrefix(file.Name, prefix) {
			names = append(names, file.Name)
		}
	}
	return names
}

// Take marks files as used up, without reading them.
func (f *Folder) Take(names ...string) {
	for _, name := range names {
		f.taken[name] = true
	}
}

// Rest returns the files that were added, or not used up.
func (f *Folder) Rest() []model.File {
	return slices.DeleteFunc(slices.Clone(f.files), func(file model.File) bool { return f.taken[file.Name] })
}

// Bytes takes a file and returns its content, or nil if it is absent.
func (f *Folder) Bytes(name string) []byte {
	i := f.index(name)
	if i < 0 {
		return nil
	}
	f.Take(name)
	if size := f.files[i].Data.Size(); size > maxFileBytes {
		f.report.Failf("%s has %d bytes, over the limit of %d", name, size, maxFileBytes)
		return nil
	}
	data, err := mmapio.ReadAll(f.files[i].Data)
	if err != nil {
		f.report.Failf("%s: %w", name, err)
	}
	return data
}

// Text takes a text file and returns it as Python reads it, with each line ending in \n.
func (f *Folder) Text(name string) string {
	return strings.ReplaceAll(string(model.ToUTF8(f.Bytes(name))), "\r\n", "\n")
}

// Decode takes a JSON file and fills value from it, if the file is there.
func (f *Folder) Decode(name string, value any) {
	if !f.Has(name) {
		return
	}
	if err := json.Unmarshal(model.ToUTF8(f.Bytes(name)), value); err != nil {
		f.report.Failf("%s: %w; correct the file, or get it again", name, err)
	}
}

// Object takes a file that holds a JSON object. The result is empty if the file is absent.
func (f *Folder) Object(name string) *Fields {
	if !f.Has(name) {
		return New(name, nil, f.report)
	}
	f.Take(name)
	object, err := model.ReadSettings(name, f.files[f.index(name)].Data)
	if err != nil {
		f.report.Failf("%w", err)
	}
	return New(name, object, f.report)
}

// Write adds or replaces a JSON file. value is [Fields], or anything that encoding/json takes.
func (f *Folder) Write(name string, value any) {
	if object, ok := value.(*Fields); ok {
		value = json.RawMessage(model.AppendJSON(nil, object.Entries))
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		f.report.Failf("%s: %w", name, err)
	}
	f.Put(name, mmapio.Bytes(text.Bytes()))
}

// Put adds or replaces a file.
func (f *Folder) Put(name string, data mmapio.Source) {
	f.files = slices.DeleteFunc(f.files, func(file model.File) bool { return file.Name == name })
	f.files = append(f.files, model.File{Name: name, Data: data})
	delete(f.taken, name)
}
