package spelling

import "strings"

// These are the modules that most families share with Llama.
var (
	embeddings    = weight("embed_tokens", "token_embd", vocabulary, hidden)
	output        = weight("lm_head", "output", vocabulary, hidden)
	finalNorm     = weight("norm", "output_norm", hidden)
	attentionNorm = layerNorm("input_layernorm", "attn_norm")
	norms         = join(finalNorm, attentionNorm, layerNorm("post_attention_layernorm", "ffn_norm"))
	frame         = join(embeddings, output.with(headOptional), norms)

	query            = weight("layers.#.self_attn.q_proj", "blk.#.attn_q", queryRows, hidden)
	key              = weight("layers.#.self_attn.k_proj", "blk.#.attn_k", keyRows, hidden)
	value            = weight("layers.#.self_attn.v_proj", "blk.#.attn_v", keyRows, hidden)
	attended         = weight("layers.#.self_attn.o_proj", "blk.#.attn_output", hidden, queryRows)
	attention        = join(query, key, value, attended)
	rotatedAttention = join(join(query, key).ordered(rotated), value, attended)
	headNorms        = queryKeyNorms("q_norm", "k_norm", head, head)

	mlp = feedForward("mlp", usualNames, "", inner)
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

// A Mistral without a sliding window is a Llama, and comes back as one from llama.cpp's converter.
var mistral = &family{
	modelType: "mistral", aliases: []string{"ministral"}, class: "MistralForCausalLM", architecture: "llama",
	markedBy: hasKey(windowKey),
	defaults: values{
		"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-6, "sliding_window": 4096,
		"vocab_size": 32000,
	},
	settings: all(decoder, silu, ignoredWindow, ignoredPattern, llamaRope),
	modules:  join(frame, rotatedAttention, mlp),
}

var mixtral = &family{
	modelType: "mixtral", class: "MixtralForCausalLM", architecture: "llama",
	markedBy: positive(expertsKey),
	defaults: values{
		"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
		"vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2,
	},
	settings: all(decoder, silu, ignoredWindow, llamaRope, expertCounts("num_local_experts", "num_experts_per_tok")),
	respell:  strings.NewReplacer(".mlp.", ".block_sparse_moe."),
	modules:  join(frame, rotatedAttention, mixture("block_sparse_moe", mixtralNames, inner)),
}
