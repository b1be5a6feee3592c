// Package overlay lays changed files over the files of a container. Package staging stores the changes.
package overlay

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/staging"
	"ztfs/mmapio"
)

// Area is a tree of files with changes laid over it. Paths are those of [listing.Dir].
// Every change is one line of a journal, so it happens wholly or not at all.
type Area struct {
	base    listing.Dir
	modTime time.Time
	// acquire gives the folder for the first change. Until then the area leaves no trace on disk.
	acquire func() (*staging.Folder, error)

	failedReads atomic.Uint64

	amending   sync.RWMutex // taken before writing; shared by the writes that come through the kernel's cache
	amendments map[*Amendment]*File

	writing sync.RWMutex     // taken before mu; shared by writes to data files, which a snapshot must not cut in two
	pins    map[*File][]*Pin // guarded by writing

	mu        sync.RWMutex
	overlay   map[string]entry // the paths that were changed
	unchanged unchanged
	files     map[uint64]*File // the files that the journal has declared
	lossy     map[*File]bool   // the files that have ever lost a write
	writers   map[*File]int    // as counted by Doubt
	lastID    uint64
	version   uint64
	history   history
	holds     map[uint64]int  // the open readers of each version
	store     *staging.Writer // nil until the first change
	abandoned []abandoned
	timer     *time.Timer // starts the next checkpoint
	due       bool        // the timer is running
	unsynced  int64       // bytes written since the last checkpoint

	checkpointing sync.Mutex // taken before mu; guards closed
	closed        bool
}

// entry is what stands at a path: a file, a folder, or nothing where the base has something.
type entry struct {
	file   *File
	folder bool
}

func (e entry) exists() bool { return e.file != nil || e.folder }

func (e entry) changed(path string) bool {
	return e.file == nil || e.file.edited || e.file.origin != path
}

// NewArea returns base with no changes. Its files show modTime.
func NewArea(base listing.Dir, modTime time.Time, acquire func() (*staging.Folder, error)) *Area {
	return &Area{
		base: base, modTime: modTime, acquire: acquire,
		unchanged: unchanged{files: map[string]weak.Pointer[File]{}},
		overlay:   map[string]entry{}, files: map[uint64]*File{}, lossy: map[*File]bool{},
		history: history{versions: map[string]uint64{}}, holds: map[uint64]int{},
		amendments: map[*Amendment]*File{}, pins: map[*File][]*Pin{}, writers: map[*File]int{},
	}
}

// Lookup returns the file at path, or nil for a folder.
func (a *Area) Lookup(path string) (file *File, exists bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := a.find(path)
	return e.file, e.exists()
}

func (a *Area) find(path string) entry {
	if e, known := a.overlay[path]; known {
		return e
	}
	if f := a.unchanged.get(path); f != nil {
		return entry{file: f}
	}
	data, exists := a.base.Find(path)
	if data == nil {
		return entry{folder: exists}
	}
	f := a.newFile(a.newID(), path, data)
	f.path = path
	if number, ok := a.untouchedNumber(path); ok {
		f.number = number
	}
	a.unchanged.add(f)
	return entry{file: f}
}

func (a *Area) newID() uint64 {
	a.lastID++
	return a.lastID
}

func (a *Area) newFile(id uint64, origin string, data mmapio.Source) *File {
	return &File{
		area: a, id: id, number: id, origin: origin, mode: fs.FileMode(0o644), modTime: a.modTime,
		content: content{size: data.Size(), origin: data, inherited: data.Size()},
	}
}

// List returns the names in a folder: the base's in their order, then the new ones.
func (a *Area) List(dir string) []string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.list(dir)
}

func (a *Area) list(dir string) []string {
	if a.version == 0 {
		return a.base.List(dir)
	}
	present := map[string]bool{}
	for name, e := range a.changed {
		if path.Dir(name) == dir {
			present[path.Base(name)] = e.exists()
		}
	}
	var names []string
	for _, name := range a.base.List(dir) {
		if exists, changed := present[name]; exists || !changed {
			names = append(names, name)
		}
		delete(present, name)
	}
	maps.DeleteFunc(present, func(_ string, exists bool) bool { return !exists })
	return append(names, slices.Sorted(maps.Keys(present))...)
}

// changed yields the entries that differ from the base's. The caller holds a.mu.
func (a *Area) changed(yield func(path string, e entry) bool) {
	for path := range a.history.versions {
		if e, known := a.overlay[path]; known && e.changed(path) && !yield(path, e) {
			return
		}
	}
}

// Changed reports whether the file at path differs from the base's.
func (a *Area) Changed(path string) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	e, known := a.overlay[path]
	return known && e.changed(path)
}

// ListChanged returns the names in a folder that changed or hold a change, and still exist.
func (a *Area) ListChanged(dir string) []string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	names := map[string]bool{}
	for name, e := range a.changed {
		below, inside := strings.CutPrefix(name, dir+"/")
		if (inside || dir == ".") && e.exists() {
			first, _, _ := strings.Cut(below, "/")
			names[first] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Inheriting returns the changed files that may take some of their bytes from the base. That is any which
// was not emptied: the kernel writes back whole pages, with the old bytes in them.
func (a *Area) Inheriting() (paths []string) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for path, e := range a.changed {
		if e.file != nil && e.file.content.inherited > 0 {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}
