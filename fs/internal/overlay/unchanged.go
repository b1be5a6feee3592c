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

// numberOf returns the number of a file of the base, which is the same each time that it is looked up.
// Once its path has changed, the file that first had the number may be elsewhere.
func (a *Area) numberOf(path string, id uint64) uint64 {
	if a.history.versions[path] > 0 {
		return id
	}
	return maphash.String(numberSeed, path)>>3 | 1<<61
}
