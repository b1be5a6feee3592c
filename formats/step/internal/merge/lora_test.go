package merge

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func peft(settings string, tensors ...*model.Tensor) *model.Model {
	c := holding()
	for _, t := range tensors {
		c.Tensors = append(c.Tensors, model.NewTensor(peftPrefix+t.Name, t.DType(), t.Shape, t.Data()))
	}
	return withFile(c, peftConfigName, `{"peft_type": "LORA", "lora_alpha": 8`+settings+`}`)
}

func pair(module string, outputs, rank, inputs int64) []*model.Tensor {
	return []*model.Tensor{small(module+".lora_A.weight", rank, inputs), small(module+".lora_B.weight", outputs, rank)}
}

// plus returns weight + scale * up * down, or with the product transposed.
func plus(t *testing.T, weight []float32, scale float32, down, up *model.Tensor, transposed bool) []float32 {
	a, b, sum := valuesOf(t, down), valuesOf(t, up), slices.Clone(weight)
	rank, outputs := int(down.Shape[0]), int(up.Shape[0])
	inputs := len(a) / rank
	for n := range outputs * inputs {
		o, i, at := n/inputs, n%inputs, n
		if transposed {
			at = i*outputs + o
		}
		for k := range rank {
			sum[at] += scale * b[o*rank+k] * a[k*inputs+i]
		}
	}
	return sum
}

func merged(t *testing.T, c *model.Model, adapters ...Other) *model.Model {
	t.Helper()
	result, err := LoRA(c, adapters, Env{})
	require.NoError(t, err)
	require.NoError(t, result.Validate())
	return result
}

func TestScaleOfAPEFTAdapter(t *testing.T) {
	for settings, scale := range map[string]float32{
		"":                     2,
		`, "use_rslora": true`: 4,
		`, "alpha_pattern": {"proj": 1, "10\\..*": 16, "q_proj": 2}`: 4,
		`, "alpha_pattern": {"0.q_proj": 1, "q_proj": 2}`:            0.5,
	} {
		weight, other, factors := small("h.10.q_proj.weight", 150, 301), small("h.10.q_proj.bias", 150), pair("h.10.q_proj", 150, 4, 301)
		got := merged(t, holding(weight, other), weighted(-0.5, peft(settings, factors...)))
		require.Equal(t, plus(t, valuesOf(t, weight), -scale/2, factors[0], factors[1], false), valuesOf(t, got.Tensors[0]), settings)
		require.Same(t, other, got.Tensors[1])
	}
}

func TestAdaptersAddUpAndRoundOnce(t *testing.T) {
	// Neither 1 nor 0.5 would move a bfloat16 of 256.
	adapter := peft("", tensor("a.lora_A.weight", []float32{1}, 1, 1), tensor("a.lora_B.weight", []float32{0.125}, 1, 1))
	got := merged(t, holding(as(convert.BFloat16, tensor("a.weight", []float32{256}, 1, 1))), weighted(1, adapter), weighted(0.5, adapter))
	require.Equal(t, convert.BFloat16, got.Tensors[0].DType())
	require.Equal(t, []float32{258}, valuesOf(t, got.Tensors[0]))
}

func TestTransposedLayers(t *testing.T) {
	weight, factors := small("h.0.c_fc.weight", 6, 6), pair("transformer.h.0.c_fc", 6, 2, 6)
	want := plus(t, valuesOf(t, weight), 4, factors[0], factors[1], true)
	require.Equal(t, want, valuesOf(t, merged(t, holding(weight), weighted(1, peft(`, "fan_in_fan_out": true`, factors...))).Tensors[0]))
	gpt2 := withFile(holding(weight), model.ConfigFile, `{"model_type": "gpt2"}`)
	require.Equal(t, want, valuesOf(t, merged(t, gpt2, weighted(1, peft("", factors...))).Tensors[0]))
}

func TestEmbeddingsAndSavedTensors(t *testing.T) {
	down, up := small("emb.lora_embedding_A", 2, 9), small("emb.lora_embedding_B", 4, 2)
	table, norm := small("emb.base_layer.weight", 9, 4), small("norm.weight", 4)
	base := holding(small("emb.weight", 9, 4), as(convert.Float16, small("norm.weight", 4)))
	got := merged(t, base, weighted(1, peft("", down, up, table, norm)))
	require.Equal(t, plus(t, valuesOf(t, table), 4, down, up, true), valuesOf(t, got.Tensors[0]))
	require.Equal(t, valuesOf(t, norm), valuesOf(t, got.Tensors[1]))
	require.Equal(t, convert.Float16, got.Tensors[1].DType())
}

