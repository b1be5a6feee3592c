package merge

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const embeddingName, headName = "model.embed_tokens.weight", "lm_head.weight"

func configured(config string, tensors ...*model.Tensor) *model.Model {
	return withFile(holding(tensors...), model.ConfigFile, config)
}

func withTokenizer(m *model.Model, eos, template string) *model.Model {
	withFile(m, "tokenizer.json", `{"model": {"vocab": {"a": 0, "</s>": 1, "<|stop|>": 2}}}`)
	return withFile(m, "tokenizer_config.json", fmt.Sprintf(`{"eos_token": %q, "chat_template": %q}`, eos, template))
}

func TestSettingsSavedWithTheAdapterWin(t *testing.T) {
	base := withTokenizer(configured(`{"text_config": {"eos_token_id": 1}}`, small("a.weight", 4, 6)), "</s>", "")
	withFile(withFile(base, "chat_template.jinja", "old"), generationFile, `{"eos_token_id": 1}`)
	withFile(withFile(base, "special_tokens_map.json", `{"eos_token": "</s>"}`), peftConfigName, "{}")
	adapter := func(eos, template string) Other {
		return weighted(1, withTokenizer(peft("", pair("a", 4, 2, 6)...), eos, template))
	}
	got := merged(t, base, adapter("<|stop|>", "new"), adapter("<|stop|>", "new"))
	for _, stale := range []string{"chat_template.jinja", "special_tokens_map.json", peftConfigName} {
		require.Nil(t, got.File(stale), stale)
	}
	require.JSONEq(t, `{"text_config": {"eos_token_id": 2}}`, string(modeltest.Bytes(t, got.File(model.ConfigFile))))
	require.JSONEq(t, `{"eos_token_id": [2, 1]}`, string(modeltest.Bytes(t, got.File(generationFile))))

	for want, second := range map[string]Other{"tokenizers": adapter("</s>", "new"), "templates": adapter("<|stop|>", "x")} {
		_, err := LoRA(base, []Other{adapter("<|stop|>", "new"), second}, Env{})
		require.ErrorContains(t, err, want)
	}
}

func TestNamesThatTrainingAddsAreDropped(t *testing.T) {
	trained := small("n.LayerNorm.modules_to_save.weight", 4)
	adapter := peft("", small("n.LayerNorm.original_module.weight", 4), trained, small("n.LayerNorm.weight", 4))
	for _, tensor := range adapter.Tensors {
		tensor.Name = "module._orig_mod." + tensor.Name
	}
	got := merged(t, holding(small("_orig_mod.n.LayerNorm.gamma", 4)), weighted(1, adapter)).Tensors[0]
	require.Equal(t, "_orig_mod.n.LayerNorm.gamma", got.Name)
	require.Equal(t, valuesOf(t, trained), valuesOf(t, got))
}

func TestEachLayerHasItsOwnOrientation(t *testing.T) {
	linear, conv := pair("encoder.query", 4, 2, 4), pair("decoder.c_proj", 4, 2, 4)
	weights := []*model.Tensor{small("encoder.query.weight", 4, 4), small("decoder.c_proj.weight", 4, 4)}
	for _, flag := range []string{"", `, "fan_in_fan_out": true`} {
		adapter := weighted(1, peft(flag, append(linear, conv...)...))
		got := merged(t, configured(`{"decoder": {"model_type": "gpt2"}}`, weights...), adapter).Tensors
		require.Equal(t, plus(t, valuesOf(t, weights[0]), 4, linear[0], linear[1], false), valuesOf(t, got[0]))
		require.Equal(t, plus(t, valuesOf(t, weights[1]), 4, conv[0], conv[1], true), valuesOf(t, got[1]))
		_, err := LoRA(holding(weights...), []Other{adapter}, Env{})
		require.ErrorContains(t, err, "whether it is transposed")
	}
}

func TestVocabulariesThatCannotBeMadeWholeAreRefused(t *testing.T) {
	rows := small("model.embed_tokens.token_adapter.trainable_tokens_delta", 1, 4)
	for want, adapters := range map[string][]*model.Model{
		`has no "lm_head.weight" for them`: {peft("", small(embeddingName, 11, 4))},
		`trained token 10, but`:            {peft(`, "trainable_token_indices": [10]`, rows)},
		`does not give an id to each row`:  {peft(`, "trainable_token_indices": [1, 2]`, rows)},
		`each have their own`:              {peft("", small(headName, 9, 4)), peft("", small(headName, 9, 4))},
	} {
		var others []Other
		for _, adapter := range adapters {
			others = append(others, weighted(1, adapter))
		}
		_, err := LoRA(configured(`{}`, small(embeddingName, 9, 4), small(headName, 9, 4)), others, Env{})
		require.ErrorContains(t, err, want)
	}
}

func TestOverflowNeedsPermission(t *testing.T) {
	base := holding(as(convert.Float16, tensor("a.weight", []float32{60000}, 1, 1)))
	adapter := peft("", tensor("a.lora_A.weight", []float32{100}, 1, 1), tensor("a.lora_B.weight", []float32{100}, 1, 1))
	_, err := mmapio.ReadAll(merged(t, base, weighted(1, adapter)).Tensors[0].Data())
	require.ErrorContains(t, err, "--allow overflow")
	clamped, err := LoRA(base, []Other{weighted(1, adapter)}, Env{Allowed: model.Allowed{model.Overflow}})
	require.NoError(t, err)
	require.Equal(t, []float32{65504}, valuesOf(t, clamped.Tensors[0]))
}

func TestBlendOfKohyaAdapters(t *testing.T) {
	adapter := func(rank int64) *model.Model {
		return holding(small("lora_unet_a.lora_down.weight", rank, 3, 2, 2), small("lora_unet_a.lora_up.weight", 5, rank, 1, 1),
			tensor("lora_unet_a.alpha", []float32{1}))
	}
	base, first, second := holding(small("a.weight", 5, 3, 2, 2)), adapter(2), adapter(4)
	blend, err := Blend(first, []Other{weighted(0.25, second)}, Env{})
	require.NoError(t, err)
	want := merged(t, base, weighted(0.75, first), weighted(0.25, second))
	require.Equal(t, valuesOf(t, want.Tensors[0]), valuesOf(t, merged(t, base, weighted(1, blend)).Tensors[0]))
}
