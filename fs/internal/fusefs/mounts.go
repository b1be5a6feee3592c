package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"ztfs/internal/printable"

	"github.com/moby/sys/mountinfo"
)

// ErrBusy reports that a mount is in use.
var ErrBusy = errors.New("is busy: a process has a file open or mapped there, or its working directory")

// Entry is a ztfs mount in the system's table.
type Entry struct {
	Dir    string
	Source string
	// Owner is the user whose daemon serves it.
	Owner int
	// Device tells the mount from any other that exists now. Its bind mounts share it.
	Device string
}

// Mounts returns the ztfs mounts, the latest last.
func Mounts() ([]Entry, error) {
	infos, err := mountinfo.GetMounts(mountinfo.FSTypeFilter(mountType))
	entries := make([]Entry, len(infos))
	for i, info := range infos {
		entries[i] = Entry{Dir: info.Mountpoint, Source: info.Source, Owner: os.Geteuid(), Device: fmt.Sprintf("%d:%d", info.Major, info.Minor)}
		for option := range strings.SplitSeq(info.VFSOptions, ",") {
			if uid, ok := strings.CutPrefix(option, "user_id="); ok {
				entries[i].Owner, _ = strconv.Atoi(uid)
			}
		}
	}
	return entries, err
}

// Find returns the ztfs mount on dir, an absolute path without symlinks, or nil.
func Find(dir string) (*Entry, error) {
	entries, err := Mounts()
	for _, entry := range slices.Backward(entries) {
		if entry.Dir == dir {
			return &entry, nil
		}
	}
	return nil, err
}

// Stale reports whether the mount has lost its daemon. Unlike stat, statfs is never answered from a cache.
func (e *Entry) Stale() bool {
	err := syscall.Statfs(e.Dir, &syscall.Statfs_t{})
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

// Unmount takes the mount off dir, without waiting for its daemon.
func Unmount(dir string) error {
	if err := checkUncovered(dir); err != nil {
		return err
	}
	err := unmount(dir, false)
	// A file that has just been closed can hold the mount for a moment longer.
	for delay := 5 * time.Millisecond; errors.Is(err, syscall.EBUSY) && delay < 200*time.Millisecond; delay *= 2 {
		time.Sleep(delay)
		err = unmount(dir, false)
	}
	if errors.Is(err, syscall.EBUSY) {
		return fmt.Errorf("%s %w; find it with `fuser -vm %s`, end that use and try again", dir, ErrBusy, printable.Argument(dir))
	} else if err != nil {
		return fmt.Errorf("unmounting %s: %w", dir, err)
	}
	return nil
}

// Detach takes the mount off dir even if it is in use.
func Detach(dir string) error {
	if err := checkUncovered(dir); err != nil {
		return err
	}
	return unmount(dir, true)
}

// checkUncovered guards against unmounting another filesystem, since the system takes the topmost mount off a folder.
func checkUncovered(dir string) error {
	stack, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != dir, false })
	if n := len(stack); n > 0 && stack[n-1].FSType != mountType {
		return fmt.Errorf("%s has a %s mount over the ztfs one; unmount that first", dir, stack[n-1].FSType)
	}
	return nil
}

// CheckFree fails if dir has a ztfs mount already.
func CheckFree(dir string) error {
	switch mount, _ := Find(dir); {
	case mount != nil && mount.Stale():
		return fmt.Errorf("%s is a mount whose daemon has died (transport endpoint is not connected); clear it with `ztfs umount %s`",
			dir, printable.Argument(dir))
	case mount != nil:
		return fmt.Errorf("%s is already a mount of %s; run `ztfs umount %s` first, or choose another folder", dir, mount.Source, printable.Argument(dir))
	}
	return nil
}

func prepare(dir string) error {
	if err := cmp.Or(CheckFree(dir), Available()); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return fmt.Errorf("the mount point must be a folder: %w", err)
	}
	return nil
}
