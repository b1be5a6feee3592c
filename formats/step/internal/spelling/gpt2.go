package spelling

import (
	"regexp"

	"ztfs/formats/model"
)

var gpt2Settings = all(
	layerCount("n_layer"), count("n_positions", "context_length"), count("n_embd", "embedding_length"),
	countOrElse("n_inner", innerKey, times(constant(4), hidden)), count("n_head", "attention.head_count"),
	normEpsilon("layer_norm_epsilon"), causal(true), gelu("activation_function", "gelu_new"),
	assumed("scale_attn_weights", true), assumed("add_cross_attention", false),
	inert("n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn"),
)

// gpt2Modules has the matrices of the layers stored as the flags say.
func gpt2Modules(matrices flags) modules {
	return join(
		weight("wte", "token_embd", vocabulary, hidden), output.with(headOptional),
		weight("wpe", "position_embd", positions, hidden).with(wide),
		join(
			weight("ln_f", "output_norm", hidden),
			weight("h.#.ln_1", "blk.#.attn_norm", hidden),
			weight("h.#.ln_2", "blk.#.ffn_norm", hidden),
		).biased(always),
		join(
			weight("h.#.attn.c_attn", "blk.#.attn_qkv", fusedRows, hidden),
			weight("h.#.attn.c_proj", "blk.#.attn_output", hidden, hidden),
			weight("h.#.mlp.c_fc", "blk.#.ffn_up", inner, hidden),
			weight("h.#.mlp.c_proj", "blk.#.ffn_down", hidden, inner),
		).with(matrices).biased(always),
	)
}

// unmovable refuses to move layers if the condition holds. The reason follows "since".
func unmovable(when condition, reason string) setting {
	return setting{pick: func(t *translation, _ []int) {
		if when(t) {
			t.Failf("the layers of this model cannot be moved, since %s", reason)
		}
	}}
}

var gpt2 = &family{
	modelType: "gpt2", class: "GPT2LMHeadModel", architecture: "gpt2",
	defaults: values{"n_positions": 1024, "layer_norm_epsilon": 1e-5, "vocab_size": 50257, model.TieKey: true},
	settings: all(gpt2Settings, assumed("scale_attn_by_inverse_layer_idx", false),
		unmovable(enabled("scale_attn_by_inverse_layer_idx"), "each scales its attention by its own number")),
	prefix: "transformer.", unused: regexp.MustCompile(`\.attn\.(masked_)?bias$`),
	modules: gpt2Modules(transposed),
}
