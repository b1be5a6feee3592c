package main

import (
	"github.com/spf13/cobra"

	"ztfs/fs"
)

func convertCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("convert SOURCE DEST", "Copy a model into another format, dtype or compression",
		`Copy SOURCE to DEST, whose format comes from its extension or --format. The tensors
keep their order, and DEST appears whole or not at all. A DEST that ends in / is a
model's folder: the weights, with the config, the tokenizer and other files beside them.`,
		func(args []string) error {
			o.Source, o.Output = args[0], args[1]
			if err := checkWriteFlags(o.Output, o.Settings); err != nil {
				return err
			}
			return writeAndReport(o, fs.Convert)
		})
	command.Example = "  ztfs convert model.gguf model.safetensors --dtype bfloat16\n  ztfs convert model.onnx model.tsar --max-error 1e-4\n" +
		`  ztfs convert model/ sharded/ --max-shard-size 5GB --rename 's/^module\.//'`
	addWriteFlags(command, o)
	addStepFlags(command, o)
	addCacheFlags(command, o)
	return command
}
