package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/formats/model"
	"ztfs/fs"
)

func metaSetCommand() *cobra.Command {
	var (
		file      string
		valueType model.Type
		request   fs.Request
	)
	command := newCommand("set SOURCE KEY [VALUE] [KEY VALUE]...", "Set one key or several",
		`Set each KEY to its VALUE, in one pack. The last may take the content of --file
instead. A key keeps its type unless --type gives another. A value that is not a
string is written as JSON. A new key is a number, a bool or an array if it reads as
one, except in safetensors. In GGUF, a key that llama.cpp knows gets the type that
llama.cpp demands. In a folder, chat_template also goes where transformers reads it.`,
		func(args []string) error {
			source, pairs := args[0], args[1:]
			if (file == "") == (len(pairs)%2 == 1) {
				return usagef("give either VALUE or --file for the last KEY")
			}
			if file != "" {
				text, err := readValueFile(file)
				if err != nil {
					return err
				}
				pairs = append(pairs, string(text))
			}
			return editMetadata(source, &request, func(v *fs.Volume) (model.Metadata, error) {
				m, err := withPairs(v, pairs, valueType)
				if err != nil {
					return nil, fmt.Errorf("%s: %w; correct the value, or give another --type", source, err)
				}
				for pair := range slices.Chunk(pairs, 2) {
					followKey(v.Container(), pair[0], pair[1], &request)
				}
				return m, nil
			})
		})
	command.Args = checkPairs
	command.Example = `  ztfs meta set model.gguf general.name Mine general.version 2
  ztfs meta set model.gguf tokenizer.chat_template --file template.jinja`
	command.Flags().StringVar(&file, "file", "", "read the last value from `F`; - is standard input")
	command.Flags().Var(parsed{"T", func(text string) (err error) {
		valueType, err = model.ParseType(text)
		return err
	}}, "type", "the type of each value: uint32, float32, bool, string, array<string> and so on")
	takeNegativeOperands(command)
	addRequestFlags(command, &request)
	return command
}

func checkPairs(command *cobra.Command, args []string) error {
	seen := map[string]bool{}
	for i := 1; i < len(args); i += 2 {
		if seen[args[i]] {
			return fmt.Errorf("the key %q is given twice", args[i])
		}
		seen[args[i]] = true
	}
	return operands("SOURCE", "KEY")(command, args[:min(len(args), 2)])
}

func withPairs(v *fs.Volume, pairs []string, given model.Type) (model.Metadata, error) {
	m := v.Model.Metadata
	for pair := range slices.Chunk(pairs, 2) {
		entry, err := newEntry(m, v.Model.Format, pair[0], pair[1], given)
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", pair[0], err)
		}
		m = m.With(entry)
	}
	return m, nil
}

func readValueFile(name string) (text []byte, err error) {
	if name == "-" {
		text, err = io.ReadAll(os.Stdin)
	} else {
		text, err = os.ReadFile(name)
	}
	return model.ToUTF8(text), err
}

func newEntry(m model.Metadata, format *model.Format, key, text string, given model.Type) (model.Entry, error) {
	old, exists := m.Find(key)
	if keyType := format.KeyType; given == "" && keyType != nil {
		value, _ := model.ParseJSON([]byte(text))
		given = keyType(m, key, value)
	}
	entry := model.Entry{Key: key, Value: text, Type: cmp.Or(given, old.Type)}
	_, wasString := old.Value.(string)
	if entry.Type == "string" && old.Type == "" {
		entry.Type, wasString = "", true // No format needs to be told that.
	}
	if entry.Type == "string" || entry.Type == "" && (wasString || !exists && format.OnlyStrings) {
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
