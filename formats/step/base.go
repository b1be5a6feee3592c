package step

import (
	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
	"ztfs/formats/step/internal/spelling"
)

// baseStep does all of --for llama.cpp for an adapter, which has no config.json to go by.
var baseStep = &Step{
	Flag: "base", Argument: "BASE", Absolute: absoluteSource,
	Help: "spell an adapter for llama.cpp, as one for this model",
	parse: func(arguments []string) (function, error) {
		return func(m *model.Model, env Env) (*model.Model, error) {
			opened, err := openWeighted([]merge.Other{{Source: arguments[0]}}, env)
			if err != nil {
				return nil, err
			}
			base := WithConfigBeside(opened[0].Model)
			if !spelling.SpelledForLlamaCpp(base) {
				// Only the base's names and shapes are used, so nothing is to be said of its scales.
				base, err = applyScales(base, Env{Cache: env.Cache})
				if err != nil {
					return nil, err
				}
			}
			return merge.ForLlamaCpp(m, base, mergeEnv(env))
		}, nil
	},
}
