package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/formats/step"
	"ztfs/fs"
)

func verifyCommand() *cobra.Command {
	o := newOptions()
	var asJSON bool
	command := newCommand("verify SOURCE", "Check every digest and data rule, and that the model will load", "",
		func(args []string) error {
			return withEachModel(o, args[0], asJSON, func(v *fs.Reader, name string) error {
				bar := progress{label: "verifying"}
				faults, err := inspect.Verify(v.Container(), bar.update)
				bar.clear()
				if err != nil {
					return err
				}
				found := verdict{source: name, damage: faults, fit: step.CheckFit(v.Container())}
				if err := found.print(v, asJSON); err != nil {
					return err
				}
				return found.failure()
			})
		})
	addJSONFlag(command, &asJSON)
	addSourceFlags(command, o)
	addLibraryFlag(command, o)
	return command
}

// verdict is what verify has found.
type verdict struct {
	source string
	damage []inspect.Fault
	fit    step.Fit
}

func (found verdict) faults() []inspect.Fault {
	faults := slices.Clone(found.damage)
	for _, misfit := range slices.Concat(found.fit.Tensors, found.fit.Tokens) {
		faults = append(faults, inspect.Fault{Error: misfit})
	}
	return faults
}

func (found verdict) failure() error {
	switch {
	case slices.ContainsFunc(found.damage, func(f inspect.Fault) bool { return !f.Unsupported }):
		return fmt.Errorf("%s is damaged; download or copy it again", found.source)
	case found.fit.Tensors != nil || found.fit.Tokens != nil:
		return fmt.Errorf("%s does not fit its own settings, so it will not load as it should; "+
			"get the weights, config and tokenizer that belong together", found.source)
	case len(found.damage) > 0:
		return fmt.Errorf("%s has parts that ztfs cannot decode, and so could not check; the rest is sound",
			found.source)
	}
	return nil
}

func (found verdict) print(v *fs.Reader, asJSON bool) (err error) {
	tensors, faults := len(v.Container().Tensors), found.faults()
	if asJSON {
		fit := map[string]any{"checked": found.fit.Unchecked == nil, "family": found.fit.Family}
		if found.fit.Unchecked != nil {
			fit["reason"] = found.fit.Unchecked.Error()
		}
		return printJSON(map[string]any{
			"ok": len(faults) == 0, "tensors": tensors, "faults": faults, "left_out": v.LeftOut(), "fit": fit,
		})
	}
	for _, fault := range faults {
		_, err = fmt.Fprintln(results(), fault)
	}
	if len(faults) > 0 {
		return err
	}
	fit := fmt.Sprintf("it fits its settings, as a %s", found.fit.Family)
	if found.fit.Unchecked != nil {
		fit = fmt.Sprintf("whether it will load was not checked: %v", found.fit.Unchecked)
	}
	_, err = fmt.Fprintf(results(), "%s: %d tensors, no damage found\n%s\n", found.source, tensors, fit)
	return err
}
