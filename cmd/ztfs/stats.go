package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/cmd/internal/table"
	"ztfs/convert"
	"ztfs/formats/step"
	"ztfs/fs"
	"ztfs/internal/printable"
)

func statsCommand() *cobra.Command {
	o := newOptions()
	var asJSON, check bool
	command := newCommand("stats SOURCE", "Sum up each tensor's values, and find NaNs and outliers",
		`Read every tensor once, and print the minimum, maximum, mean and standard deviation
of its finite values, its zeros, NaNs and infinities, and a histogram. Quantized and
sparse tensors count as the values that they stand for.`,
		func(args []string) error {
			return withEachModel(o, args[0], asJSON, func(v *fs.Reader, name string) error {
				if err := stats(v, asJSON, check); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				return nil
			})
		})
	command.Example = "  ztfs stats hf://openai-community/gpt2 --include 'h.0.*'"
	command.Flags().BoolVar(&check, "check", false, "exit 1 if there is a NaN or an infinity, or a tensor that cannot be checked")
	addJSONFlag(command, &asJSON)
	addSourceFlags(command, o)
	addLibraryFlag(command, o)
	return command
}

func stats(v *fs.Reader, asJSON, check bool) error {
	c := v.Container()
	warnIfQuantized(v.Notices, step.DetectQuantization(c).Method)
	bar := progress{label: "reading"}
	all, err := inspect.Measure(c.Tensors, v.Cache(), bar.update)
	bar.clear()
	switch {
	case err != nil:
	case asJSON:
		err = printJSON(map[string]any{"tensors": all, "left_out": v.LeftOut()})
	default:
		err = printStats(screen(), all)
	}
	var unread, nonFinite []string
	for _, s := range all {
		if s.Error != "" {
			messages.Printf("warning: tensor %q has no figures: %s", s.Name, s.Error)
		}
		if s.Damaged || check && s.Error != "" {
			unread = append(unread, s.Name)
		} else if check && s.NaN+s.Inf > 0 {
			nonFinite = append(nonFinite, s.Name)
		}
	}
	if len(unread) > 0 {
		err = errors.Join(err, fmt.Errorf("cannot read %s; --exclude leaves a tensor out", printable.Some(unread)))
	}
	if len(nonFinite) > 0 {
		err = errors.Join(err, fmt.Errorf("NaN or infinity in %s", printable.Some(nonFinite)))
	}
	return err
}

func printStats(out table.Screen, all []inspect.Stats) error {
	rows := &table.Table{Columns: []table.Column{
		{Title: "NAME", Least: 26}, {Title: "DTYPE", Spare: 6},
		{Title: "MIN", Right: true}, {Title: "MAX", Right: true}, {Title: "MEAN", Right: true, Spare: 4}, {Title: "STD", Right: true, Spare: 1},
		{Title: "ZEROS", Right: true, Spare: 5}, {Title: "HISTOGRAM", Spare: 2}, {Title: "NOTE"},
	}}
	for _, s := range all {
		style, note := noteOn(s)
		rows.Add(style, printable.Name(s.Name), printable.Name(string(s.DType)), formatFigure(s.Min), formatFigure(s.Max),
			formatFigure(s.Mean), formatFigure(s.Std), formatZeros(s), sparkline(s.Histogram), note)
	}
	return errors.Join(out.Print(rows), printFindings(out, all))
}

func noteOn(s inspect.Stats) (table.Style, string) {
	switch {
	case s.Damaged:
		return table.Red, "damaged"
	case s.Error != "":
		return table.Yellow, "unknown"
	case s.NaN+s.Inf > 0:
		return table.Red, formatNonFinite(s)
	case s.Dead:
		return table.Yellow, "dead"
	case s.Outlier != nil:
		return table.Yellow, "outlier"
	case s.Constant:
		return table.Plain, "constant"
	}
	return table.Plain, ""
}

func formatNonFinite(s inspect.Stats) string {
	var counts []string
	if s.NaN > 0 {
		counts = append(counts, formatCount(s.NaN)+" NaN")
	}
	if s.Inf > 0 {
		counts = append(counts, formatCount(s.Inf)+" inf")
	}
	return strings.Join(counts, ", ")
}

func formatFigure(figure *inspect.Number) string {
	if figure == nil {
		return "-"
	}
	if size := math.Abs(float64(*figure)); size >= 100 && size < 1e7 {
		return fmt.Sprintf("%.0f", *figure)
	}
	return fmt.Sprintf("%.3g", *figure)
}

// formatZeros rounds neither to none nor to all.
func formatZeros(s inspect.Stats) string {
	elements, _ := convert.Elements(s.Shape)
	switch percent := 100 * float64(s.Zeros) / float64(elements); {
	case s.Error != "":
		return "-"
	case s.Zeros == 0:
		return "0"
	case s.Zeros == elements:
		return "100%"
	case percent < 1:
		return "<1%"
	case percent > 99:
		return ">99%"
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}

// sparkline gives any bin that has a value a mark, so that a lone outlier shows.
func sparkline(h *inspect.Histogram) string {
	if h == nil {
		return ""
	}
	marks, tallest := []rune(" ▁▂▃▄▅▆▇█"), float64(slices.Max(h.Counts))
	line := make([]rune, len(h.Counts))
	for i, count := range h.Counts {
		line[i] = marks[int(math.Ceil(float64(count)/tallest*float64(len(marks)-1)))]
	}
	return string(line)
}

// printFindings repeats, where the eye ends up and with whole names, the first few of what stands out.
func printFindings(out table.Screen, all []inspect.Stats) error {
	const most = 5
	err := out.Line(table.Plain, "")
	report := func(style table.Style, heading string, found []inspect.Stats, detail func(inspect.Stats) string) {
		if len(found) > 0 {
			err = errors.Join(err, out.Line(style, heading+" in "+plural(len(found), "tensor")+":"))
		}
		for _, s := range found[:min(len(found), most)] {
			err = errors.Join(err, out.Line(table.Plain, "  "+printable.Name(s.Name)+detail(s)))
		}
		if len(found) > most {
			err = errors.Join(err, out.Line(table.Plain, fmt.Sprintf("  and %d more", len(found)-most)))
		}
	}
	where := func(holds func(inspect.Stats) bool) []inspect.Stats {
		return slices.DeleteFunc(slices.Clone(all), func(s inspect.Stats) bool { return !holds(s) })
	}
	outliers := where(func(s inspect.Stats) bool { return s.Outlier != nil })
	slices.SortStableFunc(outliers, func(a, b inspect.Stats) int { return cmp.Compare(b.Outlier.Deviations, a.Outlier.Deviations) })
	report(table.Yellow, "outliers", outliers, func(s inspect.Stats) string {
		return fmt.Sprintf(": %s is at least %d deviations out", formatFigure(&s.Outlier.Value), int(s.Outlier.Deviations))
	})
	report(table.Yellow, "only zeros", where(func(s inspect.Stats) bool { return s.Dead }), func(inspect.Stats) string { return "" })
	nonFinite := where(func(s inspect.Stats) bool { return s.NaN+s.Inf > 0 })
	report(table.Red, "NaN or infinity", nonFinite, func(s inspect.Stats) string {
		return fmt.Sprintf(": %s, first at %s", formatNonFinite(s), convert.FormatShape(s.FirstNonFinite))
	})
	if len(nonFinite) == 0 {
		read := len(all) - len(where(func(s inspect.Stats) bool { return s.Error != "" }))
		err = errors.Join(err, out.Line(table.Plain, "no NaN or infinity in "+plural(read, "tensor")))
	}
	return err
}
