package spelling

import (
	"regexp"
	"slices"
	"strings"
)

const tokenTypesKey = "tokenizer.ggml.token_type_count"

func tokenTypes(t *translation) int64 { return t.keys.Count(tokenTypesKey) }

var tokenTypeCount = setting{
	toGGUF:   func(t *translation) { t.keys.Set(tokenTypesKey, t.config.Count("type_vocab_size")) },
	toConfig: func(t *translation) { t.config.Set("type_vocab_size", tokenTypes(t)) },
}

// labels are written by llama.cpp's converter even for a model that has no classifier.
var labels = setting{toGGUF: nothing, toConfig: func(t *translation) { t.keys.Ignore(t.key("classifier.output_labels")) }}

// ggml has one GELU, the tanh form, which is within 0.0005 of the exact one.
var bert = &family{
	modelType: "bert", class: "BertModel", architecture: "bert", encoder: true,
	defaults: map[string]any{"max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12, "vocab_size": 30522},
	settings: []setting{
		count("num_hidden_layers", "block_count"), count("max_position_embeddings", "context_length"),
		count("hidden_size", "embedding_length"), count("intermediate_size", "feed_forward_length"),
		count("num_attention_heads", "attention.head_count"), number("layer_norm_eps", "attention.layer_norm_epsilon"),
		tokenTypeCount, labels, causal(false), fixed("hidden_act", "gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
		assumed("position_embedding_type", "absolute"), assumed("is_decoder", false), assumed("add_cross_attention", false),
	},
	prefix: "bert.", respell: strings.NewReplacer(".gamma", ".weight", ".beta", ".bias"),
	unused: regexp.MustCompile(`^(pooler\.|cls\.|embeddings\.(position|token_type)_ids$)`),
	modules: slices.Concat(
		[]module{matrix("embeddings.word_embeddings", "token_embd", vocabulary, hidden)},
		with(wide,
			matrix("embeddings.position_embeddings", "position_embd", positions, hidden),
			matrix("embeddings.token_type_embeddings", "token_types", tokenTypes, hidden),
		),
		biased(always,
			vector("embeddings.LayerNorm", "token_embd_norm", hidden),
			matrix("encoder.layer.#.attention.self.query", "blk.#.attn_q", hidden, hidden),
			matrix("encoder.layer.#.attention.self.key", "blk.#.attn_k", keyRows, hidden),
			matrix("encoder.layer.#.attention.self.value", "blk.#.attn_v", keyRows, hidden),
			matrix("encoder.layer.#.attention.output.dense", "blk.#.attn_output", hidden, hidden),
			vector("encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm", hidden),
			matrix("encoder.layer.#.intermediate.dense", "blk.#.ffn_up", inner, hidden),
			matrix("encoder.layer.#.output.dense", "blk.#.ffn_down", hidden, inner),
			vector("encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm", hidden),
		),
	),
}
