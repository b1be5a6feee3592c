package spelling

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

func keeping(layers ...int) func(int) ([]int, error) {
	return func(int) ([]int, error) { return layers, nil }
}

func pick(t *testing.T, m *model.Model, layers ...int) (*model.Model, object) {
	result, err := PickLayers(m, keeping(layers...))
	require.NoError(t, err)
	require.NoError(t, result.Validate())
	fit := CheckFit(result)
	require.Equal(t, Fit{Family: fit.Family}, fit)
	var config object
	start(result, Env{}).folder.Decode(model.ConfigFile, &config)
	return result, config
}

func TestPickingLayersCommutesWithSpelling(t *testing.T) {
	eachFamily(t, func(t *testing.T, f *family, source *model.Model) {
		// Every runtime can place these as they were.
		withoutLast := func(count int) ([]int, error) { return []int{0, 1, 2}[:count-1], nil }
		if f == gemma4 { // Its last layer may have no window.
			withoutLast = keeping(3, 0, 3)
		}
		before, err := PickLayers(source, withoutLast)
		if strings.HasPrefix(f.architecture, "t5") {
			assert.ErrorContains(t, err, "cannot be moved")
			return
		}
		require.NoError(t, err)
		after, err := PickLayers(toGGUF(t, source), withoutLast)
		require.NoError(t, err)
		modeltest.RequireSameTensors(t, toGGUF(t, before).Tensors, after.Tensors)
		assert.ElementsMatch(t, toGGUF(t, before).Metadata, after.Metadata)
	})
}

func TestSettingsByLayerFollowTheLayers(t *testing.T) {
	gemma := checkpoint(t, "gemma3_text", object{"num_hidden_layers": 7})
	result, config := pick(t, gemma, 5, 6)
	assert.Equal(t, []any{fullLayer, slidingLayer}, config[typesKey])
	assert.Same(t, find(t, gemma, "model.layers.6.mlp.up_proj.weight").Data(),
		find(t, result, "model.layers.1.mlp.up_proj.weight").Data())

	_, config = pick(t, checkpoint(t, "qwen3_moe", object{"mlp_only_layers": []int{0}}), 1, 0, 0)
	assert.Equal(t, []any{1.0, 2.0}, config["mlp_only_layers"])

	quantized := object{"ignore": []string{"lm_head", "model.layers.0.mlp", "model.layers.1.self_attn"}}
	_, config = pick(t, checkpoint(t, "llama", object{"quantization_config": quantized}), 1, 1)
	assert.Equal(t, object{"ignore": []any{"lm_head", "model.layers.0.self_attn", "model.layers.1.self_attn"}},
		config["quantization_config"])
}

func TestLayersThatWouldChangeAreRefused(t *testing.T) {
	_, err := PickLayers(toGGUF(t, checkpoint(t, "gemma3_text", object{"num_hidden_layers": 7})), keeping(5, 6))
	assert.ErrorContains(t, err, "a sliding window would be [1], and llama.cpp's gemma3 cannot")

	large := toGGUF(t, checkpoint(t, "gemma2", object{"num_hidden_layers": 46, "query_pre_attn_scalar": 8}))
	_, err = PickLayers(large, keeping(0, 1))
	assert.ErrorContains(t, err, "would take query_pre_attn_scalar to be 16 and not 8")
}
