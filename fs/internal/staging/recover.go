package staging

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"ztfs/fs/internal/disk"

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

// Recover brings file to rest: it waits for a pack in progress, finishes one that
// was interrupted, and removes a folder with nothing in it. It returns the
// changes that are pending then, or nil, and calls waiting before a long wait.
func Recover(disk disk.Disk, file string, waiting func()) (*Pending, error) {
	f := folderOf(disk, file)
	for deadline := time.Now().Add(unmountGrace); ; time.Sleep(lockPoll) {
		switch err := f.tryLock(false); {
		case err == nil:
			return f.recoverOwned()
		case errors.Is(err, fs.ErrNotExist):
			return nil, nil
		case errors.Is(err, syscall.EROFS) && !Replacing(file):
			return f.describe(false, ""), nil
		case !errors.Is(err, ErrBusy):
			return nil, err
		}
		if f.awaitPack(waiting) {
			deadline = time.Now().Add(unmountGrace)
			continue
		}
		// A plain umount returns before the daemon has noticed.
		mountPoint, _ := os.ReadFile(f.join(ownerLock))
		if isMounted(string(mountPoint)) || time.Now().After(deadline) {
			return f.describe(true, string(mountPoint)), nil
		}
	}
}

func (f *Folder) recoverOwned() (*Pending, error) {
	defer f.release()
	switch pending, err := f.load(); {
	case err != nil:
		return nil, err
	case pending:
		return f.describe(false, ""), nil
	}
	return nil, f.Remove()
}

func (f *Folder) describe(active bool, mountPoint string) *Pending {
	summary, err := f.summarize()
	pending := &Pending{Folder: f.Path, Active: active, MountPoint: mountPoint, Summary: summary}
	if err != nil {
		pending.Damage = err.Error()
	}
	return pending
}

// awaitPack reports whether there was a pack to wait for.
func (f *Folder) awaitPack(waiting func()) bool {
	lock, err := flock(f.join(packLock), os.O_RDONLY, unix.LOCK_SH|unix.LOCK_NB)
	packing := errors.Is(err, ErrBusy)
	if packing {
		waiting()
		lock, err = flock(f.join(packLock), os.O_RDONLY, unix.LOCK_SH)
	}
	if err == nil {
		lock.Close()
	}
	return packing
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

// Replacing reports whether the files of a model may be a mix of old and new just now.
func Replacing(file string) bool {
	f := folderOf(disk.Disk{}, file)
	return f.Plan().Exists() && f.checkTrust() == nil
}
