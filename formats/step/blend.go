package step

import (
	"fmt"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
	"ztfs/formats/step/internal/spelling"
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
				opened[i].Model, err = dequantize(other.Model, env)
				if err == nil {
					opened[i].Model, err = spelledLike(c, opened[i].Model, env)
				}
				if err != nil {
					return nil, fmt.Errorf("%s: %w", other.Source, err)
				}
			}
			return merge.Blend(c, opened, mergeEnv(env))
		}, err
	},
}

// spelledLike returns other in the spelling of m. New names alone would not do, since the order of rows differs too.
func spelledLike(m, other *model.Model, env Env) (*model.Model, error) {
	quiet := Env{Cache: env.Cache} // Only other's tensors are used, so nothing is to be said of its settings.
	switch isGGUF, otherIsGGUF := spelling.SpelledForLlamaCpp(m), spelling.SpelledForLlamaCpp(other); {
	case isGGUF && !otherIsGGUF && modelType(other) != "":
		return forLlamaCpp(other, quiet)
	case otherIsGGUF && !isGGUF && modelType(m) != "":
		return forTransformers(other, quiet)
	}
	return other, nil
}
