package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/fs"
)

func verifyCommand() *cobra.Command {
	o := newOptions()
	var asJSON bool
	command := newCommand("verify SOURCE", "Decode everything, and check every digest and data rule", "",
		func(args []string) error {
			return withVolume(o, args[0], func(v *fs.Volume) error {
				bar := progress{label: "verifying"}
				faults := inspect.Verify(v.Container(), bar.update)
				bar.clear()
				if err := printFaults(withoutSecrets(args[0]), len(v.Container().Tensors), faults, asJSON); err != nil || len(faults) == 0 {
					return err
				}
				return fmt.Errorf("%s is damaged; download or copy it again", args[0])
			})
		})
	addJSONFlag(command, &asJSON)
	addStepFlags(command, o)
	addCacheFlags(command, o)
	return command
}

func printFaults(source string, tensors int, faults []inspect.Fault, asJSON bool) (err error) {
	if asJSON {
		return printJSON(map[string]any{"ok": len(faults) == 0, "tensors": tensors, "faults": faults})
	}
	if len(faults) == 0 {
		_, err = fmt.Fprintf(results(), "%s: %d tensors, no damage found\n", source, tensors)
	}
	for _, fault := range faults {
		_, err = fmt.Fprintln(results(), fault)
	}
	return err
}
