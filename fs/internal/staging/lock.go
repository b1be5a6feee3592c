package staging

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"ztfs/fs/internal/disk"
	"ztfs/internal/paths"

	"golang.org/x/sys/unix"
)

const (
	// lockPatience outlasts a command that holds the lock only to look.
	lockPatience = 300 * time.Millisecond
	lockPoll     = 10 * time.Millisecond
)

// lock takes the owner's lock, first making the folder if asked to.
func (f *Folder) lock(mountPoint string, create bool) error {
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(lockPoll) {
		err := f.tryLock(create)
		if err == nil {
			// Only for messages and a shorter wait, so a full disk need not stop us.
			_ = f.owner.Truncate(0)
			_, _ = f.owner.WriteAt([]byte(mountPoint), 0)
			return nil
		}
		raced := errors.Is(err, ErrBusy) || create && errors.Is(err, fs.ErrNotExist)
		if !raced || time.Now().After(deadline) {
			return err
		}
	}
}

func (f *Folder) tryLock(create bool) error {
	err := fs.ErrExist
	if create {
		err = f.disk.Mkdir(f.Path, 0o700)
	}
	if errors.Is(err, fs.ErrExist) {
		err = f.checkTrust()
	}
	if err != nil {
		return err
	}
	f.owner, err = f.disk.Lock(f.join(ownerLock), os.O_RDWR|os.O_CREATE, unix.LOCK_EX|unix.LOCK_NB)
	if disk.Unwritable(err) && !create { // Its changes can still be packed to another disk.
		f.unwritable = err
		f.owner, err = f.disk.Lock(f.join(ownerLock), os.O_RDONLY, unix.LOCK_EX|unix.LOCK_NB)
	}
	return err
}

// Check fails if the folder is no longer at its path. Another writer may have
// made a new one there, which is not ours to touch.
func (f *Folder) Check() error {
	if !f.owner.AtItsPath() {
		return fmt.Errorf("%s has been moved or removed; if it was moved, unmount with a plain `umount` "+
			"and run `ztfs commit` at the new place", f.Path)
	}
	return nil
}

// checkTrust guards against a folder that someone else put in a shared directory:
// its plan would rename files with our rights, and it would show them our data.
func (f *Folder) checkTrust() error {
	info, err := os.Lstat(f.Path)
	if errors.Is(err, syscall.ENAMETOOLONG) || errors.Is(err, syscall.ENOTDIR) {
		return fs.ErrNotExist
	} else if err != nil {
		return err
	}
	notOurs := fmt.Errorf("%s %w: ztfs did not make it, so move it out of the way", f.Path, ErrForeign)
	if paths.Owner(info) != os.Geteuid() {
		return fmt.Errorf("%s %w: it belongs to another user, who can commit or discard it", f.Path, ErrForeign)
	} else if !info.IsDir() {
		return notOurs
	}
	entries, err := os.ReadDir(f.Path)
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ownerLock }) {
		return notOurs
	}
	// A chmod -R of the model's folder lets others in. Shut them out, then see what they left.
	if mode := info.Mode().Perm(); mode != 0o700 && (mode != 0o711 || !f.Plan().Exists()) {
		_ = f.disk.Chmod(f.Path, 0o700) // Some filesystems have no modes.
		entries, err = os.ReadDir(f.Path)
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && paths.Owner(info) != os.Geteuid() {
			return fmt.Errorf("%s %w: another user put %q in it; remove that", f.Path, ErrForeign, entry.Name())
		}
	}
	return err
}

// BeginPack makes other commands wait until the folder is released.
func (f *Folder) BeginPack() (err error) {
	err = f.Check()
	if err == nil && f.packing == nil {
		f.packing, err = f.disk.Lock(f.join(packLock), os.O_RDWR|os.O_CREATE, unix.LOCK_EX)
	}
	return err
}

// release leaves the folder, with its changes, to others.
func (f *Folder) release() {
	for _, lock := range []*disk.File{f.owner, f.packing} {
		if lock != nil {
			_ = lock.Close()
		}
	}
	f.owner, f.packing = nil, nil
}
