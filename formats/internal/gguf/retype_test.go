package gguf

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

// The types that these tests expect are llama-quantize's.

func skeleton(architecture string, row int64, names ...string) *model.Container {
	c := &model.Container{Metadata: model.Metadata{
		{Key: architectureKey, Value: architecture}, {Key: architecture + ".block_count", Value: int64(16)}, {Key: fileTypeKey, Value: int64(0)},
	}}
	for _, name := range names {
		c.Tensors = append(c.Tensors, modeltest.Random(name, convert.Float32, 2, row))
	}
	return c
}

func inEachLayer(module string) (names []string) {
	for layer := 15; layer >= 0; layer-- {
		names = append(names, fmt.Sprintf("blk.%d.%s.weight", layer, module))
	}
	return names
}

func convertTensor(t *model.Tensor, to convert.DType) *model.Tensor {
	part, _ := compute.As(t.Parts[0], t.Shape, to, nil)
	return model.NewTensor(t.Name, part.DType, t.Shape, part.Data)
}

func retyped(c *model.Container, to convert.DType) (result *model.Container, types []convert.DType) {
	result, err := Retype(c, Retyping{Plain: to, Convert: convertTensor})
	if err != nil {
		panic(err)
	}
	for _, t := range result.Tensors {
		types = append(types, t.DType())
	}
	return result, types
}

func TestRetypeSparesWhatLlamaCppNeedsWide(t *testing.T) {
	for architecture, names := range map[string][]string{
		"bert":    {"position_embd.weight", "token_types.weight"},
		"mamba":   {"blk.0.ssm_conv1d.weight", "blk.0.ssm_a"},
		"rwkv6":   {"blk.0.time_mix_first.weight", "blk.0.time_mix_decay_w1.weight", "blk.0.time_mix_lerp_fused.weight"},
		"llama":   {"blk.0.ffn_gate_inp.weight", "blk.0.ffn_up_exps.bias", "blk.0.attn_q_norm.weight"},
		"t5":      {"enc.blk.0.attn_rel_b.weight"},
		"gemma3n": {"altup_proj.weight", "blk.0.laurel_l.weight", "per_layer_model_proj.weight"},
		"zaya1":   {"blk.0.ffn_router_up.weight"},
	} {
		for _, to := range []convert.DType{convert.Float16, convert.BFloat16, convert.Q8_0, convert.Q4K} {
			_, types := retyped(skeleton(architecture, 256, append(names, "blk.0.ffn_up.weight")...), to)
			for i, name := range names {
				assert.Equal(t, convert.Float32, types[i], "%s as %s", name, to)
			}
			assert.Equal(t, to, types[len(names)])
		}
	}
	_, types := retyped(skeleton("", 256, "position_embd.weight"), convert.Float16)
	assert.Equal(t, convert.Float16, types[0], "without an architecture, a name means nothing")
}

func TestMixesFavourSomeLayers(t *testing.T) {
	for _, test := range []struct {
		mix    convert.DType
		module string
		bits   string // from the last layer to the first
	}{
		{q4KM, "attn_v", "6664464464464466"}, {q4KM, "attn_qkv", "6664464464464466"}, {q5KM, "ffn_down", "6665565565565566"},
		{q4KS, "attn_v", "4444444444445555"}, {q4KS, "ffn_down", "4444444444444455"}, {q5KS, "ffn_down", "5555555555555555"},
		{q3KM, "attn_v", "4444444444444455"}, {q3KM, "ffn_down", "4444444444444445"}, {q3KM, "ffn_up", "3333333333333333"},
	} {
		_, types := retyped(skeleton("llama", 256, inEachLayer(test.module)...), test.mix)
		var bits []byte
		for _, dtype := range types {
			bits = append(bits, dtype[1])
		}
		assert.Equal(t, test.bits, string(bits), "%s in %s", test.module, test.mix)
	}
}

func TestRowsThatDoNotFitGetALargerType(t *testing.T) {
	for row, want := range map[int64][]convert.DType{
		256: {convert.Q4K, convert.Q6K, convert.Q4K},
		96:  {convert.Q5_0, convert.Q8_0, convert.Q5_0},
		40:  {convert.Float16, convert.Float16, convert.Float16},
	} {
		_, types := retyped(skeleton("llama", row, "token_embd.weight", "output.weight", "blk.0.ffn_up.weight"), q4KM)
		assert.Equal(t, want, types, row)
	}
	_, types := retyped(skeleton("llama", 256, "token_embd.weight"), q4KM)
	assert.Equal(t, convert.Q6K, types[0], "tied embeddings are the output too")
}

