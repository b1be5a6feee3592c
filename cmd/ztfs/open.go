package main

import (
	"context"
	"errors"

	"ztfs/formats/step"
	"ztfs/fs"
)

// newOptions returns the defaults for opening a model.
func newOptions() *fs.Options {
	return &fs.Options{Log: messages, Steps: step.Flags{}}
}

// withReader runs body on source. A reader leaves nothing behind, so a signal may kill it.
func withReader(o *fs.Options, source string, body func(*fs.Reader) error) error {
	o.Source, o.Brief = source, true
	r, err := fs.Open(context.Background(), *o)
	if err != nil {
		return err
	}
	return errors.Join(body(r), r.Close())
}

// writer is [fs.Convert], or one of its siblings.
type writer func(context.Context, fs.Options, fs.Progress) (*fs.Report, error)

// runWriter shows progress, and lets a signal stop the work cleanly.
func runWriter(o *fs.Options, write writer) (report *fs.Report, err error) {
	bar := progress{label: "writing"}
	defer bar.clear()
	err = interruptibly(func(ctx context.Context) (err error) {
		report, err = write(ctx, *o, bar.update)
		return err
	})
	return report, err
}

func writeAndReport(o *fs.Options, write writer) error {
	report, err := runWriter(o, write)
	return printReport(results(), report, err)
}
