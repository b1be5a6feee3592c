package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/serve"
	"ztfs/fs"
)

// serveCommand is the child process of Python's ztfs.open.
func serveCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("serve SOURCE", "Serve the tree to the Python package", "", func(args []string) error {
		// The parent sends a line to close the model. If it dies, standard input ends.
		ctx, stop := context.WithCancel(context.Background())
		go func() {
			_, _ = os.Stdin.Read(make([]byte, 1))
			stop()
		}()
		o.Source = args[0]
		r, err := fs.Open(ctx, *o)
		if err != nil {
			return err
		}
		tree := serve.Tree{Model: r.Container(), File: r.ReadFile, Remote: r.Remote()}
		err = serve.Serve(ctx, tree, func(socket string) { fmt.Println(socket) })
		return errors.Join(err, r.Close())
	})
	command.Hidden = true
	addSourceFlags(command, o)
	return command
}
