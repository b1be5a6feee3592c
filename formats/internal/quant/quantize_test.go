package quant

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const llama = `{"model_type": "llama"}`

func normal(name string, rows, columns int, deviation float64) *model.Tensor {
	return floats(name, convert.Float32, newGrid(rows, columns, func(row, _ int) float32 {
		return float32(rand.NormFloat64() * deviation * float64(row%3)) // Some rows are zeros.
	}))
}

func quantize(t *testing.T, m *model.Model, target string) *model.Model {
	t.Helper()
	result, err := Quantize(m, target, newCache(t), nil)
	require.NoError(t, err)
	require.NoError(t, result.Validate())
	return result
}

func TestQuantizedWeightsComeBackClose(t *testing.T) {
	for target, limit := range map[string]float64{"fp8": 0.03, "fp8-block": 0.03, "nvfp4": 0.11} {
		for _, shape := range [][2]int{{256, 384}, {130, 48}, {3, 40016}, {1200, 1024}} {
			source := normal("m.0.o_proj.weight", shape[0], shape[1], 0.02)
			stored := quantize(t, withConfig(llama, source), target)
			for _, tensor := range stored.Tensors {
				whole := modeltest.Bytes(t, tensor.Data())
				off := rand.IntN(len(whole))
				part := modeltest.Bytes(t, mmapio.Slice(tensor.Data(), int64(off), int64(len(whole)-off)))
				require.True(t, slices.Equal(whole[off:], part), "%s from %d", tensor.Name, off)
			}
			plain, err := apply(t, stored)
			require.NoError(t, err)
			got := vector.Floats(modeltest.Bytes(t, plain.Tensors[0].Data()))
			var noise, signal float64
			for i, want := range vector.Floats(modeltest.Bytes(t, source.Data())) {
				noise, signal = noise+float64((got[i]-want)*(got[i]-want)), signal+float64(want*want)
			}
			require.Less(t, math.Sqrt(noise/signal), limit, "%s of %v", target, shape)
		}
	}
}

func TestFusedMatricesAreTreatedAlike(t *testing.T) {
	m := withConfig(llama, normal("m.0.q_proj.weight", 4, 16, 1), normal("m.0.k_proj.weight", 4, 16, 100),
		normal("m.1.q_proj.weight", 4, 16, 1), normal("m.0.gate_proj.weight", 4, 16, 1), normal("m.0.up_proj.weight", 4, 16, 1))
	m.Kept = map[string]bool{"m.0.up_proj.weight": true}
	stored := model.ByName(quantize(t, m, "nvfp4").Tensors)
	global := func(module string) []byte { return modeltest.Bytes(t, stored[module+".weight_global_scale"].Data()) }
	require.Equal(t, global("m.0.q_proj"), global("m.0.k_proj"))
	require.NotEqual(t, global("m.0.q_proj"), global("m.1.q_proj"))
	require.Same(t, m.Tensors[3], stored["m.0.gate_proj.weight"])
	require.Same(t, m.Tensors[4], stored["m.0.up_proj.weight"])
}

func TestNaNIsNeverQuantized(t *testing.T) {
	for _, target := range Targets() {
		for _, damage := range []float64{math.NaN(), math.Inf(-1)} {
			values := randomScales(2, 16)
			values[1][7] = float32(damage)
			m := withConfig(llama, floats("m.0.o_proj.weight", convert.Float32, values))
			for _, tensor := range quantize(t, m, target).Tensors {
				_, err := mmapio.ReadAll(tensor.Data())
				require.ErrorContains(t, err, `"m.0.o_proj.weight" has a NaN or an infinity`, tensor.Name)
			}
		}
	}
}

func TestWhatNoLoaderWouldTakeIsRefused(t *testing.T) {
	weight := normal("m.0.c_fc.weight", 2, 16, 1)
	for want, m := range map[string]*model.Model{
		"give the folder": model.Of(weight),
		"Conv1D":          withConfig(`{"model_type": "gpt2"}`, weight),
		"no layer":        withConfig(llama, normal("m.0.mlp.gate.weight", 2, 16, 1)),
	} {
		_, err := Quantize(m, "fp8", nil, nil)
		require.ErrorContains(t, err, want)
	}
}
