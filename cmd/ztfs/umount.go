package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

func umountCommand() *cobra.Command {
	var request daemon.Unmount
	command := newCommand("umount DIR", "Unmount, and pack any changes",
		`Check the pending changes, unmount DIR, and wait for the pack. If the changes
cannot be packed, every problem is listed and DIR stays mounted.`,
		func(args []string) error { return unmount(args[0], request) })
	command.Aliases = []string{"unmount"}
	command.Flags().BoolVar(&request.Discard, "discard", false, "drop the changes")
	addPathFlag(command, &request.Output, "output", "DEST", "pack to DEST instead, and leave the container alone")
	addRequestFlags(command, &request.Request)
	command.MarkFlagsMutuallyExclusive("discard", "output")
	return command
}

func unmount(dir string, request daemon.Unmount) error {
	path, err := fs.MountPoint(dir)
	if err != nil {
		return err
	}
	mount, err := fs.FindMount(path)
	if err != nil {
		return err
	} else if mount == nil {
		return notMounted(dir, path)
	}
	if isBindMount(mount) {
		return unmountWithoutDaemon(mount, request)
	}
	client := daemon.Dial(mount)
	if client == nil {
		return unmountWithoutDaemon(mount, request)
	}
	defer client.Close()
	bar := progress{label: "packing"}
	report, err := client.Unmount(request, func(notice string) { messages.Print(notice) }, bar.update)
	bar.clear()
	return printReport(results(), report, err)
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
			return fmt.Errorf("%s is a container, not its mount point; run `ztfs umount %s`", name, printable.Argument(mount.Dir))
		}
	}
	return fmt.Errorf("%s is not a ztfs mount; `ztfs status` lists them", name)
}

// unmountWithoutDaemon clears a mount whose daemon has died, or does as a plain umount would and waits.
func unmountWithoutDaemon(mount *fs.MountEntry, request daemon.Unmount) error {
	file := fs.FileOf(mount.Source)
	stale := mount.Stale()
	if pending, _ := fs.Recover(context.Background(), file, messages); !stale && (request.Output != "" || request.Discard && pending != nil) {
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
		messages.Printf("the daemon of %s had died; the mount is cleared", mount.Dir)
	}
	switch pending, err := fs.Recover(context.Background(), file, messages); {
	case err != nil || pending == nil || pending.Active:
		return err
	case request.Discard:
		return fs.DiscardLeftovers(file)
	case request.Unchecked && stale:
		messages.Print(fs.PendingError(file, pending))
		return nil
	default:
		return fs.PendingError(file, pending)
	}
}
