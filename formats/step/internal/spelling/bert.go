package spelling

import "regexp"

const tokenTypesKey = "tokenizer.ggml.token_type_count"

func tokenTypes(t *translation) int64 { return t.keys.Count(tokenTypesKey) }

var tokenTypeCount = setting{
	toGGUF:   func(t *translation) { t.keys.Set(tokenTypesKey, t.config.Count("type_vocab_size")) },
	toConfig: func(t *translation) { t.config.Set("type_vocab_size", tokenTypes(t)) },
}

var bertSettings = all(
	layerCount("num_hidden_layers"), count("max_position_embeddings", "context_length"),
	count("hidden_size", "embedding_length"), innerSize, count("num_attention_heads", "attention.head_count"),
	normEpsilon("layer_norm_eps"), tokenTypeCount, causal(false), gelu("hidden_act", "gelu"),
	assumed("position_embedding_type", "absolute"), assumed("is_decoder", false), assumed("add_cross_attention", false),
	// llama.cpp's converter writes labels even for a model that has no classifier.
	unread("classifier.output_labels"),
)

var (
	bertEmbeddings = join(
		weight("embeddings.word_embeddings", "token_embd", vocabulary, hidden),
		weight("embeddings.LayerNorm", "token_embd_norm", hidden).biased(always),
	)
	bertPositions = weight("embeddings.position_embeddings", "position_embd", positions, hidden).with(wide)
	bertTypes     = weight("embeddings.token_type_embeddings", "token_types", tokenTypes, hidden).with(wide)
	bertLayers    = join(
		weight("encoder.layer.#.attention.self.query", "blk.#.attn_q", hidden, hidden),
		weight("encoder.layer.#.attention.self.key", "blk.#.attn_k", keyRows, hidden),
		weight("encoder.layer.#.attention.self.value", "blk.#.attn_v", keyRows, hidden),
		weight("encoder.layer.#.attention.output.dense", "blk.#.attn_output", hidden, hidden),
		weight("encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm", hidden),
		weight("encoder.layer.#.intermediate.dense", "blk.#.ffn_up", inner, hidden),
		weight("encoder.layer.#.output.dense", "blk.#.ffn_down", hidden, inner),
		weight("encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm", hidden),
	).biased(always)
	// pretraining matches what an encoder has only to learn from masked words, and its buffers.
	pretraining = regexp.MustCompile(`^(pooler\.|cls\.(predictions|seq_relationship)\.|lm_head\.|vocab_|` +
		`embeddings\.(position|token_type)_ids$)`)
)

var bert = &family{
	modelType: "bert", class: "BertModel", architecture: "bert", encoder: true,
	defaults: values{"max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12, "vocab_size": 30522},
	settings: bertSettings,
	prefix:   "bert.", unused: pretraining,
	modules: join(bertEmbeddings, bertPositions, bertTypes, bertLayers),
}
