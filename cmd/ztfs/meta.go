package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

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

func findKey(v *fs.Volume, key string) (model.Entry, error) {
	entry, found := v.Container().Metadata.Find(key)
	if !found {
		return entry, fmt.Errorf("%s has no key %q in its metadata; %s", v.Source(), key,
			cmp.Or(whereRead(v.Container(), key), "`ztfs meta ls` lists them"))
	}
	return entry, nil
}

func metaGetCommand() *cobra.Command {
	o := newOptions()
	var raw bool
	command := newCommand("get SOURCE KEY", "Print a key's value: a string as it is, anything else as JSON", "",
		func(args []string) error {
			return withVolume(o, args[0], func(v *fs.Volume) error {
				entry, err := findKey(v, args[1])
				if err != nil {
					return err
				}
				text, isString := entry.Value.(string)
				if !isString {
					text = string(model.AppendJSON(nil, entry.Value))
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
	addStepFlags(command, o)
	addCacheFlags(command, o)
	return command
}

// editMetadata packs over source, with the metadata that edit returns. It may add to the request.
func editMetadata(source string, request *fs.Request, edit func(*fs.Volume) (model.Metadata, error)) error {
	o := newOptions()
	o.Access, o.Leftovers, o.Allowed = fs.ReadWrite, fs.Refuse, request.Allowed
	return withVolume(o, source, func(v *fs.Volume) error {
		if v.Refusal != nil {
			return fmt.Errorf("%w (`ztfs convert` makes a copy)", v.Refusal)
		}
		m, err := edit(v)
		if err != nil {
			return err
		}
		request.SetMetadata(m)
		return packAndReport(v, *request)
	})
}

func metaRemoveCommand() *cobra.Command {
	var request fs.Request
	command := newCommand("rm SOURCE KEY", "Remove a key", "", func(args []string) error {
		return editMetadata(args[0], &request, func(v *fs.Volume) (model.Metadata, error) {
			_, err := findKey(v, args[1])
			if err == nil {
				warnIfReadElsewhere(v.Container(), args[1])
			}
			return v.Model.Metadata.Without(args[1]), err
		})
	})
	takeNegativeOperands(command)
	addRequestFlags(command, &request)
	return command
}
