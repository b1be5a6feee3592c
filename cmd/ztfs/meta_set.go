package main

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/meta"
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
llama.cpp demands. In a folder, a key that config.json or the tokenizer has, or a
chat_template, changes in the files that transformers reads.`,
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
			return editKeys(source, request, func(m *model.Model, format *model.Format) (_ *model.Model, err error) {
				for pair := range slices.Chunk(pairs, 2) {
					if m, err = meta.Set(m, format, pair[0], pair[1], valueType); err != nil {
						return nil, err
					}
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

func readValueFile(name string) (text []byte, err error) {
	if name == "-" {
		text, err = io.ReadAll(os.Stdin)
	} else {
		text, err = os.ReadFile(name)
	}
	return model.ToUTF8(text), err
}
