package quant

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/model"
)

// schemes are tried in this order.
var schemes = []*scheme{
	{name: "ComfyUI", standsAlone: true, decode: comfy},
	{name: "torchao", methods: []string{"torchao"}, keys: torchaoKeys, standsAlone: true, decode: torchao},
	{name: "Quanto", methods: []string{"quanto"}, keys: quantoKeys, standsAlone: true, decode: quanto},
	{name: "bitsandbytes", methods: []string{"bitsandbytes"}, keys: bnbKeys, standsAlone: true, decode: bitsandbytes},
	{name: "GGUF", standsAlone: true, decode: ggufScaled},
	{
		name: "FP8", methods: []string{"fp8", "fbgemm_fp8", "mxfp8"}, keys: fp8Keys, standsAlone: true,
		check: checkFP8, decode: fp8,
	},
	{name: "gpt-oss", methods: []string{"mxfp4"}, standsAlone: true, decode: gptOSS},
	{name: "GPTQ", methods: []string{"gptq"}, keys: gptqKeys, check: checkGPTQ, decode: gptq},
	{name: "AWQ", methods: []string{"awq"}, keys: awqKeys, check: checkAWQ, decode: awq},
	{
		name: "AutoRound", methods: []string{"auto-round", "intel/auto-round"}, keys: autoRoundKeys,
		check: checkAutoRound, decode: autoRound,
	},
	{
		name: "compressed-tensors", methods: []string{"compressed-tensors"}, keys: compressedKeys,
		check: checkCompressed, decode: compressed,
	},
	{name: "ModelOpt", methods: []string{"modelopt"}, keys: modelOptKeys, check: checkModelOpt, decode: modelOpt},
	{name: "MLX", methods: []string{"mlx"}, keys: mlxKeys, byModule: true, check: checkMLX, decode: mlx},
}

// unconfigured is the method of a model with no settings.
const unconfigured = ""

// A scheme is one library's way to keep a weight as several tensors.
type scheme struct {
	name string
	// methods are the values of quant_method that choose it.
	methods []string
	// keys are the settings that it follows or knows to be harmless, besides [commonKeys]. Others are refused.
	keys keys
	// byModule says that a module's name is a key too, which holds that module's own settings.
	byModule bool
	// standsAlone says that its tensors tell what they are. So it is tried on every model, without the settings.
	standsAlone bool
	// check refuses the values and nested keys that decode would misread. It may be nil.
	check func(settings) error
	// decode returns the weight whose codes l holds, or nil if l.codes is some other tensor. It takes each
	// helper that it uses. A helper that is left over is refused, unless it is one of [idleHelpers].
	decode func(l *layer) (*model.Tensor, error)
}

// commonKeys are harmless in every scheme. They say which layers were spared, which the
// tensors show too, or how activations and the attention cache are treated.
const commonKeys = `quant_method dequantize kv_cache_scheme kv_cache_quant_algo activation_scheme
	modules_to_convert ` + sparedKeys

// sparedKeys list modules that were not quantized.
const sparedKeys keys = `modules_to_not_convert ignored_layers ignore exclude_modules llm_int8_skip_modules `

// configuredScheme returns the scheme that the settings choose, or nil if there are none.
func (ck *checkpoint) configuredScheme() (*scheme, error) {
	if ck.method == unconfigured {
		return nil, nil
	}
	var known []string
	for _, s := range schemes {
		if slices.Contains(s.methods, ck.method) {
			return s, ck.checkSettings(s)
		}
		known = append(known, s.methods...)
	}
	return nil, fmt.Errorf("ztfs does not know the quant_method %q, only %s", ck.method, strings.Join(known, ", "))
}

func (ck *checkpoint) checkSettings(s *scheme) error {
	if s.check != nil {
		if err := s.check(ck.settings); err != nil {
			return err
		}
	}
	general := ck.settings
	if s.byModule {
		general.Metadata = slices.DeleteFunc(slices.Clone(general.Metadata), func(e model.Entry) bool {
			return strings.Contains(e.Key, ".") || ck.tensors[e.Key+".weight"] != nil || isHead(e.Key)
		})
	}
	return general.only(commonKeys + s.keys)
}

func isHead(module string) bool { return module == "lm_head" || module == "output" }
