package listing

import (
	"path"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Dir is a tree of files that does not change. Paths are relative, with
// slashes, and the top is ".".
type Dir interface {
	// Find returns the data of a file, or nil for a folder.
	Find(path string) (data mmapio.Source, exists bool)
	// List returns the names in a folder, always in the same order. The caller does not change them.
	List(dir string) []string
}

// Files is a [Dir] of given files and the folders that their names imply.
type Files struct {
	data    map[string]mmapio.Source
	folders map[string][]string
}

// NewFiles puts files under the folder prefix. Of those whose names clash, the first stays.
func NewFiles(prefix string, files []model.File) *Files {
	f := &Files{data: map[string]mmapio.Source{}, folders: map[string][]string{".": nil}}
	for _, file := range files {
		name := path.Join(prefix, file.Name)
		if _, taken := f.Find(name); !taken && model.ValidFileName(file.Name) && f.enter(name) {
			f.data[name] = file.Data
		}
	}
	return f
}

// enter adds name to its folder, unless a file stands where a folder should.
func (f *Files) enter(name string) bool {
	dir := path.Dir(name)
	if _, exists := f.folders[dir]; !exists && (f.data[dir] != nil || !f.enter(dir)) {
		return false
	}
	f.folders[dir] = append(f.folders[dir], path.Base(name))
	return true
}

// Find implements [Dir].
func (f *Files) Find(path string) (mmapio.Source, bool) {
	if _, isFolder := f.folders[path]; isFolder {
		return nil, true
	}
	data, exists := f.data[path]
	return data, exists
}

// List implements [Dir].
func (f *Files) List(dir string) []string { return f.folders[dir] }
