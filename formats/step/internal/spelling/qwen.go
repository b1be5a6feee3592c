package spelling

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
