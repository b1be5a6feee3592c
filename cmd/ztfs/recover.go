package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
)

func commitCommand() *cobra.Command {
	o := newOptions()
	o.Record = daemon.Recorder("")
	var request fs.Request
	command := newCommand("commit FILE", "Pack changes that were left behind",
		`Pack the changes to FILE that a crash, a shutdown or a failed pack left behind.
For a mount with --create or --output, FILE is the new container.`,
		func(args []string) error {
			o.Source = args[0]
			if err := daemon.CheckNotMountPoint(o.Source); err != nil {
				return err
			}
			return writeAndReport(o, func(ctx context.Context, o fs.Options, progress fs.Progress) (*fs.Report, error) {
				return fs.Commit(ctx, o, request, progress)
			})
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
			o.Source = args[0]
			if err := daemon.CheckNotMountPoint(o.Source); err != nil {
				return err
			}
			file, pending, err := fs.FindLeftovers(context.Background(), *o)
			if pending == nil {
				return err
			}
			if err := fs.DiscardLeftovers(file); err != nil {
				return err
			}
			files := len(pending.Changed) + len(pending.Removed)
			_, err = fmt.Fprintf(results(), "%s: dropped the changes to %d files\n", file, files)
			return err
		})
}
