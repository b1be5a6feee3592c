package overlay

import "github.com/tidwall/btree"

// history knows the version at which each path last changed.
type history struct {
	versions map[string]uint64
	paths    btree.Map[uint64, string]
}

// advance starts a version, in which path has changed. It is empty for a file that has lost its name.
func (a *Area) advance(path string) {
	if a.version++; path == "" {
		return
	}
	h := &a.history
	h.paths.Delete(h.versions[path])
	h.paths.Set(a.version, path)
	h.versions[path] = a.version
}

// Version changes whenever a name or the bytes of a file do.
func (a *Area) Version() uint64 {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.version
}

// ChangedSince returns the paths that have changed after a version, the latest last, and the present version.
func (a *Area) ChangedSince(version uint64) (paths []string, now uint64) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	a.history.paths.Ascend(version+1, func(_ uint64, path string) bool {
		paths = append(paths, path)
		return true
	})
	return paths, a.version
}
