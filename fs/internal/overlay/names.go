package overlay

import (
	"path"
	"syscall"
	"time"

	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/staging"
)

// Vacancy says what a path holds after its file has left.
type Vacancy bool

const (
	// Empty leaves nothing at the path.
	Empty Vacancy = false
	// Restored brings back the base's file, if it has one.
	Restored Vacancy = true
)

// Create puts a new, empty file at path, in the place of any file that is there.
func (a *Area) Create(path string) (*File, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.checkPlace(path); err != nil {
		return nil, err
	}
	id := a.newID()
	if err := a.commit(nil, staging.Record{Op: staging.OpDeclare, File: id}, staging.Record{Op: staging.OpLink, File: id, Path: disk.Path(path)}); err != nil {
		return nil, err
	}
	a.files[id].modTime, a.files[id].started = time.Now(), a.version
	return a.files[id], nil
}

// checkPlace reports why no file can be put at name.
func (a *Area) checkPlace(name string) error {
	switch {
	case !a.find(path.Dir(name)).folder:
		return syscall.ENOENT
	case a.find(name).folder:
		return syscall.EISDIR
	}
	return nil
}

// Mkdir makes a folder.
func (a *Area) Mkdir(name string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case !a.find(path.Dir(name)).folder:
		return syscall.ENOENT
	case a.find(name).exists():
		return syscall.EEXIST
	}
	return a.commit(nil, staging.Record{Op: staging.OpMkdir, Path: disk.Path(name)})
}

// Remove removes a file or an empty folder.
func (a *Area) Remove(path string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch e := a.find(path); {
	case !e.exists():
		return syscall.ENOENT
	case e.folder && len(a.list(path)) > 0:
		return syscall.ENOTEMPTY
	}
	return a.commit(nil, a.vacate(path, Empty))
}

// Revert takes back the change at name. If that was a rename, the file is
// also back under its old name, unless another has taken it.
func (a *Area) Revert(name string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	e, known := a.overlay[name]
	if !known {
		return nil
	}
	if data, inBase := a.base.Find(name); e.folder && (data != nil || !inBase) && len(a.list(name)) > 0 {
		return syscall.ENOTEMPTY
	}
	records := []staging.Record{a.vacate(name, Restored)}
	if f := e.file; f != nil && f.origin != "" && !a.find(f.origin).exists() && a.find(path.Dir(f.origin)).folder {
		records = append(records, a.vacate(f.origin, Restored))
	}
	return a.commit(nil, records...)
}

// Rename moves a file, over any file at the new path. It stages no data. For a
// folder it gives EXDEV, as overlayfs does, on which mv moves file by file.
func (a *Area) Rename(from, to string, left Vacancy) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := a.find(from)
	switch {
	case !e.exists():
		return syscall.ENOENT
	case e.folder:
		return syscall.EXDEV
	case from == to:
		return nil
	}
	if err := a.checkPlace(to); err != nil {
		return err
	}
	return a.commit(e.file, staging.Record{Op: staging.OpLink, File: e.file.id, Path: disk.Path(to)}, a.vacate(from, left))
}

// vacate returns the record that frees path. Only what the base has needs a mark of its absence.
func (a *Area) vacate(path string, left Vacancy) staging.Record {
	if _, inBase := a.base.Find(path); inBase && left == Empty {
		return staging.Record{Op: staging.OpRemove, Path: disk.Path(path)}
	}
	return staging.Record{Op: staging.OpRestore, Path: disk.Path(path)}
}
