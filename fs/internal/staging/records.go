package staging

import (
	"fmt"
	"net/url"
	"time"

	"ztfs/mmapio"
)

// The operations of the journal. Released folders hold them for ever: a new
// one, or a new meaning for an old one, needs a new layoutVersion.
const (
	opDeclare  = "declare"  // File begins as the Size bytes of the base's file Path, or empty
	opLink     = "link"     // Path holds File
	opRemove   = "remove"   // Path holds nothing
	opRestore  = "restore"  // Path holds what the base has
	opMkdir    = "mkdir"    // Path is a folder
	opWrite    = "write"    // Size bytes of File at Offset are in the data file Data
	opTruncate = "truncate" // File has Size bytes; at 0 it gives up its data file
	opBoot     = "boot"     // what follows was written during the boot Boot
	opSynced   = "synced"   // the journal up to Offset, and all data that it names, is on disk
)

type record struct {
	Op     string `json:"op"`
	File   uint64 `json:"file,omitempty"`
	Path   Path   `json:"path,omitempty"`
	Data   uint64 `json:"data,omitempty"`
	Offset int64  `json:"offset,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Boot   string `json:"boot,omitempty"`
}

// Path is a path, stored with %XX because JSON cannot hold bytes that are not UTF-8.
type Path string

// MarshalText escapes the path.
func (e Path) MarshalText() ([]byte, error) {
	return []byte((&url.URL{Path: string(e)}).EscapedPath()), nil
}

// UnmarshalText undoes MarshalText.
func (e *Path) UnmarshalText(text []byte) error {
	path, err := url.PathUnescape(string(text))
	*e = Path(path)
	return err
}

// commit journals records as one line and then applies them, just as a replay
// would. They concern the file f, if it is not nil. The caller holds a.mu.
func (a *Area) commit(f *File, records ...record) error {
	if err := a.claim(); err != nil {
		return err
	}
	var line []record
	if f != nil && !f.declared {
		line = append(line, record{Op: opDeclare, File: f.id, Path: Path(f.origin), Size: f.content.size})
		if a.overlay[f.origin].file == f {
			line = append(line, record{Op: opLink, File: f.id, Path: Path(f.origin)})
		}
	}
	// Writing the same bytes again, as a shared mapping does, need not grow the journal.
	if r := records[0]; r.Op != opWrite || !f.content.written.covers(r.Offset, r.Offset+r.Size) {
		if err := a.store.journal.append(append(line, records...)); err != nil {
			return err
		}
	}
	if f != nil {
		a.files[f.id], f.declared = f, true
	}
	a.store.changed()
	return a.apply(records, a.store.folder)
}

func (a *Area) apply(records []record, folder *Folder) error {
	var displaced []*File
	linked := uint64(0)
	for _, r := range records {
		a.lastID = max(a.lastID, r.File)
		path, f := string(r.Path), a.files[r.File]
		a.version++
		if r.Op != opDeclare {
			displaced = append(displaced, a.overlay[path].file)
		}
		switch {
		case r.Op == opRemove, r.Op == opMkdir:
			a.overlay[path] = entry{folder: r.Op == opMkdir}
		case r.Op == opRestore:
			delete(a.overlay, path)
		case r.Offset < 0 || r.Size < 0 || r.Offset > maxFileSize || r.Size > maxFileSize:
			return fmt.Errorf("a %q record has an impossible size", r.Op)
		case r.Op == opDeclare:
			a.files[r.File] = a.newFile(r.File, path, a.originData(path, r.Size))
			a.files[r.File].declared = true
		case r.Op == opLink && f != nil:
			a.overlay[path], linked = entry{file: f}, f.id
		case r.Op == opWrite && f != nil:
			f.applyWrite(r, folder)
		case r.Op == opTruncate && f != nil:
			f.applyTruncate(r.Size)
		default:
			return fmt.Errorf("a %q record makes no sense", r.Op)
		}
	}
	for _, f := range displaced {
		if f != nil && f.id != linked {
			a.store.abandon(f.data, f)
		}
	}
	return nil
}

// originData returns the base's file at path, which had the given size when it was first changed.
func (a *Area) originData(path string, size int64) mmapio.Source {
	if size == 0 {
		return mmapio.Zeros(0)
	}
	if data, _ := a.base.Find(path); data != nil && data.Size() == size {
		return data
	}
	return mmapio.Broken(size, fmt.Errorf("the container no longer has the %s that was edited or renamed; replace or remove the staged file", path))
}

func (f *File) applyWrite(r record, folder *Folder) {
	f.data, f.content.dataPath = r.Data, folder.dataPath(r.Data)
	f.content.written = f.content.written.add(r.Offset, r.Offset+r.Size)
	f.content.size = max(f.content.size, r.Offset+r.Size)
	f.area.store.wrote(r.Data)
	f.touch()
}

// applyTruncate leaves the data file as it is: until the next checkpoint, a
// power cut brings back the state that needs its bytes.
func (f *File) applyTruncate(size int64) {
	f.content.size, f.content.inherited = size, min(f.content.inherited, size)
	f.content.written = f.content.written.clip(size)
	if size == 0 {
		f.area.store.abandon(f.data, nil)
		f.data = 0
	}
	f.touch()
}

func (f *File) touch() {
	f.edited, f.version, f.modTime = true, f.area.version, time.Now()
}
