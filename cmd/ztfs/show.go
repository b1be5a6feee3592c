package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/cmd/internal/inspect/arraytext"
	"ztfs/formats/step"
	"ztfs/fs"
)

func showCommand() *cobra.Command {
	o := newOptions()
	var all bool
	command := newCommand("show SOURCE NAME [SPEC]", "Print a tensor's values, as NumPy does",
		`Print the tensor NAME, or NumPy's [SPEC] of it. Of more than 1000 values, only the
corners are read and shown. Quantized tensors, and floats that NumPy lacks, are
shown as float32, and sparse ones as dense.`,
		func(args []string) error {
			var spec *step.Spec
			if len(args) == 3 {
				parsed, err := step.ParseSpec(strings.TrimSuffix(strings.TrimPrefix(args[2], "["), "]"))
				if err != nil {
					return usageError{err}
				}
				spec = &parsed
			}
			return withReader(o, args[0], func(v *fs.Reader) error {
				if err := show(v, args[1], spec, all); err != nil {
					return fmt.Errorf("%s: %w", withoutSecrets(args[0]), err)
				}
				return nil
			})
		})
	command.Example = "  ztfs show model.gguf token_embd.weight -1,:8"
	command.Flags().BoolVar(&all, "all", false, "print every value")
	takeNegativeOperands(command)
	addSourceFlags(command, o)
	return command
}

func show(v *fs.Reader, name string, spec *step.Spec, all bool) error {
	t, err := inspect.FindTensor(v.Container(), name)
	if err != nil {
		return err
	}
	if t, err = inspect.Select(t, spec, v.Cache()); err != nil {
		return fmt.Errorf("tensor %q: %w", name, err)
	}
	text, err := arraytext.Format(t, cmp.Or(screen().Width, arraytext.DefaultWidth), all)
	if err != nil {
		return fmt.Errorf("tensor %q: %w", name, err)
	}
	warnIfQuantized(v.Notices, step.DetectQuantization(v.Container()).Method)
	_, err = fmt.Fprintln(results(), text)
	return err
}
