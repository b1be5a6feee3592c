package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/meta"
	"ztfs/formats/model"
	"ztfs/fs"
)

func metaCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "meta ls|get|set|rm SOURCE [KEY [VALUE]]", Short: "List, read, set or remove metadata keys", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("say ls, get, set or rm") },
	}
	command.AddCommand(metaListCommand(), metaGetCommand(), metaSetCommand(), metaRemoveCommand())
	return command
}

func metaGetCommand() *cobra.Command {
	o := newOptions()
	var raw bool
	command := newCommand("get SOURCE KEY", "Print a key's value: a string as it is, anything else as JSON", "",
		func(args []string) error {
			return withReader(o, args[0], func(v *fs.Reader) error {
				value, err := meta.Get(v.Container(), args[1])
				if err != nil {
					return fmt.Errorf("%s: %w", v.Source(), err)
				}
				text, isString := value.(string)
				if !isString {
					text = string(model.AppendJSON(nil, value))
				}
				if !raw {
					text += "\n"
				}
				_, err = io.WriteString(results(), text)
				return err
			})
		})
	command.Flags().BoolVar(&raw, "raw", false, "add no line break")
	takeNegativeOperands(command)
	addSourceFlags(command, o)
	return command
}

// editKeys packs what edit returns over source.
func editKeys(source string, request fs.Request, edit func(*model.Model, *model.Format) (*model.Model, error)) error {
	o := newOptions()
	o.Source = source
	return writeAndReport(o, func(ctx context.Context, o fs.Options, progress fs.Progress) (*fs.Report, error) {
		return fs.Amend(ctx, o, request, progress, func(r *fs.Reader) (*model.Model, error) {
			return edit(r.Container(), r.Model.Format)
		})
	})
}

func metaRemoveCommand() *cobra.Command {
	var request fs.Request
	command := newCommand("rm SOURCE KEY", "Remove a key", "", func(args []string) error {
		return editKeys(args[0], request, func(m *model.Model, _ *model.Format) (*model.Model, error) {
			return meta.Remove(m, args[1])
		})
	})
	takeNegativeOperands(command)
	addRequestFlags(command, &request)
	return command
}
