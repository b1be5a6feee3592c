package main

import (
	"errors"

	"ztfs/internal/fs/flat"
	"ztfs/internal/fs/volume"
)

// newOptions returns the defaults for opening a volume.
func newOptions() *volume.Options {
	return &volume.Options{Log: messages}
}

// withVolume runs body on the volume that o describes.
func withVolume(o *volume.Options, source string, body func(*volume.Volume) error) error {
	o.Source = source
	v, err := volume.Open(*o)
	if err != nil {
		return err
	}
	return errors.Join(body(v), v.Close())
}

func packAndReport(v *volume.Volume, o *volume.Options, changes ...flat.Change) error {
	bar := progress{label: "writing"}
	report, err := v.Pack(volume.Request{Force: o.Settings.Force, Changes: changes}, bar.update)
	bar.clear()
	return printReport(results(), report, err)
}
