package fs

import (
	"cmp"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
)

// Predict returns the model that [Convert] would write in the named format, or else in the model's own.
// types are the arguments of --dtype.
func (r *Reader) Predict(formatName string, types []string) (*model.Model, error) {
	m := r.Container()
	if formatName == "" && len(types) == 0 && len(r.steps) == 0 {
		return m, nil
	}
	format, err := formats.ByName(cmp.Or(formatName, m.Origin.Format))
	if err != nil && formatName != "" {
		return nil, err
	}
	if format == nil { // ztfs only reads the model's own.
		format = formats.ForFolder(0)
	}
	// Nothing is written, so a model that lacks tensors loses nothing.
	env := step.Env{Cache: r.cache, Notices: r.Notices, Allowed: r.options.Allowed.With(model.Incomplete)}
	return step.Start(m, env).Written(format, false, types)
}
