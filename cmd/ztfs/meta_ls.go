package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/table"
	"ztfs/formats/model"
	"ztfs/fs"
	"ztfs/internal/printable"
)

// longestValue is where a value is cut, even if there is room for more.
const longestValue = 100

func metaListCommand() *cobra.Command {
	o := newOptions()
	var asJSON bool
	command := newCommand("ls SOURCE", "List every key, with its type and value",
		"List every key, with its type and its value as JSON. Long values are cut, except\nwith --json.",
		func(args []string) error {
			return withReader(o, args[0], func(v *fs.Reader) error {
				if asJSON {
					return listKeysJSON(v)
				}
				rows := &table.Table{Columns: []table.Column{{Title: "KEY", Least: 40}, {Title: "TYPE", Spare: 1}, {Title: "VALUE", Least: 16, CutEnd: true}}}
				for _, entry := range v.Container().Metadata {
					rows.Add(table.Plain, printable.Name(entry.Key), table.CutEnd(typeOf(entry), 30), formatValue(entry.Value))
				}
				return screen().Print(rows)
			})
		})
	addJSONFlag(command, &asJSON)
	addSourceFlags(command, o)
	return command
}

func listKeysJSON(v *fs.Reader) error {
	type key struct {
		Key   json.RawMessage `json:"key"`
		Type  string          `json:"type"`
		Value json.RawMessage `json:"value"`
	}
	keys := []key{}
	for _, entry := range v.Container().Metadata {
		keys = append(keys, key{model.AppendString(nil, entry.Key), typeOf(entry), model.AppendJSON(nil, entry.Value)})
	}
	return printJSON(map[string]any{"metadata": keys, "left_out": v.LeftOut()})
}

// typeOf returns the kind of the value where the format has no types.
func typeOf(entry model.Entry) string {
	if entry.Type != "" {
		return string(entry.Type)
	}
	switch entry.Value.(type) {
	case nil:
		return "null"
	case bool:
		return "bool"
	case string:
		return "string"
	case []byte:
		return "bytes"
	case []any:
		return "array"
	case model.Metadata:
		return "map"
	case float32, float64:
		return "float"
	}
	return "integer"
}

// formatValue puts the length of a long value first, where no cut takes it.
func formatValue(value any) string {
	const longestBare = 40
	length := ""
	switch v := value.(type) {
	case []any:
		length, value = "("+plural(len(v), "item")+") ", v[:min(len(v), longestValue)]
	case string:
		if len(v) > longestValue {
			length = fmt.Sprintf("(%s) ", printable.Size(int64(len(v))))
		}
	}
	text := string(model.AppendJSON(nil, value))
	if len(text) > longestBare {
		text = length + text
	}
	return table.CutEnd(text, longestValue)
}
