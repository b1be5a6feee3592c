package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/table"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// cacheReport is what the disk cache holds.
type cacheReport struct {
	Dir   string              `json:"dir"`
	Bytes int64               `json:"bytes"`
	Files []mmapio.CachedFile `json:"files"`
}

func cacheCommand() *cobra.Command {
	var dir string
	var asJSON bool
	command := newCommand("cache", "Show what is kept of remote sources",
		"Show what is kept on disk of each remote file. All your mounts and commands share it.",
		func([]string) error {
			report, err := readCache(mmapio.DiskCache(dir))
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(report)
			}
			return report.print()
		})
	empty := newCommand("clear", "Empty the cache", "Empty the cache. Running mounts fetch again what they need.",
		func([]string) error { return clearCache(mmapio.DiskCache(dir)) })
	for _, c := range []*cobra.Command{command, empty} {
		addPathFlag(c, &dir, "cache-dir", "DIR", "the cache's folder (default $XDG_CACHE_HOME/ztfs)")
	}
	addJSONFlag(command, &asJSON)
	command.AddCommand(empty)
	return command
}

func readCache(cache mmapio.DiskCache) (report cacheReport, err error) {
	if report.Dir, err = cache.Dir(); err != nil {
		return report, err
	}
	report.Files, err = cache.List()
	for _, file := range report.Files {
		report.Bytes += file.Bytes
	}
	return report, err
}

func (r cacheReport) print() error {
	rows, out := &table.Table{Columns: make([]table.Column, 3)}, table.Screen{Out: results()}
	for _, file := range r.Files {
		kept := printable.Size(min(file.Bytes, file.Size))
		rows.Add(table.Plain, kept, "of "+printable.Size(file.Size), printable.Name(file.Address))
	}
	return errors.Join(out.Print(rows), out.Line(table.Plain, printable.Size(r.Bytes)+" in "+r.Dir))
}

func clearCache(cache mmapio.DiskCache) error {
	report, err := readCache(cache)
	if err == nil {
		err = cache.Clear()
	}
	if err == nil {
		_, err = fmt.Fprintf(results(), "removed %s from %s\n", printable.Size(report.Bytes), report.Dir)
	}
	return err
}
