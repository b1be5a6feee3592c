package overlay

import (
	"hash/maphash"
	"maps"
	"weak"
)

// unchanged holds the files of the base that were looked up, for as long as
// anything refers to them: a listing may look up millions.
type unchanged struct {
	files   map[string]weak.Pointer[File]
	sweepAt int
}

func (u *unchanged) get(path string) *File { return u.files[path].Value() }

func (u *unchanged) add(f *File) {
	if len(u.files) >= u.sweepAt {
		maps.DeleteFunc(u.files, func(_ string, f weak.Pointer[File]) bool { return f.Value() == nil })
		u.sweepAt = 2*len(u.files) + 1024
	}
	u.files[f.path] = weak.Make(f)
}

// keep moves the file at path, if it was looked up, to the overlay, since it or its name is about to change.
func (a *Area) keep(path string) {
	if f := a.unchanged.get(path); f != nil {
		a.overlay[path] = entry{file: f}
	}
	delete(a.unchanged.files, path)
}

var numberSeed = maphash.MakeSeed()

// UntouchedNumber returns the [Info.Number] of the base's file at path, which is the same at each
// lookup. It fails once the path has changed, since the file that had the number may be elsewhere.
func (a *Area) UntouchedNumber(path string) (number uint64, ok bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.untouchedNumber(path)
}

func (a *Area) untouchedNumber(path string) (uint64, bool) {
	return maphash.String(numberSeed, path)>>3 | 1<<61, a.history.versions[path] == 0
}
