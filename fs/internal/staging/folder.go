// Package staging keeps changes to a container in a folder on disk until they are
// packed, through crashes and reboots. docs/internals/staging.md gives the folder's layout.
package staging

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/replace"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// What a folder holds. The lock is the first to be made and the last to go, so
// that a folder with other content but no lock is known not to be ours.
const (
	ownerLock    = "ztfs.lock"    // locked by the one writer; holds its mount point
	packLock     = "packing.lock" // locked while it packs
	manifestFile = "manifest.json"
	journalFile  = "journal"
	dataDir      = "data"
)

// MaxFileName is the longest name of a file that can have a folder.
const MaxFileName = 255 - len(paths.StagingSuffix)

// Why a folder cannot be had.
var (
	ErrBusy    = disk.ErrLocked
	ErrPending = errors.New("changes to it were left behind")
	ErrForeign = errors.New("is not a staging folder of yours")
)

// Folder is the staging folder of one file, held by the one process that may write to it.
type Folder struct {
	Path     string
	Manifest Manifest

	disk       disk.Disk
	owner      *disk.File
	packing    *disk.File
	unwritable error // why the folder takes no changes, if that is known
	dropped    bool  // load found that the last changes were lost
	writer     *Writer
}

// folderOf goes by the real path, so that a file has one folder by whatever link it is named.
func folderOf(disk disk.Disk, file string) *Folder {
	return &Folder{Path: paths.Real(file) + paths.StagingSuffix, disk: disk}
}

// File returns the real path of the file that the folder belongs to.
func (f *Folder) File() string { return strings.TrimSuffix(f.Path, paths.StagingSuffix) }

func (f *Folder) join(name string) string { return filepath.Join(f.Path, name) }

// DataPath returns the path of a data file.
func (f *Folder) DataPath(data uint64) string {
	return filepath.Join(f.Path, dataDir, strconv.FormatUint(data, 10))
}

// Claim makes the folder for changes to file. mountPoint is empty if they come from no mount.
func Claim(disk disk.Disk, file, mountPoint string, manifest Manifest) (*Folder, error) {
	f := folderOf(disk, file)
	if err := f.lock(mountPoint, true); err != nil {
		return nil, err
	}
	if pending, err := f.load(false); pending || err != nil {
		f.release()
		return nil, cmp.Or(err, ErrPending)
	}
	f.Manifest = manifest
	f.Manifest.Version = layoutVersion
	if err := f.prepare(); err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return f, nil
}

func (f *Folder) prepare() error {
	if err := f.clear(); err != nil {
		return err
	}
	if err := f.disk.SyncDir(f.Path); err != nil { // The lock must be on disk first.
		return err
	}
	if err := f.disk.Mkdir(f.join(dataDir), 0o700); err != nil {
		return err
	}
	return f.disk.WriteJSON(f.join(manifestFile), f.Manifest)
}

// Adopt takes over the folder of changes to file that were left behind. The
// caller has seen [Recover] report them.
func Adopt(disk disk.Disk, file, mountPoint string) (*Folder, error) {
	f := folderOf(disk, file)
	if err := f.lock(mountPoint, false); err != nil {
		return nil, err
	}
	if err := f.readManifest(); err != nil {
		f.release()
		return nil, err
	}
	return f, nil
}

// load finishes any interrupted pack, and reports whether the folder holds changes.
// force is that of [replace.Plan.Resume].
func (f *Folder) load(force bool) (pending bool, err error) {
	if err := f.readManifest(); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if packed, err := f.resumePlan(force); packed || err != nil {
		return false, err
	}
	summary, err := f.summarize(false)
	f.dropped = summary.dropped
	// A journal that cannot be read is still the user's to look into or discard.
	return err != nil || !summary.Empty(), nil
}

// Plan returns the folder's plan, by which a pack puts its new files in place.
func (f *Folder) Plan() replace.Plan { return replace.Plan{Disk: f.disk, Dir: f.Path} }

// resumePlan finishes an interrupted pack, and reports whether there was one and it held.
func (f *Folder) resumePlan(force bool) (packed bool, err error) {
	if !f.Plan().Exists() {
		return false, nil
	}
	if f.unwritable != nil {
		progress := f.Plan().Progress()
		if progress == replace.Partial {
			return false, fmt.Errorf("%s is a mix of old and new files, since its pack was interrupted (%w); "+
				"make the disk writable, or copy the model and %s to another with `cp -a`; "+
				"then any ztfs command finishes the pack", f.File(), f.unwritable, f.Path)
		}
		return progress == replace.Complete, nil
	}
	if err := f.BeginPack(); err != nil {
		return false, err
	}
	packed, err = f.Plan().Resume(force)
	if errors.Is(err, replace.ErrConflict) {
		err = fmt.Errorf("%w; if it was only copied or touched, `ztfs commit --force %s` finishes the pack",
			err, printable.Argument(f.File()))
	}
	return packed, err
}

// clear removes all but the locks. The manifest goes first, and with it the changes, in one step.
func (f *Folder) clear() error {
	entries, err := os.ReadDir(f.Path)
	isLock := func(e fs.DirEntry) bool { return e.Name() == ownerLock || e.Name() == packLock }
	entries = slices.DeleteFunc(entries, isLock)
	if err != nil || len(entries) == 0 {
		return err
	}
	if err := f.disk.RemoveAll(f.join(manifestFile)); err != nil {
		return err
	}
	if err := f.disk.SyncDir(f.Path); err != nil {
		return err
	}
	for _, e := range entries {
		err = errors.Join(err, f.disk.RemoveAll(f.join(e.Name())))
	}
	return err
}

// Close releases the folder, and removes it if it holds neither changes nor an unfinished pack.
func (f *Folder) Close() error {
	defer f.release()
	if f.Check() != nil || f.unwritable != nil {
		return nil
	}
	if pending, err := f.load(false); pending || err != nil {
		return nil // The next command meets the error again.
	}
	return f.Remove()
}

// Remove drops the changes and the folder, and releases it.
func (f *Folder) Remove() error {
	defer f.release()
	if f.Check() != nil {
		return nil // Whatever is at its path now is not ours.
	}
	err := f.clear()
	if err == nil {
		err = f.disk.RemoveAll(f.join(packLock))
	}
	if err == nil {
		err = f.disk.SyncDir(f.Path) // The lock must be the last to go on disk too.
	}
	if err == nil {
		err = f.disk.RemoveAll(f.join(ownerLock))
	}
	if err != nil {
		return fmt.Errorf("removing %s: %w", f.Path, err)
	}
	_ = f.disk.Rmdir(f.Path) // It fails if the next writer has moved in already.
	return nil
}
