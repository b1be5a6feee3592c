package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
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
A to B. A changed tensor has the largest and the mean absolute error, the relative
error and the cosine of its finite values, and its NaNs counted apart. The exit
status is 0 if there is no difference, 1 if there is or a part could not be
compared, and 2 for trouble.`,
		func(args []string) error {
			var result inspect.Differences
			filters := inspect.TakeLateFilters(o.Steps)
			err := withReader(o, args[0], func(a *fs.Reader) error {
				return withReader(o, args[1], func(b *fs.Reader) (err error) {
					result, err = compareWithProgress(comparedWith(a, b), comparedWith(b, a), filters)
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
	addSourceFlags(command, o)
	return command
}

// comparedWith returns the model of r, without the settings that Ollama adds if other cannot have them.
func comparedWith(r, other *fs.Reader) *model.Model {
	if r.FromOllama() && !other.FromOllama() {
		return r.Container().WithoutFiles()
	}
	return r.Container()
}

func compareWithProgress(a, b *model.Model, filters step.Flags) (inspect.Differences, error) {
	a, errA := inspect.Filter(a, filters)
	b, errB := inspect.Filter(b, filters)
	if err := cmp.Or(errA, errB); err != nil {
		return inspect.Differences{}, err
	}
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
		details = append(details, formatErrors(change)...)
		fmt.Fprintf(&text, "changed %s: %s\n", printable.Name(change.Name), cmp.Or(strings.Join(details, "; "), "other bytes"))
	}
	for i, names := range []inspect.Names{r.Metadata, r.Files} {
		kind := [...]string{" key", " file"}[i]
		list("added"+kind, names.Added)
		list("removed"+kind, names.Removed)
		list("changed"+kind, names.Changed)
	}
	if r.Graph {
		text.WriteString("changed graph\n")
	}
	for _, o := range r.LeftOut {
		if label := omissionLabels[o.Source][o.Outcome]; label != "" && o.Counts() {
			list(label, []string{o.Name})
		}
	}
	return text.String() + formatTotal(r)
}

func formatTotal(r inspect.Differences) string {
	if r.Total == nil {
		return ""
	}
	text := fmt.Sprintf("total: relative %.3g", *r.Total.RelativeError)
	if r.Total.Cosine != nil {
		text += fmt.Sprintf(", cosine %.6f", *r.Total.Cosine)
	}
	var worst []string
	for _, name := range r.Total.Worst {
		i := slices.IndexFunc(r.Changed, func(c inspect.Change) bool { return c.Name == name })
		worst = append(worst, fmt.Sprintf("%s %.3g", printable.Name(name), *r.Changed[i].RelativeError))
	}
	if len(worst) > 0 {
		text += "\nworst: " + strings.Join(worst, ", ")
	}
	return text + "\n"
}

// formatErrors gives the errors of the finite values, and counts the others apart.
func formatErrors(change inspect.Change) (details []string) {
	if change.RelativeError != nil {
		text := fmt.Sprintf("largest error %.3g, mean %.3g, relative %.3g", *cmp.Or(change.FiniteMaxError, change.MaxError),
			*cmp.Or(change.FiniteMeanError, change.MeanError), *change.RelativeError)
		if change.Cosine != nil {
			text += fmt.Sprintf(", cosine %.6f", *change.Cosine)
		}
		details = append(details, text)
	}
	if a, b := change.A.NaN, change.B.NaN; a+b > 0 {
		details = append(details, fmt.Sprintf("NaN: %d in A, %d in B", a, b))
	}
	if a, b := change.A.Inf, change.B.Inf; a+b > 0 {
		details = append(details, fmt.Sprintf("infinite: %d in A, %d in B", a, b))
	}
	return details
}

// omissionLabels name a part that both sources have only once.
var omissionLabels = map[string]map[inspect.Outcome]string{
	"a": {inspect.Alone: "removed unshown", inspect.Changed: "changed unshown", inspect.NotCompared: "not compared"},
	"b": {inspect.Alone: "added unshown"},
}

func formatSide(side inspect.Side) string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", side.Layout, side.DType, convert.FormatShape(side.Shape)))
}
