package spelling

// GLM-4 pairs neighbouring rows for RoPE in transformers too, so none move.
var glm4 = &family{
	modelType: "glm4", class: "Glm4ForCausalLM", architecture: "glm4", partialRotary: true,
	defaults: values{
		"num_key_value_heads": 2, "head_dim": 128, "rms_norm_eps": 1.5625e-7, "attention_bias": true,
		partialSetting: 0.5,
	},
	settings: all(decoder, silu, rope(linear, yarn)),
	modules: join(frame, switchedBiases, fusedMLP,
		layerNorm("post_self_attn_layernorm", "post_attention_norm"), layerNorm("post_mlp_layernorm", "post_ffw_norm")),
}

// switchedBiases is attention in which only queries, keys and values may have a bias.
var switchedBiases = join(join(query, key, value).biased("attention_bias"), attended)

var glm4MoE = &family{
	modelType: "glm4_moe", class: "Glm4MoeForCausalLM", architecture: "glm4moe", partialRotary: true,
	defaults: values{
		"num_key_value_heads": 8, "rms_norm_eps": 1e-5, partialSetting: 0.5, "routed_scaling_factor": 1,
		"norm_topk_prob":   true,
		"n_shared_experts": 1, "first_k_dense_replace": 1, "num_mtp_layers": 1,
	},
	settings: all(decoder, silu, rope(linear, yarn), routedExperts, denseFirst, biasedRouting,
		shownBy("use_qk_norm", ".attn_q_norm.weight")),
	modules: join(ends, postAttentionNorms, switchedBiases, headNorms.only(enabled("use_qk_norm")), biasedMixture),
}

// glm4MoELite computes what DeepSeek-V3 does, and comes back as one.
var glm4MoELite = &family{
	modelType: "glm4_moe_lite", class: "Glm4MoeLiteForCausalLM", architecture: "deepseek2",
	markedBy: never, rotaryHead: configured("qk_rope_head_dim"),
	defaults: values{
		"rms_norm_eps": 1e-5, "q_lora_rank": 768, "routed_scaling_factor": 1.8, "norm_topk_prob": true,
		"n_shared_experts": 1,
		"num_mtp_layers":   1,
	},
	settings: all(latentSettings, biasedRouting, inert("first_k_dense_replace"), byLayer(routed,
		named("mlp_layer_types", "sparse", "dense", rule(func(_ *translation, layer int) bool { return layer > 0 })),
		leadingDense)),
	modules: deepseekV3.modules,
}
