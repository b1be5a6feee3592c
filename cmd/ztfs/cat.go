package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/internal/fs/flat"
	"ztfs/internal/fs/tree"
	"ztfs/internal/fs/volume"
	"ztfs/internal/mmapio"
)

func catCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("cat SOURCE PATH", "Write a file of the tree to standard output",
		"Write any file that a mount would show, views included, to standard output.",
		func(args []string) error {
			return withVolume(o, args[0], func(v *volume.Volume) error {
				if err := cat(v.Tree, args[1]); err != nil {
					return fmt.Errorf("%s: %w", args[0], err)
				}
				return nil
			})
		})
	command.Example = "  ztfs cat model.gguf .as/float32/output.weight.bin > output.f32"
	addCacheFlags(command, o)
	return command
}

func cat(t *tree.Tree, name string) error {
	name = path.Clean(strings.TrimLeft(name, "/"))
	node, err := t.Lookup(name)
	var explained *tree.AbsentError
	switch {
	case errors.As(err, &explained):
		return err
	case err != nil:
		if _, err := t.Lookup(flat.Stem(name) + ".json"); err == nil {
			return fmt.Errorf("%q is a tensor, not a file; ask for %s.bin or %[2]s.json", name, flat.Stem(name))
		}
		return fmt.Errorf("there is no file %q; `ztfs ls` lists the tensors, each of which has NAME.bin and NAME.json", name)
	case node.Data == nil:
		return fmt.Errorf("%q is a folder; name a file in it", name)
	}
	// Hiding the file's ReadFrom makes the copy use this buffer, and not a small one of its own.
	if _, err := io.CopyBuffer(struct{ io.Writer }{os.Stdout}, mmapio.NewReader(node.Data), make([]byte, 1<<20)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
