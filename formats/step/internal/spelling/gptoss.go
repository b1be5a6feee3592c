package spelling

// alternating is the number of runs in a stack of experts whose gate and up projections alternate by row.
var alternating = times(experts, expertInner)

var gptOSS = &family{
	modelType: "gpt_oss", class: "GptOssForCausalLM", architecture: "gpt-oss",
	defaults: values{
		"num_key_value_heads": 8, "head_dim": 64, "rms_norm_eps": 1e-5, "sliding_window": 128, "rope_theta": 150_000.0,
		"rope_parameters": unstatedRope,
	},
	settings: all(decoder, count("intermediate_size", expertInnerKey), silu, rope(yarn), mxfp4Experts,
		windowSize(0), alternatingWindow(2, periodicWindow), expertCounts("num_local_experts", "num_experts_per_tok"),
		assumed("attention_bias", true), assumed("swiglu_limit", 7.0), assumed("swiglu_alpha", 1.702),
		inert("experts_per_token", "initial_context_length")),
	modules: join(embeddings, output.with(headRequired), postAttentionNorms,
		join(attention, router("mlp.router")).biased(always),
		parameter("layers.#.self_attn.sinks", "blk.#.attn_sinks.weight", heads),
		join(
			gateAndUp("mlp.experts.gate_up_proj", alternating, expertInner),
			stackedDown("mlp.experts.down_proj", expertInner),
		).with(transposed),
		join(
			parameter("layers.#.mlp.experts.gate_up_proj_bias", "", experts, twice(expertInner)).cut(alternating,
				part("blk.#.ffn_gate_exps.bias", experts, expertInner),
				part("blk.#.ffn_up_exps.bias", experts, expertInner)),
			parameter("layers.#.mlp.experts.down_proj_bias", "blk.#.ffn_down_exps.bias", experts, hidden),
		).with(wide),
	),
}
