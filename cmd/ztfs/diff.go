package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs"
	"ztfs/internal/printable"
)

// The exit statuses of diff(1).
const (
	exitDifferent = 1
	exitTrouble   = 2
)

func diffCommand() *cobra.Command {
	o := newOptions()
	var asJSON bool
	command := newCommand("diff A B", "Compare two models, in any formats",
		`List the tensors, metadata keys and files that were added, removed or changed from
A to B, with the largest and the mean absolute error. The exit status is 0 if there
is no difference, 1 if there is, and 2 for trouble.`,
		func(args []string) error {
			var result inspect.Differences
			err := withVolume(o, args[0], func(a *fs.Volume) error {
				return withVolume(o, args[1], func(b *fs.Volume) (err error) {
					result, err = compareWithProgress(a.Container(), b.Container())
					return err
				})
			})
			if err == nil && asJSON {
				err = printJSON(result)
			} else if err == nil {
				_, err = fmt.Fprint(results(), formatDifferences(result))
			}
			switch {
			case err != nil:
				return exitError{exitTrouble, err}
			case !result.Same():
				return exitError{status: exitDifferent}
			}
			return nil
		})
	addJSONFlag(command, &asJSON)
	addStepFlags(command, o)
	addCacheFlags(command, o)
	return command
}

func compareWithProgress(a, b *model.Container) (inspect.Differences, error) {
	var total int64
	for _, t := range a.Tensors {
		total += t.Size()
	}
	bar := progress{label: "comparing"}
	defer bar.clear()
	return inspect.Compare(a, b, func(done int64) { bar.update(done, total) })
}

func formatDifferences(r inspect.Differences) string {
	var text strings.Builder
	list := func(label string, names []string) {
		for _, name := range names {
			fmt.Fprintf(&text, "%s %s\n", label, printable.Name(name))
		}
	}
	list("added", r.Added)
	list("removed", r.Removed)
	for _, change := range r.Changed {
		var details []string
		if a, b := formatSide(change.A), formatSide(change.B); a != b {
			details = append(details, a+" to "+b)
		}
		if change.Attributes {
			details = append(details, "other attributes")
		}
		if change.MaxError != nil {
			details = append(details, fmt.Sprintf("largest error %.3g, mean %.3g", *change.MaxError, *change.MeanError))
		}
		fmt.Fprintf(&text, "changed %s: %s\n", printable.Name(change.Name), cmp.Or(strings.Join(details, "; "), "other bytes"))
	}
	for i, names := range []inspect.Names{r.Metadata, r.Files} {
		kind := [...]string{" key", " file"}[i]
		list("added"+kind, names.Added)
		list("removed"+kind, names.Removed)
		list("changed"+kind, names.Changed)
	}
	return text.String()
}

func formatSide(side inspect.Side) string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", side.Layout, side.DType, convert.FormatShape(side.Shape)))
}
