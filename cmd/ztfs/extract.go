package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"ztfs/fs"
	"ztfs/mmapio"
)

func extractCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("extract SOURCE DIR", "Write a model's tree as plain files", "",
		func(args []string) error {
			o.Output = args[1] + "/"
			if !mmapio.IsRemote(o.Output) {
				if err := os.MkdirAll(filepath.Dir(filepath.Clean(o.Output)), 0o777); err != nil {
					return err
				}
			}
			return withVolume(o, args[0], func(v *fs.Volume) error { return extract(v, args[1]) })
		})
	addStepFlags(command, o)
	command.Flags().BoolVar(&o.Settings.Force, "force", false, "write into a folder that is not empty, replacing files")
	addCacheFlags(command, o)
	return command
}

func extract(v *fs.Volume, dir string) error {
	var request fs.Request
	request.WriteTree()
	bar := progress{label: "extracting"}
	report, err := v.Pack(request, bar.update)
	bar.clear()
	if err != nil {
		return err
	}
	printWarnings(report.Warnings)
	_, err = fmt.Fprintf(results(), "%s: %d tensors in %d files\n", dir, report.Tensors, report.Files)
	return err
}

func packCommand() *cobra.Command {
	o := newOptions()
	o.Create = true
	command := newCommand("pack DIR DEST", "Make a container from plain files",
		`Make DEST from the files in DIR: NAME.bin with NAME.json, or NAME.npy, and
__metadata__.json and __files__/ if they are there.`,
		func(args []string) error {
			if err := checkWriteFlags(args[1], o.Settings); err != nil {
				return err
			}
			return withVolume(o, args[1], func(v *fs.Volume) error {
				var request fs.Request
				if err := request.AddFolder(args[0], v.Dest); err != nil {
					return err
				}
				return packAndReport(v, request)
			})
		})
	addWriteFlags(command, o)
	return command
}
