package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/fs"
)

func verifyCommand() *cobra.Command {
	o := newOptions()
	var asJSON bool
	command := newCommand("verify SOURCE", "Decode everything, and check every digest and data rule", "",
		func(args []string) error {
			return withReader(o, args[0], func(v *fs.Reader) error {
				bar := progress{label: "verifying"}
				faults, err := inspect.Verify(v.Container(), bar.update)
				bar.clear()
				if err != nil {
					return err
				}
				if err := printFaults(withoutSecrets(args[0]), v, faults, asJSON); err != nil || len(faults) == 0 {
					return err
				}
				if !slices.ContainsFunc(faults, func(f inspect.Fault) bool { return !f.Unsupported }) {
					return fmt.Errorf("%s has parts that ztfs cannot decode, and so could not check; the rest is sound", args[0])
				}
				return fmt.Errorf("%s is damaged; download or copy it again", args[0])
			})
		})
	addJSONFlag(command, &asJSON)
	addStepFlags(command, o)
	addCacheFlags(command, o)
	return command
}

func printFaults(source string, v *fs.Reader, faults []inspect.Fault, asJSON bool) (err error) {
	tensors := len(v.Container().Tensors)
	if asJSON {
		return printJSON(map[string]any{"ok": len(faults) == 0, "tensors": tensors, "faults": faults, "left_out": v.LeftOut()})
	}
	if len(faults) == 0 {
		_, err = fmt.Fprintf(results(), "%s: %d tensors, no damage found\n", source, tensors)
	}
	for _, fault := range faults {
		_, err = fmt.Fprintln(results(), fault)
	}
	return err
}
