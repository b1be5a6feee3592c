package spelling

// clipping bounds queries, keys and values.
var clipping = setting{
	toGGUF: func(t *translation) {
		if t.config.Has("clip_qkv") {
			number("clip_qkv", "attention.clamp_kqv").toGGUF(t)
		}
	},
	toConfig: func(t *translation) {
		if limit := t.keys.NumberOr(t.key("attention.clamp_kqv"), 0); limit > 0 {
			t.config.Set("clip_qkv", limit)
		}
	},
}

// The first OLMo's norms have no weights.
var olmo = &family{
	modelType: "olmo", class: "OlmoForCausalLM", architecture: "olmo",
	settings: all(dimensions, innerSize, builtInNumber("attention.layer_norm_epsilon", 1e-5), causal(true), evenHeads,
		silu,
		unbiased, clipping, rope(linear)),
	modules: join(ends, rotatedAttention, mlp),
}

// normsAfter follow the attention and the MLP, and none precede them.
var normsAfter = join(finalNorm,
	layerNorm("post_attention_layernorm", "post_attention_norm"),
	layerNorm("post_feedforward_layernorm", "post_ffw_norm"))

var olmo2 = &family{
	modelType: "olmo2", class: "Olmo2ForCausalLM", architecture: "olmo2",
	defaults: values{"rms_norm_eps": 1e-5},
	settings: all(decoder, evenHeads, silu, unbiased, rope(linear, yarn)),
	modules:  join(embeddings, output.with(headRequired), normsAfter, attention, wholeNorms, mlp),
}

// unscaledLocalRope is that of the layers with a sliding window, which llama.cpp gives the same base as the others.
var unscaledLocalRope = all(
	demand(func(t *translation) bool { return t.localTheta(5e5) == t.theta() }, "rope_parameters",
		"one rope_theta in all layers"),
	derived(localThetaKey, (*translation).theta).back(),
	setting{toConfig: func(t *translation) { t.splitRope(t.theta()) }},
)

var olmo3 = &family{
	modelType: "olmo3", class: "Olmo3ForCausalLM", architecture: "olmo2",
	markedBy: positive(windowKey),
	defaults: values{"rms_norm_eps": 1e-5, "rope_theta": 5e5, "sliding_window": 4096},
	settings: all(olmo2.settings, unscaledLocalRope, windowSize(0), alternatingWindow(4, optionalWindow)),
	modules:  olmo2.modules,
}

var olmoe = &family{
	modelType: "olmoe", class: "OlmoeForCausalLM", architecture: "olmoe",
	defaults: values{"rms_norm_eps": 1e-5},
	settings: all(olmo2.settings, ungrouped, expertCounts("num_experts", "num_experts_per_tok"),
		assumed("norm_topk_prob", false), assumed("clip_qkv", nil)),
	modules: join(untiedFrame, attention, wholeNorms, mixture("mlp", usualNames, inner)),
}
