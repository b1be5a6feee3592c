package quant

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

var random = modeltest.Random

func TestEverySchemeRefusesAnUnknownSettingByName(t *testing.T) {
	for _, s := range schemes {
		for _, method := range s.methods {
			known := fmt.Sprintf(`"quant_method": %q, "unset": null`, method)
			if method == "gptq" {
				known += `, "bits": 4`
			}
			_, err := apply(t, quantized("{"+known+"}"))
			require.NoError(t, err, method)
			for _, value := range []string{"true", "false", "2", `"a"`, `{"a": 1}`} {
				_, err = apply(t, quantized(`{`+known+`, "twist": `+value+`}`))
				require.ErrorIs(t, err, errors.ErrUnsupported, method)
				require.Regexp(t, `^config.json: .*"twist"`, err.Error(), method)
			}
		}
	}
}

func TestAnUnknownSettingOfOneLayerIsRefusedByName(t *testing.T) {
	described := func(metadata model.Entry, tensors ...*model.Tensor) *model.Model {
		return model.New(model.Container{Tensors: tensors, Metadata: model.Metadata{metadata}})
	}
	codes := random("a.weight", convert.Int8, 2, 4)
	for i, m := range []*model.Model{
		quantized(`{"quant_method": "gptq", "bits": 4, "dynamic": {"+:.*": {"twist": 1}}}`),
		quantized(`{"quant_method": "awq", "dynamic": {"+:.*": {"twist": 1}}}`),
		quantized(`{"quant_method": "fp8", "dynamic": {"+:.*": {"twist": 1}}}`),
		quantized(`{"quant_method": "auto-round", "extra_config": {"a": {"twist": 1}}}`),
		quantized(`{"quant_method": "compressed-tensors", "config_groups": {"a": {"twist": 1}}}`),
		quantized(compressedSettings(`"twist": 1`)),
		quantized(`{"quant_method": "modelopt", "quantization": {"twist": 1}}`),
		quantized(`{"bits": 4, "group_size": 64, "model.a": {"twist": 1}}`),
		quantized("", codes, text("a.weight.quant_state.bitsandbytes__nf4", `{"shape": [16], "twist": 1}`)),
		quantized("", codes, text("a.comfy_quant", `{"format": "int8_tensorwise", "params": {"twist": 1}}`)),
		described(model.Entry{Key: "a.weight", Value: `{"_type": "Int8Tensor", "_data": {"twist": 1}}`},
			random("a._weight_qdata", convert.Int8, 2, 4)),
	} {
		_, err := apply(t, m)
		require.ErrorContains(t, err, `setting "twist"`, i)
	}
}

func TestAnUnknownHelperIsRefusedByName(t *testing.T) {
	for _, name := range []string{"a.twist", "a.weight.twist", "a.pre_quant_scale", "a.input_quantizer._pre_quant_scale"} {
		configured, _ := gptqCase{"gptq", 4, 32, 8, 8, 4, ""}.build()
		lone := quantized("", random("a.weight", convert.Float8E4M3FN, 2, 2), random("a.weight_scale", convert.Float32))
		for _, m := range []*model.Model{configured, lone} {
			m.Tensors = append(m.Tensors, random("a.bias", convert.Float32, 8), random(name, convert.Float32, 8))
			_, err := apply(t, m)
			require.ErrorContains(t, err, fmt.Sprintf("%q: ztfs does not know this helper", name))
		}
	}
}

// These have the keys of configs that their quantizers have written over the years.
func TestUsualSettingsAreHarmless(t *testing.T) {
	for _, settings := range []string{
		`{"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "scale_fmt": "ue8m0",
			"weight_per_tensor": false, "act_per_tensor": false, "ignored_layers": ["lm_head"]}`,
		`{"quant_method": "gptq", "bits": 4, "damp_percent": 0.1, "model_name_or_path": "m", "use_exllama": true,
			"model_file_base_name": "model", "exllama_config": {"version": 1}, "dataset": "c4", "batch_size": 1,
			"meta": {"quantizer": ["gptqmodel:1.7.4"]}, "dynamic": {"-:.*gate": {}}, "use_cuda_fp16": false}`,
		`{"quant_method": "awq", "bits": 4, "zero_point": true, "version": "gemm", "do_fuse": false, "backend": "autoawq"}`,
		`{"quant_method": "auto-round", "bits": 4, "iters": 1000, "nsamples": 512, "autoround_version": "0.5.1"}`,
		`{"quant_method": "modelopt", "quant_algo": "NVFP4", "producer": {"name": "modelopt"}, "ignore": ["lm_head"]}`,
		`{"bits": 4, "group_size": 64, "lm_head": false, "model.embed_tokens": {"bits": 8}}`,
	} {
		_, err := apply(t, quantized(settings))
		require.NoError(t, err)
	}
}

func names(m *model.Model) (names []string) {
	for _, t := range m.Tensors {
		names = append(names, t.Name)
	}
	return names
}

func TestOneFileMayHoldSeveralSchemes(t *testing.T) {
	m, _ := gptqCase{"gptq", 4, 32, 8, 8, 4, ""}.build()
	others := []*model.Tensor{
		random("b.weight", convert.Int8, 2, 2), random("b.SCB", convert.Float32, 2),
		random("c.weight", convert.Float8E4M3FN, 2, 2), random("c.weight_scale", convert.Float32),
	}
	plain, err := apply(t, m.WithTensors(slices.Concat(m.Tensors, others)))
	require.NoError(t, err)
	require.Equal(t, []string{"a.weight", "b.weight", "c.weight"}, names(plain))

	// Plain FP8 is another model of a bundle. Beside scaled FP8 of its own model, it has lost its scale.
	_, err = apply(t, quantized("", append(others, random("t5.weight", convert.Float8E4M3FN, 2, 2))...))
	require.NoError(t, err)
	_, err = apply(t, quantized("", append(others, random("c.1.weight", convert.Float8E4M3FN, 2, 2))...))
	require.ErrorContains(t, err, "its scale is missing")
}

