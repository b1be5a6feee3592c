package formats

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"ztfs/formats/model"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// folder opens the siblings of a model's entry file, each once. Their names come
// from inside that file, so it lets none of them lead elsewhere.
type folder struct {
	dir, entry string
	// realDir is dir without symlinks, and store is the folder that the entry's own link leads to.
	realDir, store string
	// onlyShards says that a sibling must parse as a shard, so a link to it can expose nothing else.
	onlyShards bool

	mu     sync.Mutex
	byPath map[string]*mmapio.File
	files  []*mmapio.File
}

func newFolder(entry string) *folder {
	f := &folder{dir: filepath.Dir(entry), entry: entry, byPath: map[string]*mmapio.File{}}
	f.realDir, _ = filepath.EvalSymlinks(f.dir) // If either fails, so does opening the entry.
	target, _ := filepath.EvalSymlinks(entry)
	f.store = filepath.Dir(target)
	return f
}

// openEntry follows any link, since the user chose this file.
func (f *folder) openEntry() (*mmapio.File, error) { return f.open(f.entry) }

// Open implements [model.Folder].
func (f *folder) Open(name string) (mmapio.Source, error) {
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("the path %q leads outside the model's folder, and ztfs does not follow it; export the model again", name)
	}
	if !f.onlyShards {
		if err := f.checkLinks(name); err != nil {
			return nil, err
		}
	}
	file, err := f.open(filepath.Join(f.dir, name))
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f *folder) open(path string) (*mmapio.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if file := f.byPath[path]; file != nil {
		return file, nil
	}
	file, err := mmapio.Open(path)
	if err == nil {
		f.byPath[path], f.files = file, append(f.files, file)
	}
	return file, err
}

// checkLinks fails if name leads out of the folder, other than to where the entry's
// own link leads, or into the store of a cache. A cloned model could link to a private file.
func (f *folder) checkLinks(name string) error {
	target, err := filepath.EvalSymlinks(filepath.Join(f.dir, name))
	if err != nil || paths.Within(f.realDir, target) || filepath.Dir(target) == f.store || f.inCache(target) {
		return err
	}
	return fmt.Errorf("%q is a link that leads outside the model's folder, to %q; put the file itself there", name, target)
}

// inCache reports whether target is among the blobs that a Hugging Face cache keeps above its snapshots.
func (f *folder) inCache(target string) bool {
	for dir := filepath.Dir(f.realDir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if paths.Within(filepath.Join(dir, "blobs"), target) {
			return true
		}
	}
	return false
}

func (f *folder) opened() []*mmapio.File {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.files)
}

func (f *folder) close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, file := range f.files {
		err = errors.Join(err, file.Close())
	}
	f.files = nil
	return err
}

// otherFiles returns the top-level files that are no containers or indexes, nor
// ztfs's own, and whose names the container's own files have not taken.
func (f *folder) otherFiles(own []model.File) ([]model.File, error) {
	names, err := listFolder(f.dir)
	if err != nil {
		return nil, err
	}
	taken := map[string]bool{}
	for _, file := range own {
		top, _, _ := strings.Cut(file.Name, "/")
		taken[top] = true
	}
	var files []model.File
	for _, name := range names {
		path := filepath.Join(f.dir, name)
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || taken[name] || f.byPath[path] != nil || classify(path).format != nil {
			continue
		}
		data := mmapio.OpenOnEachRead(path, info)
		if err := f.checkLinks(name); err != nil {
			data = mmapio.Broken(info.Size(), err)
		}
		files = append(files, model.File{Name: name, Data: data})
	}
	return files, nil
}

// listFolder returns the sorted names in dir, except folders and what ztfs put there.
func listFolder(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && !strings.HasSuffix(name, paths.StagingSuffix) && !strings.HasPrefix(name, ".ztfs") {
			names = append(names, name)
		}
	}
	return names, err
}
