package spelling

// These are the modules that most families share with Llama.
var (
	embeddings    = weight("embed_tokens", "token_embd", vocabulary, hidden)
	output        = weight("lm_head", "output", vocabulary, hidden)
	finalNorm     = weight("norm", "output_norm", hidden)
	attentionNorm = layerNorm("input_layernorm", "attn_norm")
	norms         = join(finalNorm, attentionNorm, layerNorm("post_attention_layernorm", "ffn_norm"))
	// postAttentionNorms are norms for an architecture that keeps transformers' name for the MLP's.
	postAttentionNorms = join(finalNorm, attentionNorm, layerNorm("post_attention_layernorm", "post_attention_norm"))
	ends               = join(embeddings, output.with(headOptional))
	frame              = join(ends, norms)
	// untiedFrame is for an architecture that cannot tie its head.
	untiedFrame = join(embeddings, output.with(headRequired), norms)

	query            = weight("layers.#.self_attn.q_proj", "blk.#.attn_q", queryRows, hidden)
	key              = weight("layers.#.self_attn.k_proj", "blk.#.attn_k", keyRows, hidden)
	value            = weight("layers.#.self_attn.v_proj", "blk.#.attn_v", keyRows, hidden)
	attended         = weight("layers.#.self_attn.o_proj", "blk.#.attn_output", hidden, queryRows)
	attention        = join(query, key, value, attended)
	rotatedAttention = join(join(query, key).ordered(rotated), value, attended)
	headNorms        = queryKeyNorms("q_norm", "k_norm", head, head)

	// wholeNorms span all heads.
	wholeNorms = queryKeyNorms("q_norm", "k_norm", queryRows, keyRows)

	ungatedMLP = feedForward("mlp", ungatedNames, "", inner)
	mlp        = feedForward("mlp", usualNames, "", inner)
	// fusedMLP has the gate and the up projection as one matrix, in both runtimes.
	fusedMLP = join(
		weight("layers.#.mlp.gate_up_proj", "blk.#.ffn_up", twice(inner), hidden),
		weight("layers.#.mlp.down_proj", "blk.#.ffn_down", hidden, inner),
	)
)

func layerNorm(torch, gguf string) modules { return weight("layers.#."+torch, "blk.#."+gguf, hidden) }

func queryKeyNorms(query, key string, queryLength, keyLength size) modules {
	return join(
		weight("layers.#.self_attn."+query, "blk.#.attn_q_norm", queryLength),
		weight("layers.#.self_attn."+key, "blk.#.attn_k_norm", keyLength),
	)
}

var llamaRope = rope(linear, yarn, llama3)

var llama = &family{
	modelType: "llama", class: "LlamaForCausalLM", architecture: "llama",
	defaults: values{"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 32000},
	settings: all(decoder, silu, llamaRope),
	modules:  join(frame, rotatedAttention.biased("attention_bias"), mlp.biased("mlp_bias")),
}

// exceptEveryFourth is where llama.cpp applies RoPE in the families that leave it out of some layers.
var exceptEveryFourth = rule(func(_ *translation, layer int) bool { return (layer+1)%4 != 0 })

var someWithoutRope = all(inert("no_rope_layer_interval"),
	byLayer(rotary, numbered("no_rope_layers", exceptEvery("no_rope_layer_interval", 4)),
		listed("attention.rope_pattern", exceptEveryFourth)))

const stepKey = "interleave_moe_layer_step"

// chunked says that the layers with RoPE attend only within chunks, of a length that llama.cpp has built in.
var chunked = all(
	fixed("attention_chunk_size", int64(8192)), unread("attention.sliding_window_pattern"),
	byLayer(windowed,
		named(typesKey, "chunked_attention", fullLayer,
			rule(func(t *translation, layer int) bool { return t.traits[rotary][layer] })),
		provided(not(hasKey(windowKey)), exceptEveryFourth)),
	setting{toConfig: func(t *translation) {
		if hasKey(windowKey)(t) {
			t.cannot(t.keys, t.key(windowKey), "ztfs knows only a Llama 4 that attends in chunks")
		}
	}},
)

// isScout is how llama.cpp tells whether queries and keys are normed: Maverick, with its 128 experts, does not.
var isScout = not(equal(experts, constant(128)))

var llama4 = &family{
	modelType: "llama4_text", class: "Llama4ForCausalLM", architecture: "llama4",
	defaults: values{
		"head_dim": 128, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "use_qk_norm": true,
		stepKey: 1,
	},
	settings: all(dimensions, count("intermediate_size_mlp", innerKey), count("intermediate_size", expertInnerKey),
		rmsEpsilon("rms_norm_eps"), causal(true), silu, unbiased, rope(llama3), someWithoutRope, chunked,
		expertCounts("num_local_experts", "num_experts_per_tok"), count(stepKey, stepKey),
		computed("use_qk_norm", isScout),
		byLayer(routed, among("moe_layers", inverse(exceptEvery(stepKey, 1))), inverse(exceptEvery(stepKey, 1))),
		assumed("attn_temperature_tuning", true, int64(4)), assumed("floor_scale", 8192.0), assumed("attn_scale", 0.1)),
	modules: join(frame, attention, feedForward("feed_forward", usualNames, "", inner).only(not(in(routed))), join(
		router("feed_forward.router"),
		join(
			gateAndUp("feed_forward.experts.gate_up_proj", experts, expertInner),
			stackedDown("feed_forward.experts.down_proj", expertInner),
		).with(transposed),
		feedForward("feed_forward.shared_expert", usualNames, "_shexp", expertInner),
	).only(in(routed))),
}
