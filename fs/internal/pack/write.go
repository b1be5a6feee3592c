package pack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"ztfs/formats"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/replace"
	"ztfs/fs/internal/staging"
	"ztfs/mmapio"
)

// Progress is told how many bytes have been written, and about how many there will be.
type Progress func(done, total int64)

// Write writes every new file, and only then renames them into place. folder is
// that of the file being written. After an error other than
// [replace.ErrUnfinished], every file is as it was.
func (p *Plan) Write(d disk.Disk, folder *staging.Folder, progress Progress) error {
	if err := folder.BeginPack(); err != nil {
		return err
	}
	moves := p.planMoves(folder.Plan())
	if err := p.writeTemporaries(d, moves, progress); err != nil {
		_ = replace.RemoveTemporaries(d, moves) // The next attempt removes them too.
		return err
	}
	p.Report.Warnings = p.findings.All() // Reading the data may have added some.
	return folder.Plan().Run(moves)
}

func (p *Plan) writeTemporaries(d disk.Disk, moves []replace.Move, progress Progress) error {
	if err := replace.RemoveTemporaries(d, moves); err != nil {
		return err
	}
	if err := p.CheckSpace(); err != nil {
		return err
	}
	folders, err := p.makeFolders(d)
	if err != nil {
		return err
	}
	var done, total int64
	for _, out := range p.outputs {
		total += out.estimate
	}
	for _, out := range p.outputs {
		if out.Removed() {
			continue
		}
		size, err := p.write(d, out, func(written int64) { progress(min(done+written, total), total) })
		if err != nil {
			return fmt.Errorf("writing %s: %w", out.path, err)
		}
		done, p.Report.Bytes = done+out.estimate, p.Report.Bytes+size
		p.Report.Files++
	}
	for _, dir := range folders {
		if err := d.SyncDir(dir); err != nil {
			return err
		}
	}
	if p.job.Dest == "" {
		return CheckOverSource(p.job.Source)
	}
	return nil
}

// write makes the temporary file, and returns its size.
func (p *Plan) write(d disk.Disk, o output, progress func(int64)) (int64, error) {
	like := cmp.Or(o.copyOf, o.path)
	if !exists(like) {
		like = p.predecessor
	}
	old := disk.AccessOf(like)
	mode := fs.FileMode(0o666)
	if old != nil {
		mode = 0o600 // Until it has the old file's owner.
	}
	file, err := d.Create(o.temporary, mode)
	if err != nil {
		return 0, err
	}
	w := mmapio.NewWriter(file)
	w.Progress = progress
	err = cmp.Or(o.Write(w), w.Flush())
	if err == nil && old != nil && o.patch == nil {
		if like != o.path || o.replacesLink && isLink(o.path) {
			old.Mode = old.Mode.Perm() | 0o600 // A file of the user's own takes the place of, say, a cache's blob.
		}
		err = file.SetAccess(old)
	}
	if err == nil && !p.unsynced {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil && old != nil && o.standalone {
		// This is the last guard before the file takes the place of what may be the only copy of a model.
		if _, err := openIndex(o.temporary); err != nil {
			return 0, fmt.Errorf("the new file would not open, so the old one stays: %w", err)
		}
	}
	return w.Offset(), err
}

// openIndex opens the model at an absolute path, and closes it again.
func openIndex(path string) (*formats.Opened, error) {
	cache := mmapio.NewCache(16<<20, filepath.Dir(path))
	defer cache.Close()
	m, err := formats.Open(context.Background(), mmapio.Local(filepath.Dir(path)), filepath.Base(path), cache)
	if err != nil {
		return nil, err
	}
	return m, m.Close()
}
