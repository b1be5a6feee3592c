// Command ztfs mounts models as directories, and inspects, edits and converts them.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
)

// The exit statuses, besides 0.
const (
	exitFailure = 1
	exitUsage   = 2
)

// version is set by the Makefile.
var version string

// exitError is an error with a status of its own. It has no cause if all has been said.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

// usageError marks a wrong call.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	hideSecretArguments()
	os.Exit(run(os.Args[0], os.Args[1:]))
}

func run(program string, args []string) int {
	root := newRoot()
	if filepath.Base(program) == umountHelper {
		root = umountHelperCommand()
	}
	args, err := translateMountHelper(root, program, args)
	command := root
	if err == nil {
		root.SetArgs(protectNegativeOperands(root, args))
		command, err = root.ExecuteC()
	}
	var exit exitError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		if exit.cause != nil {
			messages.Print(exit.cause)
		}
		return exit.status
	}
	// Only cobra's own errors and usageError get here: action wraps the rest.
	messages.Printf("%v\nusage: %s\nsee `%s --help`", err, command.UseLine(), command.CommandPath())
	return exitUsage
}

// action adapts a command's body to cobra, keeping its failures apart from wrong calls.
func action(body func(args []string) error) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		err := body(args)
		var reported daemon.ReportedError
		switch {
		case err == nil, errors.As(err, &usageError{}), errors.As(err, &exitError{}):
			return err
		case errors.As(err, &reported):
			return exitError{status: reported.Status}
		case daemon.MayPass(err):
			return exitError{daemon.ExitTemporary, err}
		}
		return exitError{exitFailure, err}
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "ztfs COMMAND",
		Short: "Mount a model as a directory",
		Long: `ztfs mounts a model as a directory: a safetensors folder, a GGUF, a PyTorch
checkpoint and more, on disk, on the Hugging Face Hub or in S3. Each tensor is a
raw NAME.bin with a NAME.json beside it. Views dequantize it, quantize it or spell
it for another runtime as you read. Edits are staged, and packed on unmount.

The other commands inspect, convert and merge models without a mount. Only mount,
umount and run need FUSE.

SOURCE is a model's file or folder, any part of a split GGUF, or a *.index.json.
It may be remote, and is then fetched as it is read:
hf://OWNER/NAME[@REV][/PATH], https://HOST/FILE or s3://BUCKET/KEY.`,
		Example: `  ztfs info hf://HuggingFaceTB/SmolLM2-135M-Instruct
  ztfs mount hf://HuggingFaceTB/SmolLM2-135M-Instruct smol
  llama-cli -m smol/.for/llama.cpp/.as/q4_k_m/.export/model.gguf
  ztfs umount smol
  ztfs convert model.gguf hf-model/ --for transformers`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(command *cobra.Command, _ []string) error {
			fmt.Fprint(os.Stderr, command.UsageString())
			return exitError{status: exitUsage}
		},
	}
	root.SetVersionTemplate("ztfs {{.Version}}\n")
	cobra.EnableCommandSorting = false
	addGroup(root, "Look at a model:",
		infoCommand(), lsCommand(), statsCommand(), showCommand(), catCommand(), verifyCommand(), diffCommand())
	addGroup(root, "Write or change a model:", convertCommand(), metaCommand(), extractCommand(), packCommand())
	addGroup(root, "Mount a model:",
		mountCommand(), umountCommand(), runCommand(), statusCommand(), commitCommand(), discardCommand())
	root.AddCommand(cacheCommand(), serveCommand(), manualCommand(root))
	groupFlagsByTask(root)
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// operands demands one argument for each name. A name in brackets is optional.
func operands(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		case len(args) < len(names) && names[len(args)][0] != '[':
			return fmt.Errorf("%s is missing", names[len(args)])
		}
		for i, arg := range args {
			if arg == "" && names[i] != "KEY" {
				return fmt.Errorf("%s is empty", names[i])
			}
		}
		return nil
	}
}

// newCommand takes its operands from use, such as "cat SOURCE PATH".
func newCommand(use, short, long string, body func(args []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Long: long, Args: operands(strings.Fields(use)[1:]...), RunE: action(body)}
}
