package spelling

import (
	"regexp"
	"strings"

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

var gpt2 = &family{
	modelType: "gpt2", class: "GPT2LMHeadModel", architecture: "gpt2",
	defaults: values{"n_positions": 1024, "layer_norm_epsilon": 1e-5, "vocab_size": 50257, model.TieKey: true},
	settings: all(gpt2Settings, assumed("scale_attn_by_inverse_layer_idx", false),
		unmovable(enabled("scale_attn_by_inverse_layer_idx"), "each scales its attention by its own number")),
	prefix: "transformer.", unused: regexp.MustCompile(`\.attn\.(masked_)?bias$`),
	modules: gpt2Modules(transposed),
}

var starcoder = &family{
	modelType: "gpt_bigcode", class: "GPTBigCodeForCausalLM", architecture: "starcoder",
	defaults: values{"n_positions": 1024, "layer_norm_epsilon": 1e-5, model.TieKey: true},
	settings: all(gpt2Settings, derived(keyHeadsKey, one),
		setting{toGGUF: func(t *translation) {
			if !t.config.Flag("multi_query", true) {
				t.config.Refuse("multi_query", "ztfs knows only a gpt_bigcode with one head of keys")
			}
		}},
		inert("attention_softmax_in_fp32", "scale_attention_softmax_in_fp32", "num_key_value_heads")),
	prefix:  "transformer.",
	modules: gpt2Modules(0),
}

// byHead is a fused attention matrix that transformers groups by head, and llama.cpp into queries, keys and values.
func byHead(torch string) modules {
	third := part("blk.#.attn_qkv", hidden, hidden)
	return weight(torch, "", fusedRows, hidden).cut(heads, third, third, third)
}

// olderRope has the names under which GPT-NeoX keeps its RoPE.
var olderRope = all(formerly("rope_theta", "rotary_emb_base"), formerly(partialSetting, "rotary_pct"), rope(linear),
	setting{toConfig: func(t *translation) {
		t.config.Set("rotary_emb_base", t.theta())
		t.config.Set("rotary_pct", t.config.Get(partialSetting))
	}})

var gptNeoX = &family{
	modelType: "gpt_neox", class: "GPTNeoXForCausalLM", architecture: "gptneox", partialRotary: true,
	defaults: values{"layer_norm_eps": 1e-5, partialSetting: 0.25, "use_parallel_residual": true},
	settings: all(layerNormDecoder("layer_norm_eps"), ungrouped, gelu("hidden_act", "gelu"), olderRope,
		flag("use_parallel_residual", "use_parallel_residual"), assumed("attention_bias", true), inert("is_decoder")),
	prefix: "gpt_neox.", respell: strings.NewReplacer("lm_head.", "embed_out."),
	unused: regexp.MustCompile(`\.attention\.(masked_)?bias$`),
	modules: join(
		weight("embed_in", "token_embd", vocabulary, hidden),
		weight("embed_out", "output", vocabulary, hidden).with(headRequired),
		join(
			weight("final_layer_norm", "output_norm", hidden), attentionNorm,
			layerNorm("post_attention_layernorm", "ffn_norm"),
			byHead("layers.#.attention.query_key_value"),
			weight("layers.#.attention.dense", "blk.#.attn_output", hidden, hidden),
			feedForward("mlp", projections{"", "dense_h_to_4h", "dense_4h_to_h"}, "", inner),
		).biased(always),
	),
}

var bloom = &family{
	modelType: "bloom", class: "BloomForCausalLM", architecture: "bloom",
	defaults: values{"layer_norm_epsilon": 1e-5, "seq_length": 2048, model.TieKey: true},
	settings: all(layerCount("n_layer"), formerly("hidden_size", "n_embed"), formerly("n_head", "num_attention_heads"),
		count("seq_length", "context_length"), count("hidden_size", "embedding_length"),
		count("n_head", "attention.head_count"),
		derived(innerKey, times(constant(4), hidden)), derived(keyHeadsKey, heads), normEpsilon("layer_norm_epsilon"),
		causal(true),
		assumed("apply_residual_connection_post_layernorm", false),
		inert("attention_softmax_in_fp32", "bias_dropout_fusion", "masked_softmax_fusion", "offset_alibi",
			"skip_bias_add")),
	prefix: "transformer.",
	modules: join(weight("word_embeddings", "token_embd", vocabulary, hidden), output.with(headOptional), join(
		weight("word_embeddings_layernorm", "token_embd_norm", hidden), weight("ln_f", "output_norm", hidden),
		weight("h.#.input_layernorm", "blk.#.attn_norm", hidden),
		weight("h.#.post_attention_layernorm", "blk.#.ffn_norm", hidden),
		byHead("h.#.self_attention.query_key_value"),
		weight("h.#.self_attention.dense", "blk.#.attn_output", hidden, hidden),
		weight("h.#.mlp.dense_h_to_4h", "blk.#.ffn_up", inner, hidden),
		weight("h.#.mlp.dense_4h_to_h", "blk.#.ffn_down", hidden, inner),
	).biased(always)),
}
