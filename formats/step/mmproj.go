package step

import "ztfs/formats/model"

// mmprojStep only opens the projector. --for transformers uses it.
var mmprojStep = &Step{
	Flag: "mmproj", Argument: "FILE", Absolute: absoluteSource,
	Help: "with --for transformers, take the vision tower from this projector",
	parse: func(arguments []string) (function, error) {
		return func(m *model.Model, env Env) (*model.Model, error) {
			file, err := openCompanion(arguments[0], env)
			if err != nil {
				return nil, err
			}
			seeing := *m
			seeing.Projector = file
			return &seeing, nil
		}, nil
	},
}
