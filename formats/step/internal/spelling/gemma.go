package spelling

import "ztfs/formats/model"

var gemmaSettings = all(decoder, gelu("hidden_activation", "gelu_pytorch_tanh"), inert("hidden_act"), unbiased,
	assumed("use_bidirectional_attention", false))

// sandwichNorms lie before and after both the attention and the MLP.
var sandwichNorms = join(finalNorm, attentionNorm,
	layerNorm("post_attention_layernorm", "post_attention_norm"),
	layerNorm("pre_feedforward_layernorm", "ffn_norm"),
	layerNorm("post_feedforward_layernorm", "post_ffw_norm"),
)

var gemmaModules = join(embeddings, attention, mlp, sandwichNorms.with(offByOne))

var gemma = &family{
	modelType: "gemma", class: "GemmaForCausalLM", architecture: "gemma",
	defaults: values{"num_key_value_heads": 16, "head_dim": 256, "rms_norm_eps": 1e-6, model.TieKey: true},
	settings: all(gemmaSettings, gelu("hidden_act", "gelu_pytorch_tanh"), rope(linear)),
	modules:  join(embeddings, output.with(headTied), norms.with(offByOne), attention, mlp),
}

var gemma2 = &family{
	modelType: "gemma2", class: "Gemma2ForCausalLM", architecture: "gemma2",
	defaults: values{
		"max_position_embeddings": 8192, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
		"rms_norm_eps": 1e-6, "vocab_size": 256000, "query_pre_attn_scalar": 256, "sliding_window": 4096,
		"attn_logit_softcapping": 50, "final_logit_softcapping": 30, model.TieKey: true,
	},
	settings: all(gemmaSettings, rope(linear), queryScalar(46), windowSize(4096), alternatingWindow(2, periodicWindow),
		softcap("attn_logit_softcapping", 50), softcap("final_logit_softcapping", 30), inert("sliding_window_size")),
	modules: join(gemmaModules, output.with(headTied)),
}

var gemma3 = &family{
	modelType: "gemma3_text", class: "Gemma3ForCausalLM", architecture: "gemma3",
	defaults: values{
		"num_hidden_layers": 26, "hidden_size": 2304, "intermediate_size": 9216, "max_position_embeddings": 131072,
		"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6,
		"vocab_size": 262208, "query_pre_attn_scalar": 256, "sliding_window": 4096, "rope_theta": 1e6,
		model.TieKey: true,
	},
	settings: all(gemmaSettings, rope(linear), localRope, queryScalar(62),
		windowSize(0), alternatingWindow(6, optionalWindow), inert("sliding_window_pattern"),
		assumed("attn_logit_softcapping", nil), softcap("final_logit_softcapping", 0)),
	modules: join(gemmaModules, output.with(headOptional), headNorms.with(offByOne)),
}

// gemmaEmbedding is a Gemma 3 whose tokens see those on both sides.
var gemmaEmbedding = &family{
	modelType: "gemma3_text", class: "Gemma3TextModel", architecture: "gemma-embedding", encoder: true,
	chosenBy: enabled("use_bidirectional_attention"),
	defaults: gemma3.defaults,
	settings: all(dimensions, innerSize, rmsEpsilon("rms_norm_eps"), causal(false), unbiased, inert("hidden_act"),
		gelu("hidden_activation", "gelu_pytorch_tanh"), fixed("use_bidirectional_attention", true),
		rope(linear), localRope, queryScalar(0), windowSize(0), alternatingWindow(6, periodicWindow),
		inert("sliding_window_pattern"), assumed("attn_logit_softcapping", nil)),
	modules: join(gemmaModules, headNorms.with(offByOne)),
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
				t.cannot(t.config, config, "GGUF has no key for it, and llama.cpp would use %d", scalar(t))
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
				t.cannot(t.config, name, "llama.cpp's %s always applies a cap", t.family.architecture)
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
		t.keys.Set(t.key(localThetaKey), t.localTheta(t.config.NumberOr("rope_local_base_freq", defaultTheta)))
	},
	toConfig: func(t *translation) {
		t.config.Set("rope_local_base_freq", t.keys.NumberOr(t.key(localThetaKey), defaultTheta))
	},
}

const localThetaKey = thetaKey + "_swa"

func (t *translation) localTheta(otherwise float64) float64 {
	local := t.config.Object("rope_parameters").Object(slidingLayer)
	if name := local.Text("rope_type"); name != "" && name != "default" {
		t.cannot(local, "rope_type", "llama.cpp scales only the layers of full attention")
	}
	return local.NumberOr("rope_theta", otherwise)
}
