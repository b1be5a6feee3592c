package staging

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/replace"
	"ztfs/internal/paths"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// unmountGrace is how long a daemon whose mount is gone gets to start its pack.
const unmountGrace = 2 * time.Second

// Pending describes the changes to a file that are not packed yet.
type Pending struct {
	Folder string `json:"folder"`
	// Active says that a running ztfs holds the changes. Otherwise they were left behind.
	Active     bool   `json:"active"`
	MountPoint string `json:"mountpoint,omitempty"`
	Summary
	// Damage says why the changes cannot be listed, if they cannot.
	Damage string `json:"damage,omitempty"`
}

// Recovery says how to recover.
type Recovery struct {
	Disk disk.Disk
	// Force finishes an interrupted pack even if its files have changed since.
	Force bool
	// Impatient takes a running pack for pending changes, where waiting for it could deadlock.
	Impatient bool
	// Log is told of long waits, and of changes that were lost.
	Log *log.Logger
}

// Recover waits for a running pack of file, finishes an interrupted one, and removes
// a folder with nothing in it. It returns the changes that are pending then, or nil.
func (r Recovery) Recover(ctx context.Context, file string) (*Pending, error) {
	f := folderOf(r.Disk, file)
	sayWaiting := sync.OnceFunc(func() { r.Log.Printf("waiting for the pack of %s to end", file) })
	for deadline := time.Now().Add(unmountGrace); ; time.Sleep(lockPoll) {
		switch err := f.tryLock(false); {
		case err == nil:
			return r.recoverOwned(f)
		case errors.Is(err, fs.ErrNotExist):
			return nil, nil
		case !errors.Is(err, ErrBusy):
			return nil, err
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !r.Impatient && f.beingPacked():
			sayWaiting()
			deadline = time.Now().Add(unmountGrace)
			continue
		}
		// A plain umount returns before the daemon has noticed.
		mountPoint, _ := os.ReadFile(f.join(ownerLock))
		if r.Impatient && f.beingPacked() || isMounted(string(mountPoint)) || time.Now().After(deadline) {
			return f.describe(true, string(mountPoint)), nil
		}
	}
}

func (r Recovery) recoverOwned(f *Folder) (*Pending, error) {
	defer f.release()
	switch pending, err := f.load(r.Force); {
	case err != nil:
		return nil, err
	case pending:
		return f.describe(false, ""), nil
	case f.dropped:
		r.Log.Print("warning: ", f.DroppedWarning())
	}
	if f.unwritable != nil {
		return nil, nil
	}
	return nil, f.Remove()
}

// DroppedWarning tells the user what [History.Dropped] means.
func (f *Folder) DroppedWarning() string {
	return fmt.Sprintf("the machine went down, or the disk dropped out, before the last changes in %s were synced, "+
		"so those are left out", f.Path)
}

func (f *Folder) describe(active bool, mountPoint string) *Pending {
	summary, err := f.summarize(active)
	pending := &Pending{Folder: f.Path, Active: active, MountPoint: mountPoint, Summary: summary}
	if err != nil {
		pending.Damage = err.Error()
	}
	return pending
}

func (f *Folder) beingPacked() bool {
	lock, err := f.disk.Lock(f.join(packLock), os.O_RDONLY, unix.LOCK_SH|unix.LOCK_NB)
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, ErrBusy)
}

func isMounted(mountPoint string) bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter(mountPoint))
	return len(mounts) > 0
}

// HasFolder reports whether there is anything in the place of the folder of file.
func HasFolder(file string) bool {
	_, err := os.Lstat(folderOf(disk.Disk{}, file).Path)
	return err == nil
}

// FilesIn returns the files in dir that have a staging folder.
func FilesIn(dir string) (files []string) {
	entries, _ := os.ReadDir(dir)
	seen := map[string]bool{}
	for _, entry := range entries {
		// The folder of a link lies beside its target.
		file, staged := strings.CutSuffix(filepath.Join(dir, entry.Name()), paths.StagingSuffix)
		if !staged && entry.Type()&os.ModeSymlink == 0 {
			continue
		}
		folder := folderOf(disk.Disk{}, file)
		if _, err := os.Lstat(folder.join(manifestFile)); err == nil && !seen[folder.Path] {
			files, seen[folder.Path] = append(files, file), true
		}
	}
	return files
}

// Replacing reports whether the files of a model may be a mix of old and new just now.
func Replacing(file string) bool {
	f := folderOf(disk.Disk{}, file)
	if !f.Plan().Exists() || f.checkTrust() != nil {
		return false
	}
	// Where nothing can be written, the plan is at rest.
	return unix.Access(f.join(ownerLock), unix.W_OK) == nil || f.Plan().Progress() == replace.Partial
}
