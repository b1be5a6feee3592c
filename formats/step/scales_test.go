package step

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

// checkpoint makes a matrix of each NAME:DTYPE.
func checkpoint(tensors string) *model.Model {
	c := holding()
	for field := range strings.FieldsSeq(tensors) {
		name, spelling, _ := strings.Cut(field, ":")
		dtype, _ := convert.Parse(spelling)
		c.Tensors = append(c.Tensors, modeltest.Random(name, dtype, 2, 32))
	}
	return c
}

func TestAsNarrowsNoPartOfAQuantizedWeight(t *testing.T) {
	for scheme, tensors := range map[string]string{
		"fp8":                "l.weight:e5m2 l.weight_scale:f32 l.input_scale:f32",
		"fp8 in blocks":      "l.weight:e5m2 l.weight_scale_inv:bf16 e.up_proj:e5m2 e.up_proj_scale_inv:f32",
		"ComfyUI":            "l.weight:e5m2 l.scale_weight:f32 l.scale_input:f32 model.scaled_fp8:e4m3",
		"GPTQ and AWQ":       "l.qweight:i32 l.qzeros:i32 l.scales:f16 l.g_idx:i32",
		"compressed-tensors": "l.weight_packed:u8 l.weight_scale:e4m3 l.weight_global_scale:f32 l.input_global_scale:f32 l.weight_zero_point:f16",
		"ModelOpt":           "l.weight:u8 l.weight_scale:e4m3 l.weight_scale_2:f32",
		"bitsandbytes":       "l.weight:bf16 l.weight.absmax:f32 l.weight.quant_map:f32 l.weight.nested_absmax:f32 l.weight.nested_quant_map:f32",
		"LLM.int8":           "l.weight:i8 l.SCB:f32",
		"MLX":                "l.weight:u32 l.scales:f16 l.biases:f16",
		"gpt-oss":            "e.up_proj_blocks:u8 e.up_proj_scales:f8_e8m0",
		"AQLM":               "l.codes:i16 l.codebooks:f16 l.scales:f16",
	} {
		const ordinary = " l.bias:f32 norm.weight:f32 norm.scale:f32 logit_scale:f32"
		c := checkpoint(tensors + ordinary)
		var notices model.Notices
		for i, tensor := range As(c, convert.Float8E5M2, Env{Notices: &notices}).Tensors {
			if strings.Contains(ordinary, " "+tensor.Name+":") {
				require.Equal(t, convert.Float8E5M2, tensor.DType(), "%s: %s", scheme, tensor.Name)
			} else {
				require.Same(t, c.Tensors[i], tensor, "%s: %s", scheme, tensor.Name)
			}
		}
		require.Len(t, notices.All(), 1, scheme)
		require.Contains(t, notices.All()[0], ".dequant/", scheme)
	}
}

func TestAsWidensScales(t *testing.T) {
	c := As(checkpoint("l.qweight:i32 l.scales:f16"), convert.Float32, Env{})
	require.Equal(t, convert.Float32, c.Tensors[1].DType())
}

func TestAsNamesTheScalesThatItDoesNotApply(t *testing.T) {
	c := checkpoint("a.weight:e4m3 b.weight:e4m3 c.weight:e4m3 lone.weight:e4m3 wide.weight:f32 " +
		"a.input_scale:f32 a.weight_scale:f32 b.weight_scale_inv:f32 c.scale:f32 wide.weight_scale:f32")
	var notices model.Notices
	twice := As(As(c, convert.Float32, Env{}), convert.Float16, Env{Notices: &notices})
	for i, want := range []string{"a.weight_scale", "b.weight_scale_inv", "c.scale", "", ""} {
		require.Equal(t, want, twice.Tensors[i].UnappliedScale)
	}
	require.Contains(t, notices.All()[0], "without applying their scale tensors: a.weight, b.weight, c.weight;")
	require.Same(t, c.Tensors[8], twice.Tensors[8])
	require.Empty(t, As(c, convert.Float8E4M3FN, Env{}).Tensors[0].UnappliedScale)
}
