package spelling

import (
	"math"
	"regexp"
	"strings"

	"ztfs/formats/model"
)

// A T5 has two stacks. Each has a bias by relative position in its first layer, or, in a UMT5, in every layer.

func isGated(t *translation) bool { return t.config.Text("feed_forward_proj") == "gated-gelu" }

var t5Settings = all(layerCount("num_layers"), count("n_positions", "context_length"),
	count("d_model", "embedding_length"), count("d_ff", innerKey), count("num_heads", "attention.head_count"),
	count("d_kv", "attention.key_length"), derived("attention.value_length", head), derived(keyHeadsKey, heads),
	rmsEpsilon("layer_norm_epsilon"), count("relative_attention_num_buckets", "attention.relative_buckets_count"),
	assumed("relative_attention_max_distance", 128.0), fixed("feed_forward_proj", "relu", "gated-gelu").there(),
	setting{toConfig: func(t *translation) {
		names := map[bool]string{true: "gated-gelu", false: "relu"}
		t.config.Set("feed_forward_proj", names[hasTensor("ffn_gate.weight")(t)])
	}},
	inert("dense_act_fn", "is_gated_act", "is_encoder_decoder", "is_decoder", "scalable_attention"),
	unread("attention.layer_norm_epsilon"),
	unmovable(not(never), "it has two stacks, and the first layer of each holds weights for all"),
)

// t5Decoder has as many layers as the encoder, and starts from a token of its own.
var t5Decoder = setting{
	toGGUF: func(t *translation) {
		if t.config.CountOr("num_decoder_layers", layers(t)) != layers(t) {
			t.config.Refuse("num_decoder_layers", "ztfs knows only a T5 with as many as num_layers")
		}
		t.keys.Set(t.key("decoder_start_token_id"), t.config.CountOr("decoder_start_token_id", 0))
	},
	toConfig: func(t *translation) {
		if t.keys.CountOr(t.key("decoder_block_count"), layers(t)) != layers(t) {
			t.keys.Refuse(t.key("decoder_block_count"), "ztfs knows only a T5 with as many as block_count")
		}
		t.config.Set("decoder_start_token_id", t.keys.CountOr(t.key("decoder_start_token_id"), 0))
	},
}

// tiedScale is what transformers multiplies the last state by if the head is tied. llama.cpp does not, so
// the last norm takes it over.
func tiedScale(t *translation) float32 {
	if t.config.Flag("scale_decoder_outputs", t.config.Flag(model.TieKey, true)) {
		return float32(1 / math.Sqrt(float64(hidden(t))))
	}
	return 1
}

func t5Attention(torch, gguf string) modules {
	return join(
		weight(torch+"q", gguf+"q", queryRows, hidden), weight(torch+"k", gguf+"k", queryRows, hidden),
		weight(torch+"v", gguf+"v", queryRows, hidden), weight(torch+"o", gguf+"o", hidden, queryRows),
	)
}

// t5Stack returns the layers of a stack. last is the number of their MLP, and hasBias says which have the bias.
func t5Stack(torch, gguf, last string, hasBias condition) modules {
	torch, gguf = torch+".block.#.layer.", gguf+".blk.#."
	dense := torch + last + ".DenseReluDense."
	return join(
		weight(torch+"0.layer_norm", gguf+"attn_norm", hidden), t5Attention(torch+"0.SelfAttention.", gguf+"attn_"),
		weight(torch+"0.SelfAttention.relative_attention_bias", gguf+"attn_rel_b",
			countOf("attention.relative_buckets_count"), heads).with(wide).only(hasBias),
		weight(torch+last+".layer_norm", gguf+"ffn_norm", hidden),
		weight(dense+"wi", gguf+"ffn_up", inner, hidden).only(not(isGated)),
		weight(dense+"wi_0", gguf+"ffn_gate", inner, hidden).only(isGated),
		weight(dense+"wi_1", gguf+"ffn_up", inner, hidden).only(isGated),
		weight(dense+"wo", gguf+"ffn_down", hidden, inner),
	)
}

func t5EncoderModules(hasBias condition) modules {
	return join(weight("shared", "token_embd", vocabulary, hidden),
		weight("encoder.final_layer_norm", "enc.output_norm", hidden), t5Stack("encoder", "enc", "1", hasBias))
}

func isEncoderAlone(t *translation) bool {
	return strings.HasSuffix(t.config.Entries.Class(), "EncoderModel")
}

var (
	t5Defaults = values{
		"n_positions": 512, "layer_norm_epsilon": 1e-6, "relative_attention_num_buckets": 32,
		"feed_forward_proj": "relu", model.TieKey: true,
	}
	// t5Copies repeat the embeddings, or are left from an early release.
	t5Copies = regexp.MustCompile(`\.embed_tokens\.weight$|(EncDecAttention\.relative_attention_bias|cross_attn_rel_b)`)
)

var t5 = &family{
	modelType: "t5", class: "T5ForConditionalGeneration", architecture: "t5",
	defaults: t5Defaults,
	settings: all(t5Settings, t5Decoder),
	prefix:   noPrefix, unused: t5Copies,
	modules: join(t5EncoderModules(firstLayer), output.with(headOptional),
		weight("decoder.final_layer_norm", "dec.output_norm", hidden).scaled(tiedScale),
		t5Stack("decoder", "dec", "2", firstLayer),
		weight("decoder.block.#.layer.1.layer_norm", "dec.blk.#.cross_attn_norm", hidden),
		t5Attention("decoder.block.#.layer.1.EncDecAttention.", "dec.blk.#.cross_attn_")),
}

var t5EncoderSettings = all(t5Settings, causal(false), inert("num_decoder_layers", "scale_decoder_outputs"))

var t5Encoder = &family{
	modelType: "t5", class: "T5EncoderModel", architecture: "t5encoder", encoder: true,
	chosenBy: isEncoderAlone,
	defaults: t5Defaults,
	settings: t5EncoderSettings,
	prefix:   noPrefix, unused: t5Copies,
	modules: t5EncoderModules(firstLayer),
}

var umT5Encoder = &family{
	modelType: "umt5", class: "UMT5EncoderModel", architecture: "t5encoder", encoder: true,
	chosenBy: isEncoderAlone, markedBy: hasTensor("enc.blk.1.attn_rel_b.weight"),
	defaults: t5Defaults,
	settings: t5EncoderSettings,
	prefix:   noPrefix, unused: t5Copies,
	modules: t5EncoderModules(not(never)),
}