func TestAdaptedHeadIsUntied(t *testing.T) {
	table, factors := small("model.embed_tokens.weight", 9, 4), pair("lm_head", 9, 2, 4)
	got := merged(t, withFile(holding(table), model.ConfigFile, `{"tie_word_embeddings": true}`), weighted(1, peft("", factors...)))
	require.Same(t, table, got.Tensors[0])
	require.Equal(t, plus(t, valuesOf(t, table), 4, factors[0], factors[1], false), valuesOf(t, got.Tensors[1]))
	config, err := got.Config()
	require.NoError(t, err)
	require.Equal(t, false, config.Get(model.TieKey))
}

func TestStoredHeadIsUntiedToo(t *testing.T) {
	base := withFile(holding(small("model.embed_tokens.weight", 9, 4), small("lm_head.weight", 9, 4)), model.ConfigFile, `{"tie_word_embeddings": true}`)
	saved := small("lm_head.weight", 9, 4)
	got := merged(t, base, weighted(1, peft("", saved)))
	require.Equal(t, valuesOf(t, saved), valuesOf(t, got.Tensors[1]))
	config, err := got.Config()
	require.NoError(t, err)
	require.Equal(t, false, config.Get(model.TieKey), "a loader would put the embedding in the place of the new head")
}

func TestHeadIsUntiedInTheLanguageModelsConfigToo(t *testing.T) {
	for _, text := range []string{`{"text_config": {}}`, `{"tie_word_embeddings": false, "text_config": {"a": 1, "tie_word_embeddings": true}}`} {
		base := withFile(holding(small("model.embed_tokens.weight", 9, 4)), model.ConfigFile, text)
		config, err := merged(t, base, weighted(1, peft("", pair("lm_head", 9, 2, 4)...))).Config()
		require.NoError(t, err)
		require.Equal(t, false, config.Get(model.TieKey))
		require.Equal(t, false, config.Get("text_config").(model.Metadata).Get(model.TieKey))
	}
}

func TestRenamingAGGUFToFitAnAdapterIsRefused(t *testing.T) {
	base := holding(small("q_proj.weight", 4, 6))
	base.Metadata = model.Metadata{{Key: "general.architecture", Value: "llama"}}
	base.Renamed = map[string]string{"q_proj.weight": "blk.0.attn_q.weight"}
	_, err := LoRA(base, []Other{weighted(1, peft("", pair("q_proj", 4, 2, 6)...))}, Env{})
	require.ErrorContains(t, err, `"blk.0.attn_q.weight" in another order`)
}

func TestHeadOfAT5IsNotUntied(t *testing.T) {
	base := withFile(holding(small("shared.weight", 9, 4)), model.ConfigFile, `{"model_type": "t5"}`)
	_, err := LoRA(base, []Other{weighted(1, peft("", pair("lm_head", 9, 2, 4)...))}, Env{})
	require.ErrorContains(t, err, "a t5 without tie_word_embeddings")
}

func TestDoRA(t *testing.T) {
	const outputs, inputs = 9, 40000 // More than a batch in a row, and than a band in all.
	for _, transposed := range []bool{false, true} {
		weight, settings, outputOf := small("a.weight", outputs, inputs), "", func(i int) int { return i / inputs }
		if transposed {
			weight, settings, outputOf = small("a.weight", inputs, outputs), `, "fan_in_fan_out": true`, func(i int) int { return i % outputs }
		}
		factors, magnitude := pair("a", outputs, 2, inputs), small("a.lora_magnitude_vector", outputs)
		want, lengths := plus(t, valuesOf(t, weight), 4, factors[0], factors[1], transposed), valuesOf(t, magnitude)
		var squares [outputs]float64
		for i, value := range want {
			squares[outputOf(i)] += float64(value * value)
		}
		for i := range want {
			want[i] *= float32(float64(lengths[outputOf(i)]) / math.Sqrt(squares[outputOf(i)]))
		}
		got := merged(t, holding(weight), weighted(1, peft(settings+`, "use_dora": true`, append(factors, magnitude)...)))
		require.True(t, slices.Equal(want, valuesOf(t, got.Tensors[0])), "transposed: %v", transposed)
	}
}

func TestKohya(t *testing.T) {
	conv, linear := small("model.diffusion_model.up_blocks.0.conv_1.weight", 5, 3, 3, 3), small("text_encoder.mlp.fc1.weight", 4, 6)
	adapter := holding(
		small("lora_unet_up_blocks_0_conv_1.lora_down.weight", 2, 3, 3, 3), small("lora_unet_up_blocks_0_conv_1.lora_up.weight", 5, 2, 1, 1),
		as(convert.Float16, tensor("lora_unet_up_blocks_0_conv_1.alpha", []float32{1})),
		small("lora_te_mlp_fc1.lora_down.weight", 3, 6), small("lora_te_mlp_fc1.lora_up.weight", 4, 3),
	)
	got, factors := merged(t, holding(conv, linear), weighted(1, adapter)), adapter.Tensors
	require.Equal(t, plus(t, valuesOf(t, conv), 0.5, factors[0], factors[1], false), valuesOf(t, got.Tensors[0]))
	require.Equal(t, plus(t, valuesOf(t, linear), 1, factors[3], factors[4], false), valuesOf(t, got.Tensors[1]))
}

