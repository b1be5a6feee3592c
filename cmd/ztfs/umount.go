package main

import (
	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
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
	bar := progress{label: "packing"}
	report, err := request.Do(dir, messages, bar.update)
	bar.clear()
	return printReport(results(), report, err)
}
