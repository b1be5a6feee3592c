package main

import (
	"context"
	"errors"

	"ztfs/formats/step"
	"ztfs/fs"
)

// newOptions returns the defaults for opening a volume.
func newOptions() *fs.Options {
	return &fs.Options{Log: messages, Steps: step.Flags{}}
}

// withVolume runs body on the volume that o describes.
func withVolume(o *fs.Options, source string, body func(*fs.Volume) error) error {
	o.Source = source
	run := func(ctx context.Context) error {
		v, err := fs.Open(ctx, *o)
		if err != nil {
			return err
		}
		return errors.Join(body(v), v.Close())
	}
	if o.Create || o.Output != "" || o.Access != fs.ReadOnly {
		return interruptibly(run)
	}
	return run(context.Background()) // A reader leaves nothing behind, so a signal may kill it.
}

func packAndReport(v *fs.Volume, request fs.Request) error {
	bar := progress{label: "writing"}
	report, err := v.Pack(request, bar.update)
	bar.clear()
	return printReport(results(), report, err)
}
