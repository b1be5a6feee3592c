package main

import (
	"github.com/spf13/cobra"

	"ztfs/formats/step"
	"ztfs/fs"
)

func convertCommand() *cobra.Command {
	o := newOptions()
	command := newCommand("convert SOURCE DEST", "Copy a model into another format, dtype or compression",
		`Copy SOURCE to DEST, whose format comes from its extension or --format. The tensors
keep their order, and DEST appears whole or not at all. A DEST that ends in / is a
model's folder: the weights, with the config, the tokenizer and other files beside them.

DEST may be s3://BUCKET/KEY, or a prefix that ends in /. There, and with --share or
--resume, each shard appears once it is whole, and the index and the config come last.`,
		func(args []string) error {
			o.Source, o.Output = args[0], args[1]
			if err := checkWriteFlags(o.Output, o.Settings); err != nil {
				return err
			}
			if o.Share != nil && o.Settings.MaxShardSize == 0 {
				return usagef("--share divides the shards of a model; give --max-shard-size too")
			}
			return writeAndReport(o, fs.Convert)
		})
	command.Example = "  ztfs convert model.gguf model.safetensors --dtype bfloat16\n  ztfs convert model.onnx model.tsar --max-error 1e-4\n" +
		`  ztfs convert model/ sharded/ --max-shard-size 5GB --rename 's/^module\.//'`
	addWriteFlags(command, o)
	command.Flags().Var(parsed{"K-of-N", func(text string) error {
		share, err := step.ParseShare(text)
		o.Share = &share
		return err
	}}, "share", "write only the shards of worker K of N, counting from 0")
	command.Flags().BoolVar(&o.Finish, "resume", false, "keep the shards that are finished, and write the rest")
	addSourceFlags(command, o)
	addLibraryFlag(command, o)
	return command
}
