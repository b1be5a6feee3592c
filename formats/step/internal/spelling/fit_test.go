package spelling

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

func TestEveryFamilyFitsInBothSpellings(t *testing.T) {
	eachFamily(t, func(t *testing.T, f *family, source *model.Model) {
		assert.Equal(t, Fit{Family: f.modelType}, CheckFit(source))
		assert.Equal(t, Fit{Family: f.architecture}, CheckFit(toGGUF(t, source)))
	})
}

func withKey(m *model.Model, key string, value any) *model.Model {
	changed := *m
	changed.Metadata = m.Metadata.With(model.Entry{Key: key, Value: value})
	return &changed
}

func dropping(m *model.Model, name string) *model.Model {
	isIt := func(tensor *model.Tensor) bool { return tensor.Name == name }
	changed := m.WithTensors(slices.DeleteFunc(slices.Clone(m.Tensors), isIt))
	changed.Dropped = []string{name}
	return changed
}

func TestWhatDoesNotFitIsNamed(t *testing.T) {
	source := checkpoint(t, "llama", nil)
	there := toGGUF(t, source)
	changed := func(changes object) *model.Model { return withConfig(t, source, tinyConfig("llama", changes)) }
	classifier := adding(changed(object{"architectures": []string{"LlamaForSequenceClassification"}}),
		counting("score.weight", 0, 2, 32))
	for want, m := range map[string]*model.Model{
		"lacks: model.layers.2.":           changed(object{"num_hidden_layers": 3, "hidden_act": "relu"}),
		"for these tensors: model.layers.": changed(object{"num_hidden_layers": 1}),
		"call for [48, 32] (and 5 more":    changed(object{"intermediate_size": 48}),
		"eos_token_id is 4":                changed(object{"eos_token_id": []int{1, 4}}),
		"none for these tokens: <new>":     source.WithFile("added_tokens.json", file("", `{"<new>": 4}`).Data),
		"lacks: score.weight":              dropping(classifier, "score.weight"),
		"would skip these tensors": adding(without(source, "model.norm"),
			counting("_orig_mod.model.norm.weight", 0, 32)),
		"lacks: output.weight":          dropping(there, "output.weight"),
		"lacks: blk.2.":                 withKey(there, "llama.block_count", int64(3)),
		"has no llama.embedding_length": withKey(there, "llama.embedding_length", nil),
		"for these tensors: extra":      adding(there, counting("extra", 0, 2)),
		"llama.cpp needs float32":       adding(there, modeltest.Random("output_norm.weight", convert.Float16, 32)),
		"bos_token_id is 9":             withKey(there, "tokenizer.ggml.bos_token_id", int64(9)),
		"the tokenizer has 1 tokens":    withKey(there, tokensKey, []any{"a"}),
	} {
		fit := CheckFit(m)
		assert.Contains(t, strings.Join(slices.Concat(fit.Tensors, fit.Tokens), "\n"), want)
	}
}

func TestAModelNeedSuitOnlyItsOwnRuntime(t *testing.T) {
	for modelType, changes := range map[string]object{
		"llama":     {"hidden_act": "relu", "rope_scaling": object{"rope_type": "longrope"}},
		"qwen2":     {"use_sliding_window": true, "max_window_layers": 1},
		"qwen3_moe": {"mlp_only_layers": []int{0}, "norm_topk_prob": false},
	} {
		assert.Equal(t, Fit{Family: modelType}, CheckFit(checkpoint(t, modelType, changes)))
	}
	unknown := withConfig(t, checkpoint(t, "llama", nil), object{"model_type": "rwkv"})
	assert.EqualError(t, CheckFit(unknown).Unchecked, `ztfs does not know the family "rwkv"`)
}
