package spelling

import (
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

// These are the modules that most families share with Llama.
var (
	embeddings = []module{matrix("embed_tokens", "token_embd", vocabulary, hidden)}
	output     = with(tiable, matrix(headModule, "output", vocabulary, hidden))
	norms      = []module{
		vector("norm", "output_norm", hidden),
		vector("layers.#.input_layernorm", "blk.#.attn_norm", hidden),
		vector("layers.#.post_attention_layernorm", "blk.#.ffn_norm", hidden),
	}
	frame = slices.Concat(embeddings, output, norms)

	query     = matrix("layers.#.self_attn.q_proj", "blk.#.attn_q", queryRows, hidden)
	key       = matrix("layers.#.self_attn.k_proj", "blk.#.attn_k", keyRows, hidden)
	value     = matrix("layers.#.self_attn.v_proj", "blk.#.attn_v", keyRows, hidden)
	attended  = matrix("layers.#.self_attn.o_proj", "blk.#.attn_output", hidden, queryRows)
	attention = []module{query, key, value, attended}
	headNorms = []module{
		vector("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", head),
		vector("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", head),
	}

	down = matrix("layers.#.mlp.down_proj", "blk.#.ffn_down", hidden, inner)
	mlp  = []module{
		matrix("layers.#.mlp.gate_proj", "blk.#.ffn_gate", inner, hidden),
		matrix("layers.#.mlp.up_proj", "blk.#.ffn_up", inner, hidden),
		down,
	}

	// frequencies are buffers that old checkpoints hold, and both runtimes compute.
	frequencies = regexp.MustCompile(`rotary_emb\.inv_freq$`)
)

// mixture returns a router and its experts, which llama.cpp stacks. names are as in [family].expertNames.
func mixture(block string, names []string, inner size) []module {
	block = "layers.#." + block
	return append(with(wide, matrix(block+".gate", "blk.#.ffn_gate_inp", experts, hidden)),
		matrix(block+".experts.*."+names[0], "blk.#.ffn_gate_exps", inner, hidden),
		matrix(block+".experts.*."+names[1], "blk.#.ffn_up_exps", inner, hidden),
		matrix(block+".experts.*."+names[2], "blk.#.ffn_down_exps", hidden, inner),
	)
}

var rotatedAttention = append(with(rotated, query, key), value, attended)

var llama = &family{
	modelType: "llama", class: "LlamaForCausalLM", architecture: "llama",
	defaults: map[string]any{"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 32000},
	settings: extend(decoder, silu, noExperts, rope(linear, yarn, llama3)),
	prefix:   "model.", unused: frequencies,
	modules: slices.Concat(frame, biased("attention_bias", rotatedAttention...), biased("mlp_bias", mlp...)),
}

// A Mistral without a sliding window is a Llama, and comes back as one from llama.cpp's converter.
var mistral = &family{
	modelType: "mistral", class: "MistralForCausalLM", architecture: "llama",
	markedBy: func(keys *fields.Fields) bool { return keys.Has("llama." + windowKey) },
	defaults: map[string]any{
		"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-6, "sliding_window": 4096, "vocab_size": 32000,
	},
	settings: extend(decoder, silu, noExperts, ignoredWindow, rope(linear, yarn, llama3)),
	prefix:   "model.", unused: frequencies,
	modules: slices.Concat(frame, rotatedAttention, mlp),
}

var mixtralExperts = []string{"w1", "w3", "w2"}

var mixtral = &family{
	modelType: "mixtral", class: "MixtralForCausalLM", architecture: "llama",
	markedBy: func(keys *fields.Fields) bool { return keys.CountOr("llama.expert_count", 0) > 0 },
	defaults: map[string]any{
		"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "vocab_size": 32000,
		"num_local_experts": 8, "num_experts_per_tok": 2,
	},
	settings: extend(decoder, silu, ignoredWindow, rope(linear, yarn, llama3),
		count("num_local_experts", "expert_count"), count("num_experts_per_tok", "expert_used_count")),
	prefix: "model.", unused: frequencies, respell: strings.NewReplacer(".mlp.", ".block_sparse_moe."),
	modules:     slices.Concat(frame, rotatedAttention, mixture("block_sparse_moe", mixtralExperts, inner)),
	expertNames: mixtralExperts,
}
