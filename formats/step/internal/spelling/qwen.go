package spelling

import "slices"

// fullAttention refuses a sliding window that is in use, since llama.cpp's Qwens have none.
var fullAttention = setting{
	toGGUF: func(t *translation) {
		sliding := t.config.CountOr("max_window_layers", 0) < layers(t)
		if t.family.expertNames != nil { // Qwen3Moe's window is in every layer, whatever else its config says.
			sliding = true
		} else if t.config.Has("layer_types") {
			sliding = slices.Contains(t.config.Texts("layer_types"), slidingLayer)
		}
		if sliding && t.config.Flag("use_sliding_window", false) && t.config.CountOr("sliding_window", positions(t)) < positions(t) {
			t.config.Refuse("use_sliding_window", "llama.cpp's %s has no sliding_window", t.family.architecture)
		}
	},
	toConfig: nothing,
}

var qwenSettings = extend(decoder, silu, fullAttention, rope(linear, yarn))

var qwen2 = &family{
	modelType: "qwen2", class: "Qwen2ForCausalLM", architecture: "qwen2",
	defaults: map[string]any{
		"max_position_embeddings": 32768, "num_key_value_heads": 32, "rms_norm_eps": 1e-6, "vocab_size": 151936,
		"sliding_window": 4096, "max_window_layers": 28,
	},
	settings: extend(qwenSettings, evenHeads, noExperts),
	prefix:   "model.", unused: frequencies,
	modules: slices.Concat(frame, biased(always, query, key, value), []module{attended}, mlp),
}

var qwen3 = &family{
	modelType: "qwen3", class: "Qwen3ForCausalLM", architecture: "qwen3",
	defaults: map[string]any{
		"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128, "rms_norm_eps": 1e-6, "vocab_size": 151936,
		"sliding_window": 4096, "max_window_layers": 28,
	},
	settings: extend(qwenSettings, assumed("attention_bias", false), noExperts),
	prefix:   "model.", unused: frequencies,
	modules: slices.Concat(frame, attention, headNorms, mlp),
}

var qwenExperts = []string{"gate_proj", "up_proj", "down_proj"}

// expertCount reads transformers 5's name for num_experts too.
var expertCount = setting{
	toGGUF: func(t *translation) {
		t.keys.Set(t.key("expert_count"), t.config.CountOr("num_local_experts", t.config.Count("num_experts")))
	},
	toConfig: count("num_experts", "expert_count").toConfig,
}

var qwen3MoE = &family{
	modelType: "qwen3_moe", class: "Qwen3MoeForCausalLM", architecture: "qwen3moe",
	defaults: map[string]any{
		"max_position_embeddings": 32768, "num_key_value_heads": 4, "intermediate_size": 6144, "rms_norm_eps": 1e-6, "vocab_size": 151936,
		"sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
	},
	settings: extend(qwenSettings,
		expertCount, count("num_experts_per_tok", "expert_used_count"), count("moe_intermediate_size", "expert_feed_forward_length"),
		fixed("norm_topk_prob", true), assumed("decoder_sparse_step", int64(1)), assumed("mlp_only_layers", []any{}),
		assumed("attention_bias", false)),
	prefix: "model.", unused: frequencies,
	modules:     slices.Concat(frame, attention, headNorms, mixture("mlp", qwenExperts, countOf("expert_feed_forward_length"))),
	expertNames: qwenExperts,
}
