package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"ztfs/internal/fs/flat"
	"ztfs/internal/fs/pack"
	"ztfs/internal/fs/unpacked"
	"ztfs/internal/fs/volume"
)

func extractCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("extract SOURCE DIR", "Write a container's tree as plain files", "",
		func(args []string) error {
			return withVolume(o, args[0], func(v *volume.Volume) error { return extract(v, args[1], o) })
		})
	addDTypeFlag(command, &o.Settings)
	command.Flags().BoolVar(&o.Settings.Force, "force", false, "write into a folder that is not empty, replacing files")
	addCacheFlags(command, o)
	return command
}

func extract(v *volume.Volume, dir string, o *volume.Options) error {
	listing := v.Tree.Base
	if o.Settings.DType != "" {
		retyping := pack.Retype(listing.Container, o.Settings.DType, false)
		listing = flat.NewListing(retyping.Container)
		defer func() { printWarnings(retyping.Warnings()) }()
	}
	bar := progress{label: "extracting"}
	files, err := unpacked.Extract(listing, dir, o.Settings.Force, bar.update)
	bar.clear()
	if err == nil {
		_, err = fmt.Fprintf(results(), "%s: %d tensors in %d files\n", dir, len(listing.Container.Tensors), files)
	}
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
			return withVolume(o, args[1], func(v *volume.Volume) error {
				changes, err := unpacked.Read(args[0], v.Dest)
				if err != nil {
					return err
				}
				return packAndReport(v, o, changes...)
			})
		})
	addWriteFlags(command, &o.Settings)
	return command
}
