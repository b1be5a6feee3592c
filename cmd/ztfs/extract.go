package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"ztfs/fs"
)

func extractCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("extract SOURCE DIR", "Write a model's tree as plain files", "",
		func(args []string) error {
			o.Source, o.Output = args[0], args[1]
			report, err := runWriter(o, fs.Extract)
			if err != nil {
				return err
			}
			printWarnings(report.Warnings)
			_, err = fmt.Fprintf(results(), "%s: %d tensors in %d files\n", args[1], report.Tensors, report.Files)
			return err
		})
	command.Flags().BoolVar(&o.Settings.Force, "force", false, "write into a folder that is not empty, replacing files")
	addSourceFlags(command, o)
	return command
}

func packCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("pack DIR DEST", "Make a container from plain files",
		`Make DEST from the files in DIR: NAME.bin with NAME.json, or NAME.npy, and
__metadata__.json and __files__/ if they are there.`,
		func(args []string) error {
			if err := checkWriteFlags(args[1], o.Settings); err != nil {
				return err
			}
			o.Output = args[1]
			return writeAndReport(o, func(ctx context.Context, o fs.Options, progress fs.Progress) (*fs.Report, error) {
				return fs.Assemble(ctx, args[0], o, progress)
			})
		})
	addWriteFlags(command, o)
	return command
}
