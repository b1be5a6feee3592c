package spelling

import (
	"math"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// The families in this file differ from Llama in a few modules or settings.

var smolLM3 = &family{
	modelType: "smollm3", class: "SmolLM3ForCausalLM", architecture: "smollm3",
	defaults: values{"num_key_value_heads": 4, "rms_norm_eps": 1e-6, "rope_theta": 2e6, model.TieKey: true},
	settings: all(decoder, silu, unbiased, assumed("mlp_bias", false), rope(linear, yarn), someWithoutRope,
		noWindow(slidingTypes(allLayers)), inert("max_window_layers")),
	modules: join(frame, rotatedAttention, mlp),
}

var arcee = &family{
	modelType: "arcee", class: "ArceeForCausalLM", architecture: "arcee",
	defaults: values{"rms_norm_eps": 1e-5},
	settings: all(decoder, squaredReLU, unbiased, assumed("mlp_bias", false), llamaRope),
	modules:  join(frame, rotatedAttention, ungatedMLP),
}

var seedOSS = &family{
	modelType: "seed_oss", class: "SeedOssForCausalLM", architecture: "seed_oss",
	defaults: values{"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-6, "attention_bias": true},
	settings: all(decoder, silu, assumed("attention_out_bias", false), assumed("mlp_bias", false), rope(linear, yarn)),
	modules:  join(ends, postAttentionNorms, switchedBiases, mlp),
}

// rotaryLength is RoPE's share of a head, given as a length.
var rotaryLength = setting{toGGUF: func(t *translation) {
	if t.config.Has("rotary_dim") {
		t.config.Default(partialSetting, float64(t.config.Count("rotary_dim"))/float64(head(t)))
	}
}}

var minimaxM2 = &family{
	modelType: "minimax_m2", class: "MiniMaxM2ForCausalLM", architecture: "minimax-m2", partialRotary: true,
	defaults: values{"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-6, "rope_theta": 5e6},
	settings: all(decoder, count("intermediate_size", expertInnerKey), silu, rotaryLength, rope(linear, yarn),
		expertCounts("num_local_experts", "num_experts_per_tok"), sigmoidRouter, assumed("use_qk_norm", true),
		assumed("qk_norm_type", "per_layer"), assumed("use_routing_bias", true),
		assumed("shared_intermediate_size", 0.0),
		inert("attn_type_list", "use_mtp", "num_mtp_modules", "mtp_transformer_layers")),
	respell: mixtral.respell,
	modules: join(untiedFrame, attention, wholeNorms, mixture("block_sparse_moe", mixtralNames, inner),
		choiceBias("block_sparse_moe.e_score_correction_bias")),
}

// stretchedBase is Hunyuan's use of dynamic RoPE, which is only another base.
var stretchedBase = scaling{
	name: "dynamic", present: never,
	toGGUF: func(t *translation, parameters *fields.Fields) {
		length := float64(head(t))
		t.keys.Set(t.key(thetaKey), t.theta()*math.Pow(parameters.Number("alpha"), length/(length-2)))
		parameters.Ignore("factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim")
	},
}

var hunyuanDense = &family{
	modelType: "hunyuan_v1_dense", class: "HunYuanDenseV1ForCausalLM", architecture: "hunyuan-dense",
	defaults: values{"rms_norm_eps": 1e-5},
	settings: all(decoder, silu, unbiased, rope(stretchedBase), assumed("use_qk_norm", true),
		assumed("use_cla", false)),
	modules: join(frame, attention, queryKeyNorms("query_layernorm", "key_layernorm", head, head), mlp),
}

// isExaone32B is how llama.cpp tells whether the model has a sliding window.
var isExaone32B = equal(layers, constant(64))

// In an EXAONE with a window, only the layers that have it have RoPE.
var exaoneWindow = all(windowSize(4096), inert("sliding_window_pattern"),
	byLayer(windowed, slidingTypes(provided(hasWindow, exceptEvery("sliding_window_pattern", 4))),
		provided(isExaone32B, periodicWindow(4))),
	setting{toConfig: func(t *translation) {
		if !isExaone32B(t) {
			t.config.Set("sliding_window", nil)
		}
	}},
	byLayer(rotary,
		rule(func(t *translation, layer int) bool { return !hasWindow(t) || t.traits[windowed][layer] }),
		rule(func(t *translation, layer int) bool { return !isExaone32B(t) || t.traits[windowed][layer] })),
)

func hasWindow(t *translation) bool { return t.config.Has("sliding_window") }

var exaone4 = &family{
	modelType: "exaone4", class: "Exaone4ForCausalLM", architecture: "exaone4",
	defaults: values{"num_key_value_heads": 32, "rms_norm_eps": 1e-5, "sliding_window": 4096},
	settings: all(decoder, evenHeads, silu, llamaRope, exaoneWindow),
	modules:  join(ends, normsAfter, attention, headNorms, mlp),
}

var stableLM = &family{
	modelType: "stablelm", class: "StableLmForCausalLM", architecture: "stablelm", partialRotary: true,
	defaults: values{"num_key_value_heads": 32, "layer_norm_eps": 1e-5, partialSetting: 0.25},
	settings: all(layerNormDecoder("layer_norm_eps"), silu, rope(linear), assumed("qk_layernorm", false),
		assumed("use_parallel_residual", false), unread("use_parallel_residual")),
	modules: join(embeddings, output.with(headRequired), norms.biased(always),
		join(query, key, value).biased("use_qkv_bias"), attended, mlp),
}

var starcoder2 = &family{
	modelType: "starcoder2", class: "Starcoder2ForCausalLM", architecture: "starcoder2",
	defaults: values{"num_key_value_heads": 2, "norm_epsilon": 1e-5, model.TieKey: true},
	settings: all(layerNormDecoder("norm_epsilon"), gelu("hidden_act", "gelu_pytorch_tanh"), assumed("use_bias", true),
		ignoredWindow, rope(linear), inert("mlp_type", "norm_type")),
	modules: join(ends, join(norms, attention, feedForward("mlp", projections{"", "c_fc", "c_proj"}, "",
		inner)).biased(always)),
}

var jais2 = &family{
	modelType: "jais2", class: "Jais2ForCausalLM", architecture: "jais2",
	defaults: values{"layer_norm_eps": 1e-5},
	settings: all(layerNormDecoder("layer_norm_eps"), ungrouped, squaredReLU, assumed("attention_bias", true),
		assumed("mlp_bias", true), rope(linear)),
	modules: join(ends, join(norms, attention, ungatedMLP).biased(always)),
}
