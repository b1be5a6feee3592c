package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/cmd/internal/table"
	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs"
	"ztfs/internal/printable"
)

func lsCommand() *cobra.Command {
	o := newOptions()
	var asJSON bool
	command := newCommand("ls SOURCE", "List a model's tensors",
		"List each tensor's name, dtype, shape, size and encoding. --json adds its file,\noffset and stored size.",
		func(args []string) error {
			return withEachModel(o, args[0], asJSON, func(v *fs.Reader, _ string) error {
				if asJSON {
					return listJSON(v.Container(), v.Model.Format, v.LeftOut())
				}
				return listTable(v.Container())
			})
		})
	addJSONFlag(command, &asJSON)
	addSourceFlags(command, o)
	addLibraryFlag(command, o)
	return command
}

func listTable(m *model.Model) error {
	rows := &table.Table{Columns: []table.Column{
		{Title: "NAME", Least: 44}, {Title: "DTYPE"}, {Title: "SHAPE"}, {Title: "SIZE"}, {Title: "ENCODING", Spare: 1},
	}}
	for _, t := range m.Tensors {
		rows.Add(table.Plain, printable.Name(t.Name), printable.Name(inspect.TypeName(t)), convert.FormatShape(t.Shape),
			printable.Size(t.Size()), printable.Name(encodingOf(t)))
	}
	return screen().Print(rows)
}

func encodingOf(t *model.Tensor) string {
	var encodings []string
	for _, part := range t.Parts {
		if part.Stored != nil && !slices.Contains(encodings, part.Stored.Encoding) {
			encodings = append(encodings, part.Stored.Encoding)
		}
	}
	return cmp.Or(strings.Join(encodings, ","), "computed")
}

// listJSON gives each tensor's sidecar, one a line, with where it is stored: its main part, and each of several.
func listJSON(c *model.Model, format *model.Format, leftOut []model.Omission) error {
	text := model.AppendString([]byte(`{"format": `), format.Name)
	text = append(text, `, "tensors": [`...)
	out := results()
	for i, t := range c.Tensors {
		fields := append(fs.Sidecar(t), storage(t.Parts[0].Stored)...).With(model.Entry{Key: "encoding", Value: encodingOf(t)})
		if parts, ok := fields.Get("parts").(model.Metadata); ok {
			for j := range parts {
				parts[j].Value = append(parts[j].Value.(model.Metadata).Without("file"), storage(t.Parts[j].Stored)...)
			}
		}
		if i > 0 {
			text = append(text, ',')
		}
		if text = model.AppendJSON(append(text, "\n  "...), fields); len(text) > 1<<16 {
			if _, err := out.Write(text); err != nil {
				return err
			}
			text = text[:0]
		}
	}
	omissions, err := json.Marshal(leftOut)
	if err == nil {
		_, err = out.Write(fmt.Appendf(text, "\n], \"left_out\": %s}\n", omissions))
	}
	return err
}

func storage(s *model.Stored) model.Metadata {
	if s == nil {
		return nil
	}
	return model.Metadata{
		{Key: "encoding", Value: s.Encoding}, {Key: "file", Value: s.File},
		{Key: "offset", Value: s.Offset}, {Key: "stored_size", Value: s.Size},
	}
}
