package spelling

import (
	"regexp"
	"slices"
	"strings"
)

var gemmaSettings = extend(decoder,
	fixed("hidden_activation", "gelu_pytorch_tanh", "gelu_new"), noExperts,
	assumed("attention_bias", false), assumed("use_bidirectional_attention", false),
)

var gemmaModules = slices.Concat(embeddings, attention, mlp, with(offByOne,
	vector("norm", "output_norm", hidden),
	vector("layers.#.input_layernorm", "blk.#.attn_norm", hidden),
	vector("layers.#.post_attention_layernorm", "blk.#.post_attention_norm", hidden),
	vector("layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", hidden),
	vector("layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", hidden),
))

var gemma2 = &family{
	modelType: "gemma2", class: "Gemma2ForCausalLM", architecture: "gemma2",
	defaults: map[string]any{
		"max_position_embeddings": 8192, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6,
		"vocab_size": 256000, "query_pre_attn_scalar": 256, "sliding_window": 4096,
		"attn_logit_softcapping": 50, "final_logit_softcapping": 30,
	},
	settings: extend(gemmaSettings, rope(linear), queryScalar(46), alternatingWindow(2, 4096), fixed(tiedKey, true),
		softcap("attn_logit_softcapping", 50), softcap("final_logit_softcapping", 30)),
	prefix: "model.", unused: regexp.MustCompile(`^lm_head\.weight$`),
	modules: gemmaModules,
}

var gemma3 = &family{
	modelType: "gemma3_text", wrapper: "gemma3", class: "Gemma3ForCausalLM", architecture: "gemma3",
	defaults: map[string]any{
		"num_hidden_layers": 26, "hidden_size": 2304, "intermediate_size": 9216,
		"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6,
		"vocab_size": 262208, "query_pre_attn_scalar": 256, "sliding_window": 4096, "rope_theta": 1e6, tiedKey: true,
	},
	settings: extend(gemmaSettings, rope(linear), localRope, queryScalar(62), alternatingWindow(6, 0),
		assumed("attn_logit_softcapping", nil), softcap("final_logit_softcapping", 0)),
	prefix: "model.", respell: strings.NewReplacer("language_model.", ""), unused: regexp.MustCompile(`^(vision_tower|multi_modal_projector)\.`),
	modules: slices.Concat(gemmaModules, output, with(offByOne, headNorms...)),
}

// queryScalar has no key. llama.cpp takes the size of a head, except in the 27B model, which it knows by its layers.
func queryScalar(layersOf27B int64) setting {
	const config = "query_pre_attn_scalar"
	scalar := func(t *translation) int64 {
		if layers(t) == layersOf27B {
			return evenShare(t)
		}
		return head(t)
	}
	return setting{
		toGGUF: func(t *translation) {
			if t.config.Number(config) != float64(scalar(t)) {
				t.config.Refuse(config, "GGUF has no key for it, and llama.cpp would use %d", scalar(t))
			}
		},
		toConfig: func(t *translation) { t.config.Set(config, scalar(t)) },
	}
}

// softcap has one name on both sides. builtIn is llama.cpp's default, and 0 if it can do without a cap.
func softcap(name string, builtIn float64) setting {
	return setting{
		toGGUF: func(t *translation) {
			if limit := t.config.NumberOr(name, 0); limit != 0 {
				t.keys.Set(t.key(name), limit)
			} else if builtIn != 0 {
				t.config.Refuse(name, "llama.cpp's %s always applies a cap", t.family.architecture)
			}
		},
		toConfig: func(t *translation) {
			if limit := t.keys.NumberOr(t.key(name), builtIn); limit != 0 {
				t.config.Set(name, limit)
			}
		},
	}
}

// localRope is that of the layers with a sliding window, which llama.cpp never scales.
var localRope = setting{
	toGGUF: func(t *translation) {
		local := t.config.Object("rope_parameters").Object(slidingLayer)
		if name := local.Text("rope_type"); name != "" && name != "default" {
			local.Refuse("rope_type", "llama.cpp scales only the layers of full attention")
		}
		t.keys.Set(t.key(thetaKey+"_swa"), local.NumberOr("rope_theta", t.config.NumberOr("rope_local_base_freq", defaultTheta)))
	},
	toConfig: func(t *translation) {
		t.config.Set("rope_local_base_freq", t.keys.NumberOr(t.key(thetaKey+"_swa"), defaultTheta))
	},
}

const slidingLayer, fullLayer = "sliding_attention", "full_attention"

// layerTypes returns the types of layers of which every period-th has full attention. With 0, none has.
func layerTypes(t *translation, period int64) []string {
	types := make([]string, min(layers(t), maxLayers))
	for i := range types {
		if types[i] = slidingLayer; period > 0 && int64(i+1)%period == 0 {
			types[i] = fullLayer
		}
	}
	return types
}

// alternatingWindow is a sliding window that some layers lack. The arguments are llama.cpp's defaults.
func alternatingWindow(usualPeriod, usualWindow int64) setting {
	const periodKey = windowKey + "_pattern"
	return setting{
		toGGUF: func(t *translation) {
			period := t.config.CountOr("sliding_window_pattern", usualPeriod)
			if t.config.Has("layer_types") {
				types := t.config.Texts("layer_types")
				if !slices.Equal(types, layerTypes(t, period)) {
					period = int64(slices.Index(types, fullLayer) + 1)
				}
				if !slices.Equal(types, layerTypes(t, period)) {
					t.config.Refuse("layer_types", "llama.cpp needs full attention in every n-th layer and no other")
				}
			}
			t.keys.Set(t.key(windowKey), t.config.CountOr("sliding_window", positions(t)))
			if period != usualPeriod {
				t.keys.Set(t.key(periodKey), period)
			}
		},
		toConfig: func(t *translation) {
			window, period := t.keys.CountOr(t.key(windowKey), usualWindow), usualPeriod
			if t.keys.Has(t.key(periodKey)) {
				period = t.keys.CountOr(t.key(periodKey), 0)
			}
			if window == 0 {
				window, period = positions(t), 1
			}
			t.config.Set("sliding_window", window)
			t.config.Set("layer_types", layerTypes(t, period))
		},
	}
}
