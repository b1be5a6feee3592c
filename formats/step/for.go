package step

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
	"ztfs/formats/step/internal/spelling"
)

const llamaCpp, transformers, noRuntime = "llama.cpp", "transformers", "none"

var spellings = map[string]function{
	llamaCpp:     forLlamaCpp,
	transformers: forTransformers,
	noRuntime:    func(m *model.Model, _ Env) (*model.Model, error) { return m, nil },
}

var forStep = &Step{
	Flag: "for", View: ".for", Argument: "RUNTIME", Example: llamaCpp,
	Choices: func() []string { return []string{llamaCpp, transformers, noRuntime} },
	Help:    "spell the model as RUNTIME does: llama.cpp, transformers, or none to change only the container",
	parse: func(arguments []string) (function, error) {
		spell := spellings[arguments[0]]
		if spell == nil {
			return nil, fmt.Errorf("ztfs knows no runtime %q; use llama.cpp, transformers or none", arguments[0])
		}
		return func(m *model.Model, env Env) (*model.Model, error) {
			spelled, err := spell(m, env)
			if err != nil {
				return nil, err
			}
			result := *spelled
			result.SpellingChosen = true
			return &result, nil
		}, nil
	},
}

func forLlamaCpp(c *model.Model, env Env) (*model.Model, error) {
	if !spelling.SpelledForLlamaCpp(c) {
		if merge.IsAdapter(c) {
			return nil, errors.New("the source is an adapter; name its model with --base, or merge it into that with --lora")
		}
		dense, err := quant.Apply(c, env.Cache)
		if err != nil {
			return nil, err
		}
		dense, exact := spelling.KeepMXFP4(c, dense)
		if !exact {
			env.Notices.Addf(dequantizedNotice)
		}
		c = dense
	}
	return spelling.ForLlamaCpp(plain(c, env), spelling.Env{Cache: env.Cache, Notices: env.Notices})
}

func forTransformers(c *model.Model, env Env) (_ *model.Model, err error) {
	if q := quant.Detect(c); !q.ForTransformers && (q.Method != "" || !spelling.SpelledForLlamaCpp(c)) {
		if c, err = applyScales(c, env); err != nil {
			return nil, err
		}
	}
	return spelling.ForTransformers(plain(c, env), spelling.Env{Cache: env.Cache, Notices: env.Notices})
}

const dequantizedNotice = "the runtime cannot take this model's quantized weights, so they are dequantized: " +
	"to float32, unless --dtype says otherwise"

// applyScales is --dequant, but it leaves ggml's blocks alone, which llama.cpp takes as they are.
func applyScales(c *model.Model, env Env) (*model.Model, error) {
	result, err := quant.Apply(c, env.Cache)
	if err == nil && !slices.Equal(c.Tensors, result.Tensors) {
		env.Notices.Addf(dequantizedNotice)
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
