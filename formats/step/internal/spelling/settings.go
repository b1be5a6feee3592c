package spelling

import (
	"cmp"
	"slices"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// A setting translates some values of config.json, and the keys that stand for them. Any function may be nil.
type setting struct {
	toGGUF, toConfig func(*translation)
	// pick makes both sides true of a model that has only the kept layers, in their order.
	pick func(t *translation, kept []int)
}

// all is several settings as one.
func all(settings ...setting) setting {
	return setting{
		toGGUF: func(t *translation) {
			for _, s := range settings {
				if s.toGGUF != nil {
					s.toGGUF(t)
				}
			}
		},
		toConfig: func(t *translation) {
			for _, s := range settings {
				if s.toConfig != nil {
					s.toConfig(t)
				}
			}
		},
		pick: func(t *translation, kept []int) {
			for _, s := range settings {
				if s.pick != nil {
					s.pick(t, kept)
				}
			}
		},
	}
}

// cannot refuses a value that the other runtime cannot express. The model may still fit its own.
func (t *translation) cannot(f *fields.Fields, key, reason string, args ...any) {
	if !t.checking {
		f.Refuse(key, reason, args...)
	}
}

// layerCount is the first setting of each family.
func layerCount(config string) setting {
	return setting{
		toGGUF: func(t *translation) {
			t.keys.Set(t.key(blocksKey), t.config.Count(config))
			t.limitLayers()
		},
		toConfig: func(t *translation) {
			t.config.Set(config, layers(t))
			t.limitLayers()
		},
		pick: func(t *translation, kept []int) {
			t.config.Set(config, len(kept))
			t.keys.Set(t.key(blocksKey), int64(len(kept))+draftLayers(t))
		},
	}
}

func (t *translation) limitLayers() {
	if countOf(blocksKey)(t) > maxLayers {
		t.Failf("the model has over %d layers, which is the limit", maxLayers)
	}
}

// count is a positive integer that both sides have.
func count(config, key string) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(key), t.config.Count(config)) },
		toConfig: func(t *translation) { t.config.Set(config, t.sameInEachLayer(key, countOf(key))) },
	}
}

// countOrElse is a count that either side may leave to another size.
func countOrElse(config, key string, otherwise size) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(key), t.config.CountOr(config, otherwise(t))) },
		toConfig: func(t *translation) { t.config.Set(config, t.sameInEachLayer(key, countOr(key, otherwise))) },
	}
}

// sameInEachLayer returns the value of a key that may be a list, with 0 for layers that have no use for it.
func (t *translation) sameInEachLayer(key string, value size) int64 {
	for _, n := range t.keys.Counts(t.key(key)) {
		if n != 0 && n != value(t) {
			t.cannot(t.keys, t.key(key), "transformers' %s needs the same in each layer", t.family.modelType)
		}
	}
	return value(t)
}

// number is a real number that both sides have.
func number(config, key string) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(key), t.config.Number(config)) },
		toConfig: func(t *translation) { t.config.Set(config, t.keys.Number(t.key(key))) },
	}
}

// numberOr is a number for which llama.cpp takes builtIn if its key is absent or 0.
func numberOr(config, key string, builtIn float64) setting {
	return setting{
		toGGUF:   number(config, key).toGGUF,
		toConfig: func(t *translation) { t.config.Set(config, cmp.Or(t.keys.NumberOr(t.key(key), 0), builtIn)) },
	}
}

// countOrNone is a count that may be 0.
func countOrNone(config, key string) setting { return countOrElse(config, key, constant(0)) }

// flag is a boolean that both sides have, and that llama.cpp takes to be false if it is absent.
func flag(config, key string) setting {
	return setting{
		toGGUF:   func(t *translation) { t.keys.Set(t.key(key), t.config.Flag(config, false)) },
		toConfig: func(t *translation) { t.config.Set(config, t.keys.Flag(t.key(key), false)) },
	}
}

// shownBy is a flag of config.json that a GGUF shows only by having a tensor whose name ends so.
func shownBy(config, tensor string) setting {
	return setting{toConfig: func(t *translation) { t.config.Set(config, hasTensor(tensor)(t)) }}
}

// derived is a key whose value follows from the others, or that transformers has built in.
func derived[T int64 | float64](key string, value func(*translation) T) setting {
	return setting{
		toGGUF: func(t *translation) { t.keys.Set(t.key(key), value(t)) },
		toConfig: func(t *translation) {
			if want := float64(value(t)); t.keys.NumberOr(t.key(key), want) != want {
				t.cannot(t.keys, t.key(key), "transformers' %s runs only with %v", t.family.modelType, value(t))
			}
		},
	}
}

// builtInNumber is [derived] for a constant.
func builtInNumber(key string, value float64) setting {
	return derived(key, func(*translation) float64 { return value })
}

// formerly is an older name for a key of config.json, which wins over the newer if both are there.
func formerly(config, older string) setting {
	return setting{toGGUF: func(t *translation) {
		if t.config.Has(older) {
			t.config.Set(config, t.config.Get(older))
		}
	}}
}

