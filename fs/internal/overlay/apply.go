package overlay

import (
	"fmt"
	"time"

	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/staging"
	"ztfs/mmapio"
)

// commit journals records as one line and then applies them, just as a replay
// would. They concern the file f, if it is not nil. The caller holds a.mu.
func (a *Area) commit(f *File, records ...staging.Record) error {
	if err := a.claim(); err != nil {
		return err
	}
	var line []staging.Record
	if f != nil && !f.declared {
		line = append(line, staging.Record{Op: staging.OpDeclare, File: f.id, Path: disk.Path(f.origin), Size: f.content.size})
		if a.keep(f.path); f.path != "" {
			line = append(line, staging.Record{Op: staging.OpLink, File: f.id, Path: disk.Path(f.origin)})
		}
	}
	// Writing the same bytes again, as a shared mapping does, need not grow the journal.
	if r := records[0]; r.Op != staging.OpWrite || !f.content.written.covers(r.Offset, r.Offset+r.Size) {
		if err := a.store.Append(append(line, records...)); err != nil {
			return err
		}
	}
	if f != nil {
		a.files[f.id], f.declared = f, true
	}
	a.scheduleCheckpoint()
	if records[0].Op == staging.OpWrite {
		a.countWritten(records[0].Size)
	}
	err := a.apply(records, a.store.Folder)
	if f != nil && records[0].Op != staging.OpLost {
		a.journalLoss(f)
	}
	return err
}

func (a *Area) apply(records []staging.Record, folder *staging.Folder) error {
	var displaced []*File
	for _, r := range records {
		a.lastID = max(a.lastID, r.File)
		path, f := string(r.Path), a.files[r.File]
		switch r.Op {
		case staging.OpDeclare, staging.OpLost:
		case staging.OpWrite, staging.OpTruncate:
			if f != nil {
				a.advance(f.path)
			}
		default:
			a.keep(path)
			a.advance(path)
			if old := a.overlay[path].file; old != nil && old.path == path {
				old.path, displaced = "", append(displaced, old)
			}
		}
		switch {
		case r.Op == staging.OpRemove, r.Op == staging.OpMkdir:
			a.overlay[path] = entry{folder: r.Op == staging.OpMkdir}
		case r.Op == staging.OpRestore:
			delete(a.overlay, path)
		case r.Offset < 0 || r.Size < 0 || r.Offset > maxFileSize || r.Size > maxFileSize:
			return fmt.Errorf("a %q record has an impossible size", r.Op)
		case r.Op == staging.OpDeclare:
			a.files[r.File] = a.newFile(r.File, path, a.originData(path, r.Size))
			a.files[r.File].declared = true
		case r.Op == staging.OpLink && f != nil:
			a.overlay[path], f.path = entry{file: f}, path
		case r.Op == staging.OpWrite && f != nil:
			f.applyWrite(r, folder)
		case r.Op == staging.OpTruncate && f != nil:
			f.applyTruncate(r.Size)
		case r.Op == staging.OpLost && f != nil:
			f.applyLoss(r)
		default:
			return fmt.Errorf("a %q record makes no sense", r.Op)
		}
	}
	for _, f := range displaced {
		if f.path == "" && (f.data != 0 || f.opens > 0) {
			a.abandon(abandoned{file: f, since: f.dataSince})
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

func (f *File) applyWrite(r staging.Record, folder *staging.Folder) {
	f.data, f.content.dataPath = r.Data, folder.DataPath(r.Data)
	f.content.add(r.Offset, r.Offset+r.Size)
	f.lost.remove(r.Offset, r.Offset+r.Size)
	f.touch()
}

// applyTruncate leaves the data file as it is: until the next checkpoint, a
// power cut brings back the state that needs its bytes.
func (f *File) applyTruncate(size int64) {
	f.content.truncate(size)
	f.started = f.area.version
	f.lost.clip(size)
	if size == 0 && f.data != 0 {
		f.area.abandon(abandoned{data: f.data, since: f.dataSince})
		f.data = 0
	}
	f.touch()
}

func (f *File) touch() {
	f.edited, f.version, f.modTime = true, f.area.version, time.Now()
}
