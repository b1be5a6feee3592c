package spelling

import (
	"regexp"
	"slices"
)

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
	defaults: values{"max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
		"vocab_size": 30522},
	settings: bertSettings,
	prefix:   "bert.", unused: pretraining,
	modules: join(bertEmbeddings, bertPositions, bertTypes, bertLayers),
}

// RoBERTa numbers its positions from after the padding token. Without the rows before those it is a BERT.
var (
	skippedPositions size = func(t *translation) int64 { return t.config.CountOr("pad_token_id", 0) + 1 }
	allPositions          = configured("max_position_embeddings")
)

var roberta = &family{
	modelType: "roberta", aliases: []string{"xlm-roberta", "camembert"}, class: "RobertaModel", architecture: "bert",
	encoder: true, markedBy: never,
	defaults: values{"max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12, "pad_token_id": 1},
	settings: all(bertSettings, derived("context_length", minus(allPositions, skippedPositions))),
	prefix:   "roberta.", unused: pretraining,
	modules: join(bertEmbeddings, bertTypes, bertLayers,
		weight("embeddings.position_embeddings", "", allPositions, hidden).with(wide).cut(one,
			part("", skippedPositions, hidden), part("position_embd", positions, hidden))),
}

var distilBERT = &family{
	modelType: "distilbert", class: "DistilBertModel", architecture: "bert", encoder: true,
	markedBy: not(hasTensor("token_types.weight")),
	defaults: values{"max_position_embeddings": 512},
	settings: all(layerCount("n_layers"), count("max_position_embeddings", "context_length"),
		count("dim", "embedding_length"), count("hidden_dim", innerKey), count("n_heads", "attention.head_count"),
		builtInNumber("attention.layer_norm_epsilon", 1e-12), causal(false), gelu("activation", "gelu"),
		inert("sinusoidal_pos_embds", "tie_weights_"), unread("classifier.output_labels"),
		setting{
			toGGUF:   func(t *translation) { t.keys.Set(tokenTypesKey, 1) }, // llama.cpp demands one.
			toConfig: func(t *translation) { t.keys.Ignore(tokenTypesKey) },
		}),
	prefix: "distilbert.", unused: pretraining,
	modules: join(bertEmbeddings, bertPositions, join(
		weight("transformer.layer.#.attention.q_lin", "blk.#.attn_q", hidden, hidden),
		weight("transformer.layer.#.attention.k_lin", "blk.#.attn_k", hidden, hidden),
		weight("transformer.layer.#.attention.v_lin", "blk.#.attn_v", hidden, hidden),
		weight("transformer.layer.#.attention.out_lin", "blk.#.attn_output", hidden, hidden),
		weight("transformer.layer.#.sa_layer_norm", "blk.#.attn_output_norm", hidden),
		weight("transformer.layer.#.ffn.lin1", "blk.#.ffn_up", inner, hidden),
		weight("transformer.layer.#.ffn.lin2", "blk.#.ffn_down", hidden, inner),
		weight("transformer.layer.#.output_layer_norm", "blk.#.layer_output_norm", hidden),
	).biased(always)),
}

var modernRope = all(formerly("rope_theta", "global_rope_theta"), rope(), setting{
	toGGUF: func(t *translation) {
		t.keys.Set(t.key(localThetaKey), t.localTheta(t.config.NumberOr("local_rope_theta", t.theta())))
	},
	toConfig: func(t *translation) {
		t.config.Set("global_rope_theta", t.theta())
		t.config.Set("local_rope_theta", t.keys.NumberOr(t.key(localThetaKey), defaultTheta))
		t.config.Entries = t.config.Entries.Without("rope_theta")
	},
})

// statedActivation takes back the name that llama.cpp's converter copies from config.json.
var statedActivation = setting{toConfig: func(t *translation) {
	const name = "hidden_activation"
	stated := t.keys.Text(t.key(name))
	if slices.Contains([]string{"gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "silu"}, stated) {
		t.config.Set(name, stated)
	} else if stated != "" {
		t.cannot(t.keys, t.key(name), "ztfs knows only a %s with GELU or SiLU", t.family.modelType)
	}
}}

var modernBERT = &family{
	modelType: "modernbert", class: "ModernBertModel", architecture: "modern-bert", encoder: true,
	defaults: values{"norm_eps": 1e-5, "local_attention": 128, "rope_theta": 160_000.0,
		"local_rope_theta": defaultTheta},
	settings: all(layerCount("num_hidden_layers"), count("max_position_embeddings", "context_length"),
		count("hidden_size", "embedding_length"), innerSize, count("num_attention_heads", "attention.head_count"),
		normEpsilon("norm_eps"), causal(false), gelu("hidden_activation", "gelu"), statedActivation, modernRope,
		count("local_attention", windowKey),
		byLayer(windowed, slidingTypes(exceptFirstOfEvery("global_attn_every_n_layers", 3)),
			exceptFirstOfEvery(windowPatternKey, 3)),
		unbiased, assumed("norm_bias", false), assumed("mlp_bias", false),
		unread("attention.layer_norm_rms_epsilon"),
		// llama.cpp's converter describes a classifier even for a model that has none.
		unread("classifier.output_labels", "classifier.pooling_type", "classifier.activation"),
		inert("global_attn_every_n_layers", "layer_norm_eps", "position_embedding_type", "decoder_bias",
			"reference_compile",
			"classifier_pooling", "classifier_activation", "sparse_pred_ignore_index")),
	unused: regexp.MustCompile(`^(head|decoder)\.`),
	modules: join(
		weight("embeddings.tok_embeddings", "token_embd", vocabulary, hidden),
		weight("embeddings.norm", "token_embd_norm", hidden), weight("final_norm", "output_norm", hidden),
		layerNorm("attn_norm", "attn_norm").only(not(firstLayer)), layerNorm("mlp_norm", "ffn_norm"),
		weight("layers.#.attn.Wqkv", "blk.#.attn_qkv", fusedRows, hidden),
		weight("layers.#.attn.Wo", "blk.#.attn_output", hidden, hidden),
		weight("layers.#.mlp.Wi", "blk.#.ffn_up", twice(inner), hidden),
		weight("layers.#.mlp.Wo", "blk.#.ffn_down", hidden, inner),
	),
}

var euroBERT = &family{
	modelType: "eurobert", class: "EuroBertModel", architecture: "eurobert", encoder: true,
	defaults: values{"rms_norm_eps": 1e-5},
	settings: all(dimensions, innerSize, rmsEpsilon("rms_norm_eps"), causal(false), evenHeads, silu, unbiased,
		assumed("mlp_bias", false), rope(), inert("classifier_pooling", "clf_pooling"),
		unread("classifier.pooling_type")),
	unused:  pretraining,
	modules: join(embeddings, norms, attention, mlp),
}
