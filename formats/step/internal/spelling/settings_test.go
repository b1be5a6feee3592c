package spelling

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

func TestWhatLlamaCppCannotExpressIsNamed(t *testing.T) {
	for _, test := range []struct {
		family  string
		changes object
		want    string
	}{
		{"llama", object{"model_type": "rwkv"}, `"rwkv", but the families that ztfs knows are `},
		{"llama", object{"hidden_act": "relu"}, `hidden_act is "relu"`},
		{"llama", object{"num_attention_heads": 0}, "num_attention_heads is 0, but must be a positive integer"},
		{"llama", object{"hidden_size": nil}, "config.json has no hidden_size"},
		{"llama", object{"num_hidden_layers": 1 << 30}, "the limit"},
		{"llama", object{"num_hidden_layers": 1}, "no such tensors: model.layers.1."},
		{"llama", object{"num_hidden_layers": 3}, "lacks: layers.2."},
		{"llama", object{"intermediate_size": 48}, "has the shape [64, 32], but the model's settings call for [48, 32]"},
		{"llama", object{"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"},
		{"llama", object{"rope_scaling": object{"type": "spiral"}}, `rope_type is "spiral"`},
		{"llama", object{"rope_scaling": object{"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast is 8"},
		{"qwen2", object{"rope_parameters": object{"rope_type": "llama3"}}, `rope_type is "llama3"`},
		{"qwen2", object{"use_sliding_window": true, "max_window_layers": 1},
			"a sliding window are [1], and llama.cpp's qwen2 cannot"},
		{"qwen2", object{"head_dim": 16}, "head_dim is 16"},
		{"qwen3_moe", object{"use_sliding_window": true, "max_window_layers": 2}, "a sliding window are [0 1]"},
		{"qwen3_moe", object{"norm_topk_prob": false}, "norm_topk_prob is false"},
		{"qwen3_moe", object{"mlp_only_layers": []int{0}}, "the layers that have experts are [1]"},
		{"gemma2", object{"query_pre_attn_scalar": 8}, "query_pre_attn_scalar is 8"},
		{"gemma2", object{"attn_logit_softcapping": nil}, "attn_logit_softcapping is null"},
		{"gemma2", object{"tie_word_embeddings": false}, "lacks: lm_head.weight"},
		{"llama", object{"auto_map": object{}, "architectures": []string{"OwnForCausalLM"}}, "code of its own"},
		{"gemma3_text", object{"layer_types": []string{fullLayer, slidingLayer}}, "a sliding window are [1]"},
		{"gpt2", object{"scale_attn_by_inverse_layer_idx": true}, "scale_attn_by_inverse_layer_idx is true"},
		{"bert", object{"position_embedding_type": "relative_key"}, `position_embedding_type is "relative_key"`},
	} {
		_, err := ForLlamaCpp(withConfig(t, checkpoint(t, test.family, nil), tinyConfig(test.family, test.changes)),
			Env{})
		assert.ErrorContains(t, err, test.want)
	}
}

func TestOddTensorsAreNamed(t *testing.T) {
	source := checkpoint(t, "llama", nil)
	for want, c := range map[string]*model.Model{
		"no such tensors: score.weight": adding(source, counting("score.weight", 0, 2)),
		"lacks: lm_head.weight":         without(source, "lm_head"),
		`"model.norm.weight" is int8`:   adding(source, modeltest.Random("model.norm.weight", convert.Int8, 32)),
		"are the same weight": source.WithTensors(append([]*model.Tensor{counting("norm.weight", 0, 32)},
			source.Tensors...)),
		"has neither a config.json nor ": model.Of(source.Tensors...),
	} {
		_, err := ForLlamaCpp(c, Env{})
		assert.ErrorContains(t, err, want)
	}
}

func TestWhatTransformersCannotExpressIsNamed(t *testing.T) {
	there := toGGUF(t, checkpoint(t, "llama", nil))
	for want, entry := range map[string]model.Entry{
		`"rwkv7", but the architectures that ztfs knows are `: {Key: architectureKey, Value: "rwkv7"},
		"llama.attention.clamp_kqv is 8":                      {Key: "llama.attention.clamp_kqv", Value: int64(8)},
		"llama.rope.dimension_count is 4":                     {Key: "llama.rope.dimension_count", Value: int64(4)},
		"llama.attention.value_length is 4":                   {Key: "llama.attention.value_length", Value: int64(4)},
		"cannot scale RoPE as this model does (longrope":      {Key: "llama.rope.scaling.type", Value: "longrope"},
		`tokenizer.ggml.pre is "default"`:                     {Key: "tokenizer.ggml.pre", Value: "default"},
	} {
		changed := *there
		changed.Metadata = there.Metadata.With(entry)
		_, err := ForTransformers(&changed, Env{})
		assert.ErrorContains(t, err, want)
	}
	zigzag := adding(there, counting(bandFactors, 2, 4))
	_, err := ForTransformers(zigzag, Env{})
	assert.ErrorContains(t, err, `"rope_freqs.weight" is not what any llama3 rope_scaling gives`)
}

func TestWhatDiffersIsSaid(t *testing.T) {
	for _, test := range []struct {
		family  string
		changes object
		want    []string
	}{
		{"phi3", object{"sliding_window": 2047}, []string{
			"transformers applies the sliding_window of 2047 and llama.cpp does not, so they differ on texts of " +
				"more tokens than that",
		}},
		{"llama", object{"depth_scale": 2, "attention_dropout": 0.1}, []string{
			"ztfs knows no use that transformers makes of these keys of config.json, so they are left out: depth_scale",
		}},
		{"phi3", object{"sliding_window": 262144}, []string{}},
		{"gemma2", object{"num_hidden_layers": 46, "query_pre_attn_scalar": 8}, []string{}},
	} {
		var notices model.Notices
		_, err := ForLlamaCpp(checkpoint(t, test.family, test.changes), Env{Notices: &notices})
		require.NoError(t, err)
		assert.Equal(t, test.want, notices.All())
	}
}

func TestLlama3ScalingComesBack(t *testing.T) {
	scaling := object{"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
		trainedSetting: 8192.0}
	there := toGGUF(t, checkpoint(t, "llama", object{"head_dim": 64, "rope_theta": 5e5, "rope_scaling": scaling}))
	assert.InEpsilonSlice(t, []float64{1, 1.651329, 3.292262, 9.666729, 32},
		widened(t, find(t, there, bandFactors))[14:19], 1e-5)
	_, config := back(t, there)
	assert.Equal(t, scaling, config["rope_scaling"])
	assert.Equal(t, 5e5, config["rope_theta"])
}

func TestAnyBandsAreFitted(t *testing.T) {
	for _, length := range []int64{8, 16, 128} {
		for _, b := range []bands{{8, 1, 4, 100}, {4, 0.5, 30, 3000}, {16, 2, 2, 8192}, {8, 1, 4, 1 << 20},
			{1, 1, 4, 64}, {8, 1, 4, 2}} {
			scaling := object{"rope_type": "llama3", "factor": b.factor, "low_freq_factor": b.low,
				"high_freq_factor": b.high, trainedSetting: b.context}
			there := toGGUF(t, checkpoint(t, "llama", object{"head_dim": length, "rope_scaling": scaling}))
			returned, _ := back(t, there)
			assert.InEpsilonSlice(t, widened(t, find(t, there, bandFactors)),
				widened(t, find(t, toGGUF(t, returned), bandFactors)), 1e-4)
		}
	}
}

func TestAModernBERTWithoutAClassifierMayDescribeOne(t *testing.T) {
	there := toGGUF(t, checkpoint(t, "modernbert", nil))
	there = withKey(there, "modern-bert.classifier.pooling_type", int64(2))
	_, config := back(t, withKey(there, "modern-bert.classifier.activation", "gelu"))
	assert.Equal(t, "modernbert", config["model_type"])
}

func TestAStatedActivationComesBack(t *testing.T) {
	there := toGGUF(t, checkpoint(t, "modernbert", nil))
	_, config := back(t, withKey(there, "modern-bert.hidden_activation", "silu"))
	assert.Equal(t, "silu", config["hidden_activation"])
	_, err := ForTransformers(withKey(there, "modern-bert.hidden_activation", "reglu"), Env{})
	assert.ErrorContains(t, err, `hidden_activation is "reglu"`)
}
