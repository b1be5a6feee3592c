package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/cmd/internal/table"
	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// info is what the command of that name prints.
type info struct {
	Source string `json:"source"`
	Format string `json:"format"`
	inspect.Overview
	// StoredFiles counts the containers, shards and indexes, and StoredBytes is their size.
	StoredFiles int              `json:"stored_files"`
	StoredBytes int64            `json:"stored_bytes"`
	Keys        int              `json:"metadata_keys"`
	Notices     []string         `json:"notices"`
	LeftOut     []model.Omission `json:"left_out"`
}

func infoCommand() *cobra.Command {
	o := newOptions()
	var asJSON bool
	var format string
	command := newCommand("info SOURCE", "Say what a model is, on one screen",
		`Print the format, family, size and dtypes of a model, its tensors with the layers
folded, and its files. Only the index and the config are read. With a step or
--format, the sizes are those that convert would write.`,
		func(args []string) error {
			// As in a pack, the types are chosen last, once the format is known.
			types := o.Steps["dtype"]
			delete(o.Steps, "dtype")
			predict := func(v *fs.Reader) (*model.Model, error) { return v.Predict(format, types) }
			describe := func(v *fs.Reader, name string) error {
				m, err := predict(v)
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				result := info{Source: name, Notices: []string{}}
				result.fill(v, m)
				if asJSON {
					return printJSON(result)
				}
				return result.print(screen())
			}
			return withReader(o, args[0], func(v *fs.Reader) error {
				switch {
				case v.Library == nil:
					return describe(v, withoutSecrets(args[0]))
				case !asJSON:
					return printLibrary(v.Library, predict)
				}
				_, err := eachModel(v.Library, withoutSecrets(args[0]), true, describe)
				return err
			})
		})
	addJSONFlag(command, &asJSON)
	command.Flags().StringVar(&format, "format", "", "give the sizes that the model would have in `FORMAT`")
	addSourceFlags(command, o)
	addLibraryFlag(command, o)
	return command
}

func (i *info) fill(v *fs.Reader, m *model.Model) {
	var err error
	if i.Overview, err = inspect.Survey(m); err != nil {
		v.Notices.Addf("%v", err)
	}
	warnIfQuantized(v.Notices, i.Quantization)
	for _, notice := range v.Notices.All() {
		i.Notices = append(i.Notices, mmapio.Redact(notice))
	}
	i.Format, i.Keys, i.LeftOut = v.Model.Format.Name, len(m.Metadata), v.LeftOut()
	for _, object := range v.Model.Objects {
		i.StoredFiles, i.StoredBytes = i.StoredFiles+1, i.StoredBytes+object.Size()
	}
}

func (i *info) print(out table.Screen) error {
	err := out.Line(table.Bold, i.Source)
	for n, part := range []*table.Table{i.facts(), i.dtypes(), i.groups()} {
		if n > 0 && i.Tensors > 0 {
			err = errors.Join(err, out.Line(table.Plain, ""))
		}
		err = errors.Join(err, out.Print(part))
	}
	if more := len(i.Groups) - mostGroups; more > 0 {
		err = errors.Join(err, out.Line(table.Plain, fmt.Sprintf("and %d smaller; --json and `ztfs ls` list all", more)))
	}
	return err
}

func (i *info) facts() *table.Table {
	facts := &table.Table{Columns: []table.Column{{}, {Least: 10, CutEnd: true}}}
	add := func(label, text string) {
		if text != "" {
			facts.Add(table.Plain, label, text)
		}
	}
	add("format", fmt.Sprintf("%s, %s in %s, %s", i.Format, printable.Size(i.StoredBytes), plural(i.StoredFiles, "file"), plural(i.Keys, "metadata key")))
	add("family", table.CutEnd(i.Family, longestValue))
	add("quantized", table.CutEnd(i.Quantization, longestValue))
	add("parameters", fmt.Sprintf("%s (%d)", formatCount(i.Parameters), i.Parameters))
	add("tensors", fmt.Sprintf("%d, %s, %.3g bits per weight", i.Tensors, printable.Size(i.Bytes), i.BitsPerWeight))
	add("files", formatFiles(i.Files))
	var omitted []inspect.File
	for _, o := range i.LeftOut {
		omitted = append(omitted, inspect.File{Name: o.Name, Size: o.Size})
	}
	add("left out", formatFiles(omitted))
	return facts
}

func formatFiles(files []inspect.File) string {
	if len(files) == 0 {
		return ""
	}
	var names []string
	var size int64
	for _, file := range files {
		names, size = append(names, file.Name), size+file.Size
	}
	return fmt.Sprintf("%d, %s: %s", len(files), printable.Size(size), printable.Some(names))
}

func (i *info) dtypes() *table.Table {
	rows := &table.Table{Columns: []table.Column{
		{Title: "DTYPE", Least: 10}, {Title: "TENSORS", Right: true}, {Title: "PARAMETERS", Right: true},
		{Title: "SIZE", Right: true}, {Title: "BITS", Right: true, Spare: 1},
	}}
	for _, share := range i.DTypes {
		rows.Add(table.Plain, printable.Name(share.DType), strconv.Itoa(share.Tensors), formatCount(share.Parameters),
			printable.Size(share.Bytes), fmt.Sprintf("%.3g", share.BitsPerWeight()))
	}
	return rows
}

// mostGroups keeps the text to a screen.
const mostGroups = 24

// groups shows the largest, in the model's order.
func (i *info) groups() *table.Table {
	largest := slices.SortedStableFunc(slices.Values(i.Groups), func(a, b *inspect.Group) int { return cmp.Compare(b.Bytes, a.Bytes) })
	largest = largest[:min(len(largest), mostGroups)]
	rows := &table.Table{Columns: []table.Column{
		{Title: "NAME", Least: 44}, {Title: "COUNT", Right: true, Spare: 3}, {Title: "DTYPE", Spare: 1},
		{Title: "SHAPE"}, {Title: "SIZE", Right: true, Spare: 2},
	}}
	for _, g := range i.Groups {
		if slices.Contains(largest, g) {
			rows.Add(table.Plain, printable.Name(g.Name), strconv.Itoa(g.Tensors), printable.Name(strings.Join(g.DTypes, ",")),
				convert.FormatShape(g.Shape), printable.Size(g.Bytes))
		}
	}
	return rows
}