func TestRetypeKeepsTheFileTypeTrue(t *testing.T) {
	for to, want := range map[convert.DType]any{
		convert.Float16: int64(1), convert.BFloat16: int64(32), convert.Q8_0: int64(7), q4KM: int64(15), convert.Float64: nil,
	} {
		result, _ := retyped(skeleton("llama", 256, "output.weight"), to)
		assert.Equal(t, want, result.Metadata.Get(fileTypeKey), to)
	}
	result, _ := retyped(skeleton("llama", 40, "output.weight"), convert.Q8_0)
	assert.Equal(t, int64(0), result.Metadata.Get(fileTypeKey), "no row fits, so nothing has changed")
}

func TestCheckWarnsOfWhatLlamaCppCannotRun(t *testing.T) {
	for want, change := range map[string]func(*model.Container){
		"cannot compute with float64": func(c *model.Container) { c.Tensors = append(c.Tensors, modeltest.Random("x", convert.Float64, 2)) },
		"a tensor without elements":   func(c *model.Container) { c.Tensors = append(c.Tensors, modeltest.Random("x", convert.Float32, 0, 2)) },
		"says float32, but no matrix": func(c *model.Container) { c.Tensors[0] = modeltest.Random("x", convert.Q8_0, 2, 32) },
		"llama.cpp demands a uint32":  func(c *model.Container) { c.Metadata[1].Type = "int64" },
	} {
		c := skeleton("llama", 32, "output.weight")
		change(c)
		var report model.Report
		check(c, model.Options{}, &report)
		require.Len(t, report.All(), 1, want)
		assert.Contains(t, report.All()[0], want)
	}
}

func TestATypesNameMeansItsMixOnlyUnderAnArchitecture(t *testing.T) {
	for name, want := range map[convert.DType]int64{convert.Q4_0: 2, convert.Q4K: 15, convert.IQ4XS: 30} {
		result, types := retyped(skeleton("llama", 256, "output.weight", "blk.0.ffn_up.weight"), name)
		assert.Equal(t, []convert.DType{convert.Q6K, name}, types)
		assert.Equal(t, want, result.Metadata.Get(fileTypeKey), name)
		_, types = retyped(skeleton("", 256, "output.weight"), name)
		assert.Equal(t, name, types[0])
	}
	_, err := Retype(skeleton("", 256, "output.weight"), Retyping{Plain: q4KM, Convert: convertTensor})
	assert.ErrorContains(t, err, "add --for llama.cpp, or give every matrix one type with --dtype q4_k")
}

func TestDiffusionModelsFollowComfyUI(t *testing.T) {
	for architecture, want := range map[string]map[string]convert.DType{
		"flux": {
			"img_in.weight": convert.Float32, "final_layer.linear.weight": convert.Float32,
			"double_blocks.0.img_attn.qkv.weight": convert.Q5K, "double_blocks.0.img_attn.proj.weight": convert.Q4K,
		},
		"wan": {
			"head.head.weight": convert.Float32, "time_projection.1.weight": convert.Float32,
			"blocks.0.self_attn.v.weight": convert.Q6K, "blocks.0.ffn.2.weight": convert.Q6K, "blocks.0.ffn.0.weight": convert.Q4K,
		},
		"sdxl": {"out.2.weight": convert.Float32, "label_emb.0.0.weight": convert.Float32, "x.to_out.2.weight": convert.Q4K},
	} {
		for name, dtype := range want {
			_, types := retyped(skeleton(architecture, 256, name), q4KM)
			assert.Equal(t, dtype, types[0], name)
		}
	}
	c := skeleton("flux", 96, "single_blocks.0.linear1.weight")
	c.Tensors = append(c.Tensors, modeltest.Random("conv.weight", convert.Float32, 2, 2, 256))
	_, types := retyped(c, q4KM)
	assert.Equal(t, []convert.DType{convert.Float16, convert.Float32}, types)
}

func TestWidenedChangesOnlyWhatLlamaCppAbortsOn(t *testing.T) {
	c := skeleton("llama", 32)
	c.Tensors = []*model.Tensor{
		modeltest.Random("output_norm.weight", convert.BFloat16, 32),
		modeltest.Random("blk.0.ssm_conv1d.weight", convert.Float16, 8, 4),
		modeltest.Random("blk.0.ffn_up_exps.bias", convert.Q8_0, 2, 32),
		modeltest.Random("blk.0.ffn_gate_inp.weight", convert.Float16, 2, 32),
	}
	wide := Widened(c).Tensors
	for i, tensor := range c.Tensors[:3] {
		modeltest.RequireSameTensors(t, []*model.Tensor{convertTensor(tensor, convert.Float32)}, wide[i:i+1])
	}
	assert.Same(t, c.Tensors[3], wide[3])
	for _, other := range []string{"", "flux"} {
		c.Metadata = skeleton(other, 32).Metadata
		assert.Equal(t, c.Tensors, Widened(c).Tensors)
	}
}
