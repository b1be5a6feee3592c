package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
)

func commitCommand() *cobra.Command {
	o := newOptions()
	o.Access, o.Leftovers, o.Record = fs.ReadWrite, fs.Resume, daemon.Recorder("")
	var request fs.Request
	command := newCommand("commit FILE", "Pack changes that were left behind",
		`Pack the changes to FILE that a crash, a shutdown or a failed pack left behind.
For a mount with --create or --output, FILE is the new container.`,
		func(args []string) error {
			file, pending, err := findLeftovers(o, args[0])
			if pending == nil {
				return err
			}
			return withVolume(o, file, func(v *fs.Volume) error { return packAndReport(v, request) })
		})
	addPathFlag(command, &o.Output, "output", "DEST", "pack to DEST instead, as when the disk is full")
	addInPlaceFlag(command, func(on bool) { request.Patch = &on })
	addWriteFlags(command, o)
	addCacheFlags(command, o)
	command.PreRunE = func(*cobra.Command, []string) error {
		if o.Output == "" && o.Settings != (fs.Settings{Force: o.Settings.Force}) {
			return usagef("--format, --dtype and the other flags for writing are for a new container; add --output")
		}
		return nil
	}
	return command
}

func discardCommand() *cobra.Command {
	o := newOptions()
	return newCommand("discard FILE", "Drop changes that were left behind",
		"Drop the changes to FILE that a crash, a shutdown or a failed pack left behind.",
		func(args []string) error {
			file, pending, err := findLeftovers(o, args[0])
			if pending == nil {
				return err
			}
			if err := fs.DiscardLeftovers(file); err != nil {
				return err
			}
			_, err = fmt.Fprintf(results(), "%s: dropped the changes to %d files\n", file, len(pending.Changed)+len(pending.Removed))
			return err
		})
}

// findLeftovers returns no changes if there is nothing to do, or an error.
func findLeftovers(o *fs.Options, source string) (file string, pending *fs.Pending, err error) {
	if file, err = fs.StagedFileOf(source, messages); err != nil {
		return file, nil, err
	}
	if o.Settings.Force && o.Output == "" {
		if finished, err := fs.ForcePack(context.Background(), file, messages); err != nil {
			return file, nil, err
		} else if finished {
			_, err = fmt.Fprintf(results(), "%s: finished the interrupted pack\n", file)
			return file, nil, err
		}
	}
	switch pending, err = fs.Recover(context.Background(), file, messages); {
	case err != nil:
		return file, nil, err
	case pending != nil && pending.Active:
		return file, nil, fs.PendingError(file, pending)
	case pending != nil:
		return file, pending, nil
	}
	if _, err := os.Stat(file); err != nil {
		return file, nil, fmt.Errorf("%s does not exist, and has no pending changes", source)
	}
	if o.Output != "" {
		return file, nil, fmt.Errorf("%s has no pending changes, so %s was not written; `ztfs convert` makes a copy", source, o.Output)
	}
	messages.Printf("%s has no pending changes", source)
	return file, nil, nil
}
