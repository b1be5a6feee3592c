package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"ztfs/fs"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// Do unmounts dir, and returns when the pack has ended. The report is nil if there was none to make.
func (u Unmount) Do(dir string, log *log.Logger, progress fs.Progress) (*fs.Report, error) {
	path, err := fs.MountPoint(dir)
	if err != nil {
		return nil, err
	}
	mount, err := fs.FindMount(path)
	if mount == nil {
		return nil, cmp.Or(err, notMounted(dir, path))
	}
	client := Dial(mount)
	if client != nil {
		defer client.Close()
	}
	if client == nil || isBindMount(mount) {
		return nil, unmountWithoutDaemon(mount, u, log)
	}
	report, err := client.Unmount(u, log, progress)
	if errors.Is(err, errRefused) {
		err = fmt.Errorf("%w\n%s stays mounted: mend this and try again, "+
			"or drop the changes with `ztfs umount --discard`", err, mount.Dir)
	}
	return report, err
}

// isBindMount reports whether an earlier entry of the table shows the same mount. The daemon would unmount that entry.
func isBindMount(mount *fs.MountEntry) bool {
	mounts, _ := fs.Mounts()
	first := slices.IndexFunc(mounts, func(m fs.MountEntry) bool { return m.Device == mount.Device })
	return first >= 0 && mounts[first].Dir != mount.Dir
}

// notMounted points to the mount if the user has named its container.
func notMounted(name, path string) error {
	mounts, _ := fs.Mounts()
	for _, mount := range mounts {
		if paths.Same(mount.Source, path) {
			return fmt.Errorf("%s is a container, not its mount point; run `ztfs umount %s`",
				name, printable.Argument(mount.Dir))
		}
	}
	return fmt.Errorf("%s is not a ztfs mount; `ztfs status` lists them", name)
}

// unmountWithoutDaemon clears a mount whose daemon has died, or does as a plain umount would and waits.
func unmountWithoutDaemon(mount *fs.MountEntry, request Unmount, log *log.Logger) error {
	file := fs.FileOf(mount.Source)
	stale := mount.Stale()
	pending, _ := fs.Recover(context.Background(), file, log)
	if !stale && (request.Output != "" || request.Discard && pending != nil) {
		return fmt.Errorf("the daemon of %s cannot be reached, so it would pack its changes as usual; "+
			"end it with SIGTERM, then run `ztfs discard` or `ztfs commit --output` on %s", mount.Dir, file)
	}
	err := fs.Unmount(mount.Dir)
	if stale && errors.Is(err, fs.ErrBusy) {
		err = fs.Detach(mount.Dir) // Its users get nothing but errors anyway.
	}
	if err != nil {
		return err
	}
	if stale {
		log.Printf("the daemon of %s had died; the mount is cleared", mount.Dir)
	}
	switch pending, err := fs.Recover(context.Background(), file, log); {
	case err != nil || pending == nil || pending.Active:
		return err
	case request.Discard:
		return fs.DiscardLeftovers(file)
	case request.Unchecked && stale:
		log.Print(fs.PendingError(file, pending))
		return nil
	default:
		return fs.PendingError(file, pending)
	}
}
