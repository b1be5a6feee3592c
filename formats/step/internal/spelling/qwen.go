package spelling

import "ztfs/formats/model"

var (
	qwenWindow   = noWindow(slidingTypes(after("max_window_layers")))
	qwenSettings = all(decoder, silu, inert("max_window_layers"), rope(linear, yarn))
	qwenBiases   = join(join(query, key, value).biased(always), attended)
	// unbiased is for a family whose attention may have biases only in transformers.
	unbiased = assumed("attention_bias", false)
)

var qwen2 = &family{
	modelType: "qwen2", class: "Qwen2ForCausalLM", architecture: "qwen2",
	defaults: values{
		"max_position_embeddings": 32768, "num_key_value_heads": 32, "rms_norm_eps": 1e-6, "vocab_size": 151936,
		"sliding_window": 4096, "max_window_layers": 28,
	},
	settings: all(qwenSettings, qwenWindow, evenHeads),
	modules:  join(frame, qwenBiases, mlp),
}

var qwen3 = &family{
	modelType: "qwen3", class: "Qwen3ForCausalLM", architecture: "qwen3",
	defaults: values{
		"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128, "rms_norm_eps": 1e-6,
		"vocab_size": 151936, "sliding_window": 4096, "max_window_layers": 28,
	},
	settings: all(qwenSettings, qwenWindow, unbiased),
	modules:  join(frame, attention, headNorms, mlp),
}

var (
	qwenExperts = all(expertCounts("num_experts", "num_experts_per_tok"), expertSize,
		byLayer(routed, sparseSteps, allLayers))
	qwenMixture = join(mixture("mlp", usualNames, expertInner).only(in(routed)), mlp.only(not(in(routed))))
)

// gatedSharedExpert serves every token, as far as a gate of its own lets it.
var gatedSharedExpert = join(
	feedForward("mlp.shared_expert", usualNames, "_shexp", sharedInner),
	weight("layers.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp", hidden).storedAs(one, hidden),
).only(in(routed))

var sharedSize = countOrElse("shared_expert_intermediate_size", sharedInnerKey, inner)

var qwen2MoE = &family{
	modelType: "qwen2_moe", class: "Qwen2MoeForCausalLM", architecture: "qwen2moe",
	defaults: values{"num_key_value_heads": 16, "rms_norm_eps": 1e-6, "sliding_window": 4096, "qkv_bias": true},
	settings: all(qwenSettings, noWindow(slidingTypes(allLayers)), evenHeads, qwenExperts, sharedSize,
		fixed("norm_topk_prob", false)),
	modules: join(untiedFrame, join(query, key, value).biased("qkv_bias"), attended, qwenMixture, gatedSharedExpert),
}

var qwen3MoE = &family{
	modelType: "qwen3_moe", class: "Qwen3MoeForCausalLM", architecture: "qwen3moe",
	defaults: values{
		"max_position_embeddings": 32768, "num_key_value_heads": 4, "intermediate_size": 6144, "rms_norm_eps": 1e-6,
		"vocab_size": 151936, "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
		"moe_intermediate_size": 768, "norm_topk_prob": false,
	},
	settings: all(qwenSettings, noWindow(allLayers), unbiased, qwenExperts, fixed("norm_topk_prob", true),
		unread("expert_shared_feed_forward_length"), inert("shared_expert_intermediate_size")),
	modules: join(frame, attention, headNorms, qwenMixture),
}

// Without its tower, a Qwen-VL computes what a plain Qwen does, and transformers has no other class for it.

var qwen2VL = &family{
	modelType: "qwen2_vl_text", aliases: []string{"qwen2_5_vl_text"}, architecture: "qwen2vl",
	returnsAs: "qwen2", class: "Qwen2ForCausalLM",
	defaults: values{
		"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": 4096,
		"max_window_layers": 80,
	},
	settings: all(qwen2.settings, ropeSections(16, 24, 24)),
	modules:  qwen2.modules,
}

// deepStack counts the first layers, to which the tower adds features of its own.
var deepStack = all(unread("n_deepstack_layers"), setting{toGGUF: func(t *translation) {
	vision := t.folder.Object(model.ConfigFile).Object("vision_config")
	t.keys.Set(t.key("n_deepstack_layers"), len(vision.Counts("deepstack_visual_indexes")))
}})

var qwen3VL = &family{
	modelType: "qwen3_vl_text", architecture: "qwen3vl", returnsAs: "qwen3", class: "Qwen3ForCausalLM",
	defaults: values{"num_key_value_heads": 32, "head_dim": 128, "rms_norm_eps": 1e-6, "rope_theta": 5e5},
	settings: all(qwenSettings, unbiased, ropeSections(24, 20, 20), deepStack),
	modules:  qwen3.modules,
}

var qwen3VLMoE = &family{
	modelType: "qwen3_vl_moe_text", architecture: "qwen3vlmoe", returnsAs: "qwen3_moe", class: "Qwen3MoeForCausalLM",
	defaults: values{"num_key_value_heads": 16, "rms_norm_eps": 1e-6, "rope_theta": 5e5},
	settings: all(qwen3MoE.settings, ropeSections(24, 20, 20), deepStack),
	modules:  qwen3MoE.modules,
}
