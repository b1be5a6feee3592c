package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"ztfs/fs"
	"ztfs/mmapio"
)

func catCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("cat SOURCE PATH", "Write a file of the tree to standard output",
		"Write any file that a mount would show, views included, to standard output.",
		func(args []string) error {
			return withReader(o, args[0], func(v *fs.Reader) error {
				if err := cat(v, args[1]); err != nil {
					return fmt.Errorf("%s: %w", args[0], err)
				}
				return nil
			})
		})
	command.Example = "  ztfs cat model.gguf .as/float32/output.weight.bin > output.f32"
	addSourceFlags(command, o)
	addLibraryFlag(command, o)
	return command
}

func cat(v *fs.Reader, name string) error {
	data, err := v.ReadFile(name)
	if err != nil {
		return err
	}
	widenPipe(os.Stdout)
	err = mmapio.EachChunk(data, 256<<10, func(chunk []byte, _ int64) error {
		_, err := os.Stdout.Write(chunk)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
