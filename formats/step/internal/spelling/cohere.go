package spelling

import "ztfs/formats/model"

// Cohere's attention and MLP run side by side after one norm. Its RoPE pairs neighbours, so no rows move.
var (
	cohereSettings = all(layerNormDecoder("layer_norm_eps"), silu, unbiased, numberOr("logit_scale", "logit_scale", 1),
		rope(linear))
	cohereModules = join(embeddings, output.with(headTied), finalNorm, attentionNorm, attention, mlp)
)

// isCommandRPlus is how llama.cpp tells whether queries and keys have norms.
func isCommandRPlus(t *translation) bool { return layers(t) >= 64 }

var cohere = &family{
	modelType: "cohere", class: "CohereForCausalLM", architecture: "command-r",
	defaults: values{"layer_norm_eps": 1e-5, "logit_scale": 0.0625, "rope_theta": 5e5, "use_qk_norm": false,
		model.TieKey: true},
	settings: all(cohereSettings, inert("model_max_length"), computed("use_qk_norm", isCommandRPlus)),
	modules: join(cohereModules, join(
		weight("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", heads, head),
		weight("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", keyHeads, head),
	).with(wide).only(enabled("use_qk_norm"))),
}

var cohere2 = &family{
	modelType: "cohere2", class: "Cohere2ForCausalLM", architecture: "cohere2",
	defaults: values{"layer_norm_eps": 1e-5, "logit_scale": 0.0625, "sliding_window": 4096, model.TieKey: true},
	settings: all(cohereSettings, windowSize(0), alternatingWindow(4, periodicWindow),
		inert("sliding_window_pattern", "layer_switch", "order_of_interleaved_layers", "position_embedding_type",
			"rotary_pct",
			"use_embedding_sharing", "use_gated_activation", "use_parallel_block", "use_parallel_embedding")),
	modules: cohereModules,
}