func TestLayersAreFoundAcrossVersionsOfTransformers(t *testing.T) {
	for _, c := range []struct{ adapter, model string }{
		{"model.language_model.layers.0.q", "language_model.model.layers.0.q"},
		{"model.language_model.layers.0.q", "model.layers.0.q"},
		{"language_model.model.layers.0.q", "model.language_model.layers.0.q"},
		{"model.vision_tower.encoder.q", "vision_tower.vision_model.encoder.q"},
		{"model.vision_tower.vision_model.encoder.q", "vision_tower.encoder.q"},
		{"lm_head", "language_model.lm_head"},
		{"lora_te_text_model_encoder_q", "encoder.q"},
		{"text_encoder.encoder.q", "cond_stage_model.transformer.text_model.encoder.q"},
	} {
		weight, factors := small(c.model+".weight", 4, 6), pair(c.adapter, 4, 2, 6)
		got := merged(t, holding(weight), weighted(1, peft("", factors...)))
		require.Equal(t, plus(t, valuesOf(t, weight), 4, factors[0], factors[1], false), valuesOf(t, got.Tensors[0]), c)
	}
}

func TestAnUnnamedEncoderIsNotTakenForTheTextEncoder(t *testing.T) {
	both := holding(small("text_model.encoder.q.weight", 4, 6), small("vision_model.encoder.q.weight", 4, 6))
	_, err := LoRA(both, []Other{weighted(1, peft("", pair("encoder.q", 4, 2, 6)...))}, Env{})
	require.ErrorContains(t, err, "the model has no tensor for")
}

func TestAdapterRefusals(t *testing.T) {
	factors := pair("a", 4, 2, 6)
	with := func(t *model.Tensor) []*model.Tensor { return append(slices.Clip(factors), t) }
	for want, adapter := range map[string]*model.Model{
		`peft_type is IA3`:                               withFile(holding(factors...), peftConfigName, `{"peft_type": "IA3"}`),
		`lora_alpha`:                                     withFile(holding(factors...), peftConfigName, `{}`),
		`it has no adapter_config.json`:                  peft("", factors...).WithoutFiles(),
		`"pissa_niter_4"`:                                peft(`, "init_lora_weights": "pissa_niter_4"`, factors...),
		`it uses layer_replication`:                      peft(`, "layer_replication": [[0, 1]]`, factors...),
		`it uses use_new`:                                peft(`, "use_old": false, "eva_config": {"rho": 2}, "use_new": true`, factors...),
		`it uses new_config`:                             peft(`, "new_config": {"a": 1}`, factors...),
		`lacks the lora_magnitude_vector`:                peft(`, "use_dora": true`, factors...),
		`lacks one of its two factors`:                   peft("", factors[0]),
		`holds no tensors`:                               peft(""),
		`no tensor for base_model.model.b.lora_A.weight`: peft("", pair("b", 4, 2, 6)...),
		`does not fit the model's "a.weight"`:            peft("", pair("a", 6, 2, 4)...),
		`but the model's "a.weight" has`:                 peft("", with(small("a.base_layer.weight", 5, 6))...),
		`no "a.bias" to add`:                             peft("", with(small("a.lora_B.bias", 4))...),
		`"lora_unet_a.hada_w1_a" is no part`:             holding(small("lora_unet_a.hada_w1_a", 4, 2)),
		`"fp8.weight": it is quantized`:                  peft("", pair("fp8", 4, 2, 6)...),
		`"gptq.weight": it is quantized`:                 peft("", pair("gptq", 4, 2, 6)...),
		`"q4.weight": it is quantized`:                   peft("", pair("q4", 4, 2, 32)...),
	} {
		base := holding(small("a.weight", 4, 6), modeltest.Random("fp8.weight", convert.Float8E4M3FN, 4, 6),
			modeltest.Random("gptq.qweight", convert.Int32, 1, 4), modeltest.Random("q4.weight", convert.Q4_0, 4, 32))
		_, err := LoRA(base, []Other{weighted(1, adapter)}, Env{})
		require.ErrorContains(t, err, want)
	}
}

func TestOnlyTheRowsAskedForAreRead(t *testing.T) {
	touched, weight := errors.New("touched"), small("a.weight", 4, 6)
	firstRow := mmapio.Slice(weight.Data(), 0, 24)
	weight.Parts[0].Data = mmapio.Join(firstRow, mmapio.Func(72, func([]byte, int64) error { return touched }))
	got := merged(t, holding(weight), weighted(1, peft("", pair("a", 4, 2, 6)...))).Tensors[0].Data()
	require.NoError(t, mmapio.ReadFull(got, make([]byte, 24), 0))
	require.ErrorIs(t, mmapio.ReadFull(got, make([]byte, 28), 0), touched)
}
