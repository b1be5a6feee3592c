package spelling

import (
	"slices"

	"ztfs/formats/model"
)

// sharedSettings apply to every family, after its own.
var sharedSettings = []setting{vocabularySize, pooling, sampling}

func nothing(*translation) {}

// count is a positive integer that both sides have.
func count(config, key string) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(key), t.config.Count(config)) },
		toConfig: func(t *translation) { t.config.Set(config, t.keys.Count(t.key(key))) },
	}
}

// countOrElse is a count that either side may leave to another size.
func countOrElse(config, key string, otherwise size) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(key), t.config.CountOr(config, otherwise(t))) },
		toConfig: func(t *translation) { t.config.Set(config, countOr(key, otherwise)(t)) },
	}
}

// number is a real number that both sides have.
func number(config, key string) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(key), t.config.Number(config)) },
		toConfig: func(t *translation) { t.config.Set(config, t.keys.Number(t.key(key))) },
	}
}

// fixed is a choice that llama.cpp makes for the whole family. The other values mean the same to it.
func fixed(config string, value any, others ...any) setting {
	return setting{
		toGGUF: func(t *translation) {
			given := model.Entry{Value: t.config.Get(config)}
			same := func(value any) bool { return given.Equal(model.Entry{Value: value}) }
			if given.Value != nil && !same(value) && !slices.ContainsFunc(others, same) {
				t.config.Refuse(config, "llama.cpp's %s runs only with %s", t.family.architecture, model.AppendJSON(nil, value))
			}
		},
		toConfig: func(t *translation) { t.config.Set(config, value) },
	}
}

// assumed is like fixed, for a value that is transformers' default and so need not be written.
func assumed(config string, value any) setting {
	return setting{toGGUF: fixed(config, value).toGGUF, toConfig: nothing}
}

// causal says whether a token sees only those before it.
func causal(is bool) setting {
	const key = "attention.causal"
	return setting{
		toGGUF: func(t *translation) {
			if assumed("is_causal", is).toGGUF(t); !is {
				t.keys.Set(t.key(key), false)
			}
		},
		toConfig: func(t *translation) {
			if t.keys.Flag(t.key(key), is) != is {
				t.keys.Refuse(t.key(key), "transformers' %s runs only with %t", t.family.modelType, is)
			}
		},
	}
}

// headSize is head_dim, which holds for keys and values alike.
var headSize = setting{
	toGGUF: func(t *translation) {
		size := t.config.CountOr("head_dim", evenShare(t))
		t.keys.Set(t.key("attention.key_length"), size)
		t.keys.Set(t.key("attention.value_length"), size)
	},
	toConfig: func(t *translation) {
		t.config.Set("head_dim", head(t))
		if key := "attention.value_length"; countOr(key, evenShare)(t) != head(t) {
			t.keys.Refuse(t.key(key), "transformers needs it to equal the length of a key, %d", head(t))
		}
	},
}

// evenHeads follows headSize where llama.cpp needs the heads to make up the hidden size.
var evenHeads = setting{
	toGGUF: func(t *translation) {
		if queryRows(t) != hidden(t) {
			t.config.Refuse("head_dim", "llama.cpp's %s needs hidden_size / num_attention_heads", t.family.architecture)
		}
	},
	toConfig: nothing,
}

var vocabularySize = setting{
	toGGUF: func(t *translation) { t.keys.Set(t.key("vocab_size"), vocabulary(t)) },
	toConfig: func(t *translation) {
		tokens, _ := t.keys.Get("tokenizer.ggml.tokens").([]any)
		size := t.keys.CountOr(t.key("vocab_size"), int64(len(tokens)))
		if embeddings := t.source["token_embd.weight"]; embeddings != nil && len(embeddings.Shape) == 2 {
			size = embeddings.Shape[0]
		}
		t.config.Set("vocab_size", size)
	},
}

const windowKey = "attention.sliding_window"

// ignoredWindow is a sliding window that llama.cpp does not apply. It is kept for the way back, with 0 for none.
var ignoredWindow = setting{
	toGGUF: func(t *translation) {
		t.keys.Set(t.key(windowKey), t.config.CountOr("sliding_window", 0))
		t.noteIgnoredWindow()
	},
	toConfig: func(t *translation) {
		t.config.Set("sliding_window", nil)
		if window := t.noteIgnoredWindow(); window > 0 {
			t.config.Set("sliding_window", window)
		}
	},
}

func (t *translation) noteIgnoredWindow() int64 {
	window := t.keys.CountOr(t.key(windowKey), 0)
	if window > 0 && window < positions(t) {
		t.Addf("transformers applies the sliding_window of %d and llama.cpp does not, so they differ on texts of more tokens than that", window)
	}
	return window
}

// noExperts passes over the keys that some converters set to 0 for a dense model.
var noExperts = setting{
	toGGUF: nothing,
	toConfig: func(t *translation) {
		for _, key := range []string{t.key("expert_count"), t.key("expert_used_count")} {
			if t.keys.CountOr(key, 0) != 0 {
				t.keys.Refuse(key, "transformers' %s has no experts", t.family.modelType)
			}
		}
	},
}

// decoder has the settings of every family that descends from Llama.
var decoder = []setting{
	count("num_hidden_layers", "block_count"),
	count("max_position_embeddings", "context_length"),
	count("hidden_size", "embedding_length"),
	count("intermediate_size", "feed_forward_length"),
	count("num_attention_heads", "attention.head_count"),
	countOrElse("num_key_value_heads", "attention.head_count_kv", heads),
	number("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
	headSize,
	causal(true),
}

var silu = fixed("hidden_act", "silu", "swish")

func extend(settings []setting, more ...setting) []setting { return slices.Concat(settings, more) }