func withConfig(config string, tensors ...*model.Tensor) *model.Model {
	return model.Of(tensors...).WithFile(model.ConfigFile, mmapio.Bytes([]byte(config)))
}

func TestSettingsOfAPartAreFoundAndRemoved(t *testing.T) {
	m := withConfig(`{"thinker_config": {"text_config": {"quantization_config": {"quant_method": "fp8"}}}}`)
	require.Equal(t, "fp8", Detect(m).Method)
	plain, err := apply(t, m)
	require.NoError(t, err)
	require.Empty(t, Detect(plain).Method)
}

func TestConv1DGoesByTheFamily(t *testing.T) {
	codes, largest := randomCodes(4, 4, 7), grid[float32]{{127, 127, 127, 127}}
	tensors := []*model.Tensor{
		integers("h.c_attn.weight", convert.Int8, codes), floats("h.c_attn.SCB", convert.Float32, largest, 4),
	}
	want := newGrid(4, 4, func(o, i int) float32 { return float32(codes[o][i]) * 127 * (1.0 / 127) })
	requireWeight(t, withConfig(`{"model_type": "gpt_bigcode"}`, tensors...), "h.c_attn.weight", want)
	requireWeight(t, withConfig(`{"model_type": "gpt2"}`, tensors...), "h.c_attn.weight", want.transposed())
	_, err := apply(t, model.Of(tensors...))
	require.ErrorContains(t, err, "Conv1D")
}

func TestGPTQEmbedding(t *testing.T) {
	for _, c := range []gptqCase{{"gptq", 3, 32, 32, 96, 32, "shuffled"}, {"gptq_v2", 4, 32, 40000, 16, 8, ""}} {
		m, want := c.build()
		for _, tensor := range m.Tensors {
			tensor.Name = "wte." + leafOf(tensor.Name)
		}
		requireWeight(t, m, "wte.weight", want.transposed())
	}
}

func TestScalesByColumnOfSquareExperts(t *testing.T) {
	codes, scales := randomScales(2*4, 4), randomScales(2, 4)
	requireWeight(t, quantized(`{"quant_method": "fbgemm_fp8"}`,
		floats("e.down_proj", convert.Float8E4M3FN, codes, 2, 4, 4),
		floats("e.down_proj_scale", convert.Float32, scales, 2, 4, 1),
	), "e.down_proj", newGrid(8, 4, func(o, i int) float32 { return codes[o][i] * scales[o/4][i] }), 2, 4, 4)
}

func TestCompressedTargetsChooseTheGroup(t *testing.T) {
	codes, scales := randomCodes(2, 48, 7), randomScales(2, 2)
	for _, test := range []struct {
		of32, of24 string
		size       int
	}{{"a", "Linear", 32}, {"re:a$", "Linear", 32}, {"re:.*", "a", 24}, {"Linear", "re:b", 32}, {"Embedding", "Linear", 24}} {
		settings := fmt.Sprintf(`{"quant_method": "compressed-tensors", "config_groups": {
			"0": {"targets": [%q], "weights": {"type": "int", "group_size": 32}},
			"1": {"targets": [%q], "weights": {"type": "int", "group_size": 24}}}}`, test.of32, test.of24)
		m := quantized(settings, integers("a.weight", convert.Int8, codes), floats("a.weight_scale", convert.Float32, scales),
			random("attention.k_global_scale", convert.Float32, 1))
		requireWeight(t, m, "a.weight",
			newGrid(2, 48, func(o, i int) float32 { return float32(codes[o][i]) * scales[o][i/test.size] }))
	}
}

func TestMLXModuleTakesItsModesDefaults(t *testing.T) {
	plain, err := apply(t, quantized(`{"bits": 4, "group_size": 32, "mode": "mxfp4", "a": {"bits": 8}}`,
		random("a.weight", convert.Uint32, 2, 16), random("a.scales", convert.Float16, 2, 1),
		random("a.biases", convert.Float16, 2, 1)))
	require.NoError(t, err)
	require.Equal(t, []int64{2, 64}, plain.Tensors[0].Shape)
}

func TestGGUFScalesAndRotation(t *testing.T) {
	m := model.Of(
		random("blk.0.ffn_up_exps.weight", convert.Float16, 2, 2, 32), random("blk.0.ffn_up_exps.scale", convert.Float32, 2),
		random("blk.0.attn_q.weight", convert.Q8_0, 2, 32), random("blk.0.attn_q.scale", convert.Float32, 1),
		random("blk.0.attn_q.input_scale", convert.Float32, 1),
		random("blk.0.ffn_gate_inp.weight", convert.Float32, 2, 32), random("blk.0.ffn_gate_inp.scale", convert.Float32, 32),
	)
	m.Metadata = model.Metadata{{Key: "general.architecture", Value: "gemma4"}}
	plain, err := apply(t, m)
	require.NoError(t, err)
	require.Equal(t, []string{
		"blk.0.ffn_up_exps.weight", "blk.0.attn_q.weight", "blk.0.ffn_gate_inp.weight", "blk.0.ffn_gate_inp.scale",
	}, names(plain))
	require.Empty(t, Detect(plain).Method)

	plain.Metadata = plain.Metadata.With(model.Entry{Key: "prism.hadamard.version", Value: int64(1)})
	require.NotEmpty(t, Detect(plain).Method)
	_, err = apply(t, plain)
	require.ErrorContains(t, err, `"prism.hadamard.version"`)
}
