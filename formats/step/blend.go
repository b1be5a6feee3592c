package step

import (
	"fmt"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
)

var blendStep = &Step{
	Flag: "blend", Argument: "[W:]OTHER", Repeatable: true, Absolute: absoluteWeighted,
	Help: "move W of the way to another model; with no W, average all",
	parse: func(arguments []string) (function, error) {
		others, err := parseWeighted(arguments, 1/float64(len(arguments)+1))
		return func(c *model.Model, env Env) (*model.Model, error) {
			opened, err := openWeighted(others, env)
			if err != nil {
				return nil, err
			}
			// The result has the first model's types, so only the true values of another can be meant.
			for i, other := range opened {
				if opened[i].Model, err = dequantize(other.Model, env); err != nil {
					return nil, fmt.Errorf("%s: %w", other.Source, err)
				}
			}
			return merge.Blend(c, opened, mergeEnv(env))
		}, err
	},
}
