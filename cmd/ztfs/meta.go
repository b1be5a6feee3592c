package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/formats/model"
	"ztfs/fs"
)

func metaCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "meta get|set|rm SOURCE KEY [VALUE]", Short: "Read, set or remove one metadata key", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("say get, set or rm") },
	}
	command.AddCommand(metaGetCommand(), metaSetCommand(), metaRemoveCommand())
	return command
}

func findKey(v *fs.Volume, key string) (model.Entry, error) {
	entry, found := v.Container().Metadata.Find(key)
	if !found {
		return entry, fmt.Errorf("%s has no key %q; `ztfs cat SOURCE %s` shows them all", v.Source(), key, model.MetadataFile)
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
	addStepFlags(command, o)
	addCacheFlags(command, o)
	return command
}

// editMetadata packs over source, with the metadata that edit returns.
func editMetadata(source string, request fs.Request, edit func(*fs.Volume) (model.Metadata, error)) error {
	o := newOptions()
	o.Access, o.Leftovers, o.Settings.Force = fs.ReadWrite, fs.Refuse, request.Force
	return withVolume(o, source, func(v *fs.Volume) error {
		if v.Refusal != nil {
			return fmt.Errorf("%w (`ztfs convert` makes a copy)", v.Refusal)
		}
		m, err := edit(v)
		if err != nil {
			return err
		}
		request.SetMetadata(m)
		return packAndReport(v, request)
	})
}

func metaRemoveCommand() *cobra.Command {
	var request fs.Request
	command := newCommand("rm SOURCE KEY", "Remove a key", "", func(args []string) error {
		return editMetadata(args[0], request, func(v *fs.Volume) (model.Metadata, error) {
			_, err := findKey(v, args[1])
			return v.Model.Metadata.Without(args[1]), err
		})
	})
	addRequestFlags(command, &request)
	return command
}

func metaSetCommand() *cobra.Command {
	var (
		file      string
		valueType model.Type
		request   fs.Request
	)
	command := newCommand("set SOURCE KEY [VALUE]", "Set a key",
		`Set KEY to VALUE, or to the content of --file. The key keeps its type unless --type
gives another. A value that is not a string is written as JSON. A new key is a
number, a bool or an array if it reads as one, except in safetensors. In GGUF, a
key that llama.cpp knows gets the type that llama.cpp demands.`,
		func(args []string) error {
			if (file == "") == (len(args) == 2) {
				return usagef("give either VALUE or --file")
			}
			text, err := []byte(strings.Join(args[2:], "")), error(nil)
			if file != "" {
				if text, err = readValueFile(file); err != nil {
					return err
				}
			}
			return editMetadata(args[0], request, func(v *fs.Volume) (model.Metadata, error) {
				entry, err := newEntry(v, args[1], string(text), valueType)
				if err != nil {
					return nil, fmt.Errorf("%s: key %q: %w; correct the value, or give another --type", args[0], args[1], err)
				}
				return v.Model.Metadata.With(entry), nil
			})
		})
	command.Example = "  ztfs meta set model.gguf tokenizer.chat_template --file template.jinja"
	command.Flags().StringVar(&file, "file", "", "read the value from `F`; - is standard input")
	command.Flags().Var(parsed{"T", func(text string) (err error) {
		valueType, err = model.ParseType(text)
		return err
	}}, "type", "uint32, float32, bool, string, array<string> and so on")
	addRequestFlags(command, &request)
	return command
}

func readValueFile(name string) (text []byte, err error) {
	if name == "-" {
		text, err = io.ReadAll(os.Stdin)
	} else {
		text, err = os.ReadFile(name)
	}
	return model.ToUTF8(text), err
}

func newEntry(v *fs.Volume, key, text string, given model.Type) (model.Entry, error) {
	old, exists := v.Model.Metadata.Find(key)
	if keyType := v.Model.Format.KeyType; given == "" && keyType != nil {
		value, _ := model.ParseJSON([]byte(text))
		given = keyType(v.Model.Metadata, key, value)
	}
	entry := model.Entry{Key: key, Value: text, Type: cmp.Or(given, old.Type)}
	_, wasString := old.Value.(string)
	if entry.Type == "string" && old.Type == "" {
		entry.Type, wasString = "", true // No format needs to be told that.
	}
	if entry.Type == "string" || entry.Type == "" && (wasString || !exists && v.Model.Format.OnlyStrings) {
		return entry, nil
	}
	if word := strings.ToLower(strings.TrimSpace(text)); word == "true" || word == "false" {
		text = word
	}
	value, err := model.ParseJSON([]byte(text))
	switch {
	case err != nil && entry.Type == "" && !exists:
		return entry, nil
	case err != nil:
		return entry, fmt.Errorf("%.40q is not a %s value: %w", text, cmp.Or(entry.Type, "JSON"), err)
	case entry.Type != "":
		value, err = entry.Type.Fit(value)
	}
	entry.Value = value
	return entry, err
}

var negativeNumber = regexp.MustCompile(`^-(\d|Infinity)`)

// protectNegativeValue keeps the -1 of `meta set SOURCE KEY -1` from being taken for a flag.
func protectNegativeValue(args []string) []string {
	i := slices.IndexFunc(args, negativeNumber.MatchString)
	if i < 0 || args[0] != "meta" || slices.Contains(args, "--") {
		return args
	}
	return slices.Concat(args[:i], args[i+1:], []string{"--", args[i]})
}
