package overlay

import (
	"errors"
	"iter"
	"slices"
	"strings"

	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

var errOverwritten = mmapio.Mark(mmapio.ErrChanged,
	errors.New("staged bytes were overwritten after this file was opened; open it again, or replace files instead of writing into them"))

// snapshot is the content that a file had at one version. The bytes of its origin
// never change. Staged bytes are overwritten in place, and reading those then fails.
type snapshot struct {
	content
	area  *Area
	since *epoch
}

// epoch is the writes to a data file between one snapshot and the next. A file knows
// only its latest epoch, so the earlier ones go with their snapshots.
type epoch struct {
	written spans
	next    *epoch
}

// snapshot is called with a.mu held.
func (f *File) snapshot() *snapshot {
	if f.epoch == nil {
		f.epoch = &epoch{}
	} else if f.epoch.written.overlaps(0, maxFileSize) {
		f.epoch.next = &epoch{}
		f.epoch = f.epoch.next
	}
	s := &snapshot{f.content, f.area, f.epoch}
	s.written = s.written.clone()
	return s
}

// Snapshot returns the present content of f, and the area's version, which [Area.Hold] keeps on disk.
func (f *File) Snapshot() (data mmapio.Source, info Info, version uint64) {
	a := f.area
	a.mu.RLock()
	data, info, version = f.content.origin, f.info(), a.version
	untouched := !f.edited
	a.mu.RUnlock()
	if untouched {
		return data, info, version
	}
	a.writing.Lock()
	defer a.writing.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	return f.snapshot(), f.info(), a.version
}

// ReadAt reads first and checks afterwards, since a writer says what it will write before it does.
func (s *snapshot) ReadAt(p []byte, off int64) (int, error) {
	p, end := mmapio.Clip(p, off, s.size)
	staged := s.written.within(off, off+int64(len(p)))
	if err := s.fill(p, off, staged); err != nil {
		s.area.failedReads.Add(1)
		return 0, err
	}
	s.area.mu.RLock()
	defer s.area.mu.RUnlock()
	for e := s.since; e != nil && len(staged) > 0; e = e.next {
		if slices.ContainsFunc(staged, func(part span) bool { return e.written.overlaps(part.start, part.end) }) {
			return 0, errOverwritten
		}
	}
	return len(p), end
}

// LocateScratch returns the data file, and how many bytes from off on it holds, so that a pack can share its blocks.
func (s *snapshot) LocateScratch(off int64) (path string, length int64) {
	s.area.mu.RLock()
	defer s.area.mu.RUnlock()
	staged, ok := s.written.next(off)
	if overwritten := s.since.next != nil || !s.since.written.empty(); overwritten || !ok || staged.start > off {
		return "", 0
	}
	return s.dataPath, staged.end - off
}

// FailedReads counts the times that the data of [Area.Changes] could not be read.
func (a *Area) FailedReads() uint64 { return a.failedReads.Load() }

// Changes returns the files that differ from the base's, in order of their paths. Their
// data is that of the version returned, or fails to read. [Area.Hold] keeps it on disk.
func (a *Area) Changes() (changes []listing.Change, version uint64) {
	return a.changes(a.changed)
}

// ChangesAt is [Area.Changes] for some paths alone.
func (a *Area) ChangesAt(paths ...string) (changes []listing.Change, version uint64) {
	return a.changes(func(yield func(string, entry) bool) {
		for _, path := range paths {
			e, known := a.overlay[path]
			if known && e.changed(path) && !yield(path, e) {
				return
			}
		}
	})
}

func (a *Area) changes(entries iter.Seq2[string, entry]) (changes []listing.Change, version uint64) {
	a.writing.Lock()
	defer a.writing.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	for path, e := range entries {
		if f := e.file; f != nil {
			changes = append(changes, listing.Change{Path: path, Data: f.snapshot(), Origin: f.origin, Intact: f.origin != "" && !f.edited})
		} else if data, _ := a.base.Find(path); data != nil {
			changes = append(changes, listing.Change{Path: path})
		}
	}
	slices.SortFunc(changes, func(a, b listing.Change) int { return strings.Compare(a.Path, b.Path) })
	return changes, a.version
}

// Hold keeps the data of one version on disk until Release, so that a view can be copied over its own source.
func (a *Area) Hold(version uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.holds[version]++
}

// Release undoes one Hold.
func (a *Area) Release(version uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.holds[version]--; a.holds[version] == 0 {
		delete(a.holds, version)
	}
}
