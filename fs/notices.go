package fs

import (
	"cmp"
	"slices"

	"ztfs/formats"
	"ztfs/formats/model"
)

// tellOf logs what the user should know of a model that has been opened.
func (v *Volume) tellOf(m *formats.Opened) {
	for _, notice := range slices.Concat(m.Origin.Notices, model.DescribeOmissions(m.Origin.LeftOut)) {
		v.options.Log.Printf("warning: %s: %s", cmp.Or(m.Dir, m.Path), notice)
	}
}

// LeftOut returns what the source holds that the volume does not show. It is never nil.
func (v *Volume) LeftOut() []model.Omission {
	if v.Model == nil {
		return []model.Omission{}
	}
	return append([]model.Omission{}, v.Model.Origin.LeftOut...)
}
