package ztfs

import (
	"context"
	"log"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs"
)

// ConvertOptions are the flags of the same names that `ztfs convert` takes.
// As there, a transformers folder that becomes a GGUF is spelled for llama.cpp, and the other way round.
type ConvertOptions struct {
	// Steps holds the arguments of steps by their flags' names, as in {"dtype": {"bfloat16"}, "dequant": nil}.
	Steps map[string][]string
	// Format is needed only if the extension of the destination does not tell.
	Format string
	// MaxShardSize, unless 0, bounds the bytes of tensors in one file.
	MaxShardSize int64
	// Force replaces an existing destination.
	Force bool
	// Allow names the losses to accept, such as "overflow".
	Allow []string
}

// Convert writes the model at source to dest, which is a model's folder if it ends in a slash.
// If it fails, or ctx ends first, a local dest is left as it was; on S3, finished shards may stay.
// Notices go to the standard logger.
func Convert(ctx context.Context, source, dest string, options ConvertOptions) error {
	o, err := options.resolve()
	if err != nil {
		return err
	}
	o.Source, o.Output = source, dest
	report, err := fs.Convert(ctx, o, func(int64, int64) {})
	if err != nil {
		return err
	}
	for _, warning := range report.Warnings {
		log.Print("warning: ", warning)
	}
	return nil
}

func (c ConvertOptions) resolve() (fs.Options, error) {
	steps, err := step.Flags(c.Steps).Checked()
	if err != nil {
		return fs.Options{}, err
	}
	o := fs.Options{Steps: steps, Log: log.Default()}
	o.Settings = fs.Settings{Format: c.Format, MaxShardSize: c.MaxShardSize, Force: c.Force}
	// The pack applies the dtype, since the format may keep some tensors wide.
	for _, argument := range steps["dtype"] {
		if o.Settings.DType, err = o.Settings.DType.With(argument); err != nil {
			return fs.Options{}, err
		}
	}
	delete(steps, "dtype")
	if len(c.Allow) > 0 {
		o.Allowed, err = model.ParseAllowed(strings.Join(c.Allow, ","))
	}
	return o, err
}
