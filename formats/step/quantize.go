package step

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
)

var quantizeStep = &Step{
	Flag: "quantize", View: ".quant", Argument: "SCHEME", Example: "fp8", Choices: quant.Targets,
	Help:  "store linear layers as codes and scales, for transformers and vLLM: fp8, fp8-block or nvfp4",
	suits: func(m *model.Model, _ string) bool { return quant.CanQuantize(m) == nil },
	parse: func(arguments []string) (function, error) {
		scheme := arguments[0]
		if !slices.Contains(quant.Targets(), scheme) {
			return nil, fmt.Errorf("ztfs writes no scheme %q; use one of %s, or --dtype for a GGUF's types",
				scheme, strings.Join(quant.Targets(), ", "))
		}
		return func(m *model.Model, env Env) (*model.Model, error) { return quantize(m, scheme, env) }, nil
	},
	beforeCut: applyAnyScales,
}

func quantize(m *model.Model, scheme string, env Env) (*model.Model, error) {
	if quant.Detect(m).Method != "" || slices.ContainsFunc(m.Tensors, isEncoded) {
		var err error
		m, err = dequantize(m, env)
		if err != nil {
			return nil, err
		}
		env.Notices.Addf("weights that were already quantized are quantized again, which adds the two errors; " +
			"the unquantized model would give a better result")
	}
	chosen := *m
	chosen.SchemeChosen = true
	return quant.Quantize(&chosen, scheme, env.Cache, env.Notices)
}

// keepingCodes returns m with the weights that --quantize made spared, as by --keep.
func keepingCodes(m *model.Model) *model.Model {
	if !m.SchemeChosen {
		return m
	}
	marked := *m
	marked.Kept = map[string]bool{}
	maps.Copy(marked.Kept, m.Kept)
	for codes := range quant.Detect(m).Codes {
		marked.Kept[codes.Name] = true
	}
	return &marked
}