// demand refuses, for llama.cpp, a model of which the condition does not hold. need completes "llama.cpp needs".
func demand(c condition, config, need string) setting {
	return setting{toGGUF: func(t *translation) {
		if !c(t) {
			t.cannot(t.config, config, "llama.cpp's %s needs %s", t.family.architecture, need)
		}
	}}
}

// unmovable refuses to move layers if the condition holds. The reason follows "since".
func unmovable(when condition, reason string) setting {
	return setting{pick: func(t *translation, _ []int) {
		if when(t) {
			t.Failf("the layers of this model cannot be moved, since %s", reason)
		}
	}}
}

// fixed is a choice that llama.cpp makes for the whole family. The other values mean the same to it.
func fixed(config string, value any, others ...any) setting {
	return setting{
		toGGUF: func(t *translation) {
			given := model.Entry{Value: t.config.Get(config)}
			same := func(value any) bool {
				whole, isWhole := given.Value.(int64)
				return given.Equal(model.Entry{Value: value}) || isWhole && value == float64(whole)
			}
			if given.Value != nil && !same(value) && !slices.ContainsFunc(others, same) {
				t.cannot(t.config, config, "llama.cpp's %s runs only with %s",
					t.family.architecture, model.AppendJSON(nil, value))
			}
		},
		toConfig: func(t *translation) { t.config.Set(config, value) },
	}
}

// computed is like [fixed], for a flag that llama.cpp works out from other settings.
func computed(config string, is condition) setting {
	return setting{
		toGGUF:   func(t *translation) { fixed(config, is(t)).toGGUF(t) },
		toConfig: func(t *translation) { t.config.Set(config, is(t)) },
	}
}

// assumed is like fixed, for a value that is transformers' default and so need not be written.
func assumed(config string, value any, others ...any) setting {
	return setting{toGGUF: fixed(config, value, others...).toGGUF}
}

// inert names keys of config.json that change no output of this family.
func inert(config ...string) setting {
	return setting{toGGUF: func(t *translation) { t.config.Ignore(config...) }}
}

// unread names keys that converters write, and that llama.cpp does not read for this family.
func unread(keys ...string) setting {
	return setting{toConfig: func(t *translation) {
		for _, key := range keys {
			t.keys.Ignore(t.key(key))
		}
	}}
}

// causal says whether a token sees only those before it. Both runtimes let a decoder see them all.
func causal(usually bool) setting {
	const config, key = "is_causal", "attention.causal"
	return setting{
		toGGUF: func(t *translation) {
			is := t.config.Flag(config, usually)
			if is && !usually {
				t.cannot(t.config, config, "llama.cpp's %s runs only with false", t.family.architecture)
			}
			if !is {
				t.keys.Set(t.key(key), false)
			}
		},
		toConfig: func(t *translation) {
			is := t.keys.Flag(t.key(key), usually)
			if is && !usually {
				t.cannot(t.keys, t.key(key), "transformers' %s runs only with false", t.family.modelType)
			}
			if !is && usually {
				t.config.Set(config, false)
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

var (
	evenHeads = demand(equal(queryRows, hidden), "head_dim", "hidden_size / num_attention_heads")
	ungrouped = demand(equal(keyHeads, heads), "num_key_value_heads", "as many as num_attention_heads")
)

var vocabularySize = setting{
	toGGUF: func(t *translation) { t.keys.Set(t.key("vocab_size"), vocabulary(t)) },
	toConfig: func(t *translation) {
		tokens, _ := t.keys.Get(tokensKey).([]any)
		size := t.keys.CountOr(t.key("vocab_size"), int64(len(tokens)))
		if embeddings := t.source[embeddingTensor]; embeddings != nil && len(embeddings.Shape) == 2 {
			size = embeddings.Shape[0]
		}
		t.config.Set("vocab_size", size)
	},
}

var (
	// dimensions are those of every family that descends from Llama.
	dimensions = all(
		layerCount("num_hidden_layers"),
		count("max_position_embeddings", "context_length"),
		count("hidden_size", "embedding_length"),
		count("num_attention_heads", "attention.head_count"),
		countOrElse("num_key_value_heads", keyHeadsKey, heads),
		headSize,
	)
	innerSize   = count("intermediate_size", innerKey)
	decoder     = all(dimensions, innerSize, rmsEpsilon("rms_norm_eps"), causal(true))
	silu        = fixed("hidden_act", "silu", "swish")
	squaredReLU = fixed("hidden_act", "relu2")
)

// layerNormDecoder is a decoder whose norms also take the mean off. epsilon is their key in config.json.
func layerNormDecoder(epsilon string) setting {
	return all(dimensions, innerSize, normEpsilon(epsilon), causal(true), evenHeads)
}

func rmsEpsilon(config string) setting { return number(config, "attention.layer_norm_rms_epsilon") }

func normEpsilon(config string) setting { return number(config, "attention.layer_norm_epsilon") }

// gelu is any of its forms. ggml has only the tanh form, which is within 0.0005 of the exact one.
func gelu(config, usual string) setting {
	return fixed(config, usual, "gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")
}

// there and back are the halves of a setting.
func (s setting) there() setting { return setting{toGGUF: s.toGGUF} }
func (s setting) back() setting  { return setting{toConfig: s.toConfig} }
