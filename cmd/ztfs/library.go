package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/inspect"
	"ztfs/cmd/internal/table"
	"ztfs/formats/model"
	"ztfs/fs"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// addLibraryFlag lets a command take a folder of several models.
func addLibraryFlag(command *cobra.Command, o *fs.Options) {
	o.Library = fs.LibraryIfSeveral
	command.Flags().BoolFunc("library", "take SOURCE as a folder of many models, even if it has one of its own",
		func(text string) error {
			always, err := strconv.ParseBool(text)
			if always {
				o.Library = fs.AlwaysLibrary
			}
			return err
		})
}

// perModel does a command's work on one model, which the user knows by the given name.
type perModel func(r *fs.Reader, name string) error

// withEachModel runs body on source, or on each of its models if it is a library.
func withEachModel(o *fs.Options, source string, asJSON bool, body perModel) error {
	return withReader(o, source, func(r *fs.Reader) error {
		name := withoutSecrets(source)
		if r.Library == nil {
			return body(r, name)
		}
		failed, err := eachModel(r.Library, name, asJSON, body)
		if err != nil || len(failed) == 0 {
			return err
		}
		if len(failed) == 1 {
			return failed[0]
		}
		return fmt.Errorf("%d models failed; the first is %w", len(failed), failed[0])
	})
}

// eachModel goes on past a model that fails. In JSON, it gathers what body prints into a list.
func eachModel(library *fs.Library, source string, asJSON bool, body perModel) (failed []error, err error) {
	models, err := library.Models()
	if err != nil {
		return nil, err
	}
	for i, m := range models {
		var printed bytes.Buffer
		if asJSON {
			captured = &printed
		} else if err := printHeading(i, m.Path); err != nil {
			return nil, err
		}
		failure := runOn(m, strings.TrimSuffix(source, "/")+"/"+m.Path, body)
		captured = nil
		if failure != nil {
			failed = append(failed, failure)
		}
		if asJSON {
			err = printModelJSON(i, m.Path, printed.Bytes(), failure)
		} else if failure != nil {
			err = screen().Line(table.Red, printable.Name(mmapio.Redact(failure.Error())))
		}
		if err != nil {
			return nil, err
		}
	}
	if asJSON {
		_, err = fmt.Fprintln(results(), "\n]}")
	}
	return failed, err
}

func runOn(m fs.LibraryModel, name string, body perModel) error {
	r, err := m.Open()
	if err != nil {
		return fmt.Errorf("%s: %w", m.Path, err)
	}
	return errors.Join(body(r, name), r.Close())
}

func printHeading(i int, name string) error {
	if i > 0 {
		_ = screen().Line(table.Plain, "") // The next line meets the error too.
	}
	return screen().Line(table.Bold, printable.Name(name)+":")
}

// printModelJSON prints element i of the list: the object that the command printed, if any, with more fields.
func printModelJSON(i int, name string, object []byte, failure error) error {
	text := []byte(",\n")
	if i == 0 {
		text = []byte("{\"models\": [\n")
	}
	text = model.AppendString(append(text, `{"path": `...), name)
	if failure != nil {
		text = model.AppendString(append(text, `, "error": `...), mmapio.Redact(failure.Error()))
	}
	if fields, isObject := bytes.CutPrefix(bytes.TrimSpace(object), []byte("{")); isObject {
		text = append(append(text, ", "...), fields...)
	} else {
		text = append(text, '}')
	}
	_, err := results().Write(text)
	return err
}

// printLibrary gives each model a row. One that does not open has the cause there.
func printLibrary(library *fs.Library, predict func(*fs.Reader) (*model.Model, error)) error {
	models, err := library.Models()
	if err != nil {
		return err
	}
	rows := &table.Table{Columns: []table.Column{
		{Title: "MODEL", Least: 24}, {Title: "FORMAT", Spare: 2}, {Title: "FAMILY", Least: 10, Spare: 1},
		{Title: "PARAMETERS", Right: true}, {Title: "BITS", Right: true, Spare: 3}, {Title: "SIZE", Right: true},
		{Title: "NOTE", Least: 20, CutEnd: true},
	}}
	for _, m := range models {
		err := runOn(m, m.Path, func(r *fs.Reader, name string) error {
			predicted, err := predict(r)
			if err != nil {
				return err
			}
			about, err := inspect.Survey(predicted)
			style, note := table.Plain, about.Quantization
			if len(r.Model.Origin.Incomplete) > 0 {
				style, note = table.Yellow, "incomplete"
			}
			if err != nil {
				style, note = table.Yellow, err.Error()
			}
			rows.Add(style, printable.Name(name), r.Model.Format.Name, table.CutEnd(about.Family, longestValue),
				formatCount(about.Parameters), fmt.Sprintf("%.3g", about.BitsPerWeight), printable.Size(about.Bytes),
				note)
			return nil
		})
		if err != nil {
			cause := printable.Name(mmapio.Redact(strings.TrimPrefix(err.Error(), m.Path+": ")))
			rows.Add(table.Red, printable.Name(m.Path), "-", "-", "-", "-", "-", cause)
		}
	}
	return screen().Print(rows)
}
