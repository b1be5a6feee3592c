package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/formats/step"
	"ztfs/fs"
)

// addStepFlags adds the flag of each step that the command does not have already:
// where there is a pack, --dtype is one of its settings.
func addStepFlags(command *cobra.Command, o *fs.Options) {
	for _, s := range step.All() {
		if s.Flag == "" || command.Flags().Lookup(s.Flag) != nil {
			continue
		}
		set := func(text string) error { return cmp.Or(addStep(o, s, text), setFlags(command, s.Implies)) }
		flag := command.Flags().VarPF(parsed{s.Argument, set}, s.Flag, "", s.Help)
		if s.Argument == "" {
			flag.Value, flag.NoOptDefVal = toggle(func(on bool) { toggleStep(o, s, on) }), "true"
		}
		if s.Choices != nil {
			_ = command.RegisterFlagCompletionFunc(s.Flag, cobra.FixedCompletions(s.Choices(), cobra.ShellCompDirectiveNoFileComp))
		}
	}
}

func setFlags(command *cobra.Command, flags step.Flags) error {
	for name, arguments := range flags {
		for _, argument := range arguments {
			if err := command.Flags().Set(name, argument); err != nil {
				return err
			}
		}
	}
	return nil
}

func addStep(o *fs.Options, s *step.Step, argument string) error {
	if !s.Repeatable {
		delete(o.Steps, s.Flag)
	}
	o.Steps[s.Flag] = append(o.Steps[s.Flag], argument)
	return s.Check(o.Steps[s.Flag]...)
}

func toggleStep(o *fs.Options, s *step.Step, on bool) {
	if o.Steps[s.Flag] = nil; !on {
		delete(o.Steps, s.Flag)
	}
}

// viewExamples returns a path into each view.
func viewExamples() string {
	var paths []string
	for _, s := range step.All() {
		if s.View != "" {
			paths = append(paths, strings.TrimSuffix(s.View+"/"+s.Example, "/")+"/")
		}
	}
	return strings.Join(slices.Concat(paths, fs.FileViews()), " ")
}
