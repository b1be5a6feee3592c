package step

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling"
)

var runtimes = []string{"llama.cpp", "transformers"}

var forStep = &Step{
	Flag: "for", View: ".for", Argument: "RUNTIME", Example: "llama.cpp", Choices: func() []string { return runtimes },
	Help: "spell the model as RUNTIME does: llama.cpp or transformers",
	parse: func(arguments []string) (function, error) {
		switch arguments[0] {
		case "llama.cpp":
			return forLlamaCpp, nil
		case "transformers":
			return forTransformers, nil
		}
		return nil, fmt.Errorf("ztfs knows no runtime %q; use %s", arguments[0], strings.Join(runtimes, " or "))
	},
}

func forLlamaCpp(c *model.Model, env Env) (_ *model.Model, err error) {
	if !spelling.SpelledForLlamaCpp(c) {
		if c, err = applyScales(c, env); err != nil {
			return nil, err
		}
	}
	return spelling.ForLlamaCpp(plain(c, env), env.Notices)
}

func forTransformers(c *model.Model, env Env) (_ *model.Model, err error) {
	if q := quant.Detect(c); !q.ForTransformers && (q.Method != "" || !spelling.SpelledForLlamaCpp(c)) {
		if c, err = applyScales(c, env); err != nil {
			return nil, err
		}
	}
	return spelling.ForTransformers(plain(c, env), env.Notices)
}

// applyScales is --dequant, but it leaves ggml's blocks alone, which llama.cpp takes as they are.
func applyScales(c *model.Model, env Env) (*model.Model, error) {
	result, err := quant.Apply(c, env.Cache)
	if err == nil && !slices.Equal(c.Tensors, result.Tensors) {
		env.Notices.Addf("the runtime cannot take this model's quantized weights, so they are dequantized: to float32, unless --dtype says otherwise")
	}
	return result, err
}

// plain turns tensors of several parts, which neither runtime takes, into single arrays.
func plain(c *model.Model, env Env) *model.Model {
	return mapTensors(c, func(t *model.Tensor) *model.Tensor {
		if t = densify(t, env.Cache); t.Plain() {
			return t
		}
		return tensorAs(t, convert.Float32, nil)
	})
}
