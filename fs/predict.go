package fs

import (
	"cmp"

	"ztfs/formats"
	"ztfs/formats/model"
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
	return r.chain.Written(format, false, types)
}
