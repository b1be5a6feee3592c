package spelling

import (
	"regexp"
	"slices"
)

var gpt2 = &family{
	modelType: "gpt2", class: "GPT2LMHeadModel", architecture: "gpt2",
	defaults: map[string]any{"n_positions": 1024, "layer_norm_epsilon": 1e-5, "vocab_size": 50257, tiedKey: true},
	settings: []setting{
		count("n_layer", "block_count"), count("n_positions", "context_length"), count("n_embd", "embedding_length"),
		countOrElse("n_inner", "feed_forward_length", times(constant(4), hidden)), count("n_head", "attention.head_count"),
		number("layer_norm_epsilon", "attention.layer_norm_epsilon"), causal(true),
		fixed("activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"),
		assumed("scale_attn_weights", true), assumed("scale_attn_by_inverse_layer_idx", false), assumed("add_cross_attention", false),
	},
	prefix: "transformer.", unused: regexp.MustCompile(`\.attn\.(masked_)?bias$`),
	modules: slices.Concat(
		[]module{matrix("wte", "token_embd", vocabulary, hidden)}, output,
		with(wide, matrix("wpe", "position_embd", positions, hidden)),
		biased(always,
			vector("ln_f", "output_norm", hidden),
			vector("h.#.ln_1", "blk.#.attn_norm", hidden),
			vector("h.#.ln_2", "blk.#.ffn_norm", hidden),
		),
		biased(always, with(transposed,
			matrix("h.#.attn.c_attn", "blk.#.attn_qkv", fusedRows, hidden),
			matrix("h.#.attn.c_proj", "blk.#.attn_output", hidden, hidden),
			matrix("h.#.mlp.c_fc", "blk.#.ffn_up", inner, hidden),
			matrix("h.#.mlp.c_proj", "blk.#.ffn_down", hidden, inner),
		)...),
	),
}
