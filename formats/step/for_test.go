package step

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// scaledLlama has embeddings of 1 and 2 in FP8, with a scale of 3. A filter has dropped the rest.
func scaledLlama(quantization string) *model.Model {
	config := `{"model_type": "llama", "vocab_size": 1, "hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1,
		"num_attention_heads": 1` + quantization + `}`
	c := holding(
		model.NewTensor("model.embed_tokens.weight", convert.Float8E4M3FN, []int64{1, 2}, mmapio.Bytes([]byte{0x38, 0x40})),
		model.NewTensor("model.embed_tokens.weight_scale", convert.Float32, nil, mmapio.Bytes(float32s(3))),
	)
	c.Dropped = []string{"model.norm.weight"}
	c.Files = []model.File{{Name: "config.json", Data: mmapio.Bytes([]byte(config))}, {Name: "vocab.txt", Data: mmapio.Bytes([]byte("a\n"))}}
	return c
}

func TestForDequantizesWhatTheRuntimeCannotTake(t *testing.T) {
	const fp8 = `, "quantization_config": {"quant_method": "fp8"}`
	for _, test := range []struct {
		runtime, quantization string
		dequantized           bool
	}{{"llama.cpp", fp8, true}, {"llama.cpp", "", true}, {"transformers", "", true}, {"transformers", fp8, false}} {
		source, env := scaledLlama(test.quantization), Env{Cache: newCache(t), Notices: &model.Notices{}}
		chain, err := Start(source, env).Then(forStep, test.runtime)
		require.NoError(t, err)
		if !test.dequantized {
			assert.Equal(t, source.Tensors, chain.Model.Tensors)
			continue
		}
		require.Len(t, chain.Model.Tensors, 1)
		assert.Equal(t, float32s(3, 6), content(t, chain.Model.Tensors[0].Data()))
		assert.Contains(t, env.Notices.All()[0], "are dequantized")
	}
}

func TestForNamesAnUnknownQuantization(t *testing.T) {
	source := scaledLlama(`, "quantization_config": {"quant_method": "eetq"}`)
	_, err := Start(source, Env{Cache: newCache(t)}).Then(forStep, "llama.cpp")
	assert.ErrorContains(t, err, `quant_method "eetq"`)
}
