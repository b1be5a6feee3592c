package step

import "ztfs/formats/model"

// mmprojStep only opens the projector. --for transformers uses it.
var mmprojStep = &Step{
	Flag: "mmproj", Argument: "FILE", Absolute: absoluteSource,
	Help: "with --for transformers, take the vision tower from this projector",
	parse: withCompanion(func(m *model.Model, file *model.Companion) error {
		m.Projector = file
		return nil
	}),
}
