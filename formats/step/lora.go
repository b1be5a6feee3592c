package step

import (
	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
)

var loraStep = &Step{
	Flag: "lora", Argument: "[W:]ADAPTER", Repeatable: true, Absolute: absoluteWeighted,
	Help: "add W times (1 by default) a PEFT, kohya or GGUF adapter",
	parse: func(arguments []string) (function, error) {
		adapters, err := parseWeighted(arguments, 1)
		return func(c *model.Model, env Env) (*model.Model, error) {
			opened, err := openWeighted(adapters, env)
			if err != nil {
				return nil, err
			}
			return merge.LoRA(c, opened, mergeEnv(env))
		}, err
	},
}
