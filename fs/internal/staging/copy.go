package staging

import (
	"errors"
	"fmt"
	"io"
	"os"

	"ztfs/fs/internal/disk"
)

// CopyFor makes a folder for changes to file that starts with those of f. It may be on another disk.
func (f *Folder) CopyFor(file, mountPoint string, manifest Manifest) (*Folder, error) {
	numbers, err := f.DataFiles()
	if err != nil {
		return nil, err
	}
	target, err := Claim(f.disk, file, mountPoint, manifest)
	if err != nil {
		return nil, err
	}
	if err := f.copyInto(target, numbers); err != nil {
		return nil, errors.Join(fmt.Errorf("copying the changes in %s: %w", f.Path, err), target.Remove())
	}
	return target, nil
}

// copyInto gives target the journal last, and in one step, since that is what makes the changes pending.
func (f *Folder) copyInto(target *Folder, numbers []uint64) error {
	for _, data := range numbers {
		if err := copySparse(f.disk, f.DataPath(data), target.DataPath(data)); err != nil {
			return err
		}
	}
	if err := f.disk.SyncDir(target.join(dataDir)); err != nil {
		return err
	}
	journal, err := os.ReadFile(f.join(journalFile))
	if err != nil {
		return err
	}
	return f.disk.ReplaceFile(target.join(journalFile), journal)
}

func copySparse(d disk.Disk, from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	ranges, err := disk.Allocated(source)
	if err != nil {
		return err
	}
	target, err := d.Create(to, 0o600)
	if err != nil {
		return err
	}
	for _, r := range ranges {
		_, err = io.Copy(io.NewOffsetWriter(target, r.Start), io.NewSectionReader(source, r.Start, r.End-r.Start))
		if err != nil {
			break
		}
	}
	return errors.Join(err, target.Truncate(disk.FingerprintAt(from).Size), target.Sync(), target.Close())
}
