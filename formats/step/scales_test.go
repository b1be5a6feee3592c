package step

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// checkpoint makes a matrix of each NAME:DTYPE.
func checkpoint(tensors string) *model.Model {
	c := holding()
	for field := range strings.FieldsSeq(tensors) {
		name, spelling, _ := strings.Cut(field, ":")
		dtype, _ := convert.Parse(spelling)
		shape := []int64{2, 32}
		if strings.HasSuffix(name, "_scale") {
			shape[1] = 1
		}
		c.Tensors = append(c.Tensors, modeltest.Random(name, dtype, shape...))
	}
	return c
}

func retyped(t *testing.T, m *model.Model, arguments ...string) (string, error) {
	chain, err := Start(m, Env{Cache: newCache(t)}).Then(asStep, arguments...)
	if err != nil {
		return "", err
	}
	var result []string
	for _, tensor := range chain.Model.Tensors {
		result = append(result, tensor.Name+":"+string(tensor.DType()))
	}
	return strings.Join(result, " "), nil
}

func TestDTypeAppliesScales(t *testing.T) {
	const two = "a.weight:e4m3 a.weight_scale:f32 b.weight:e5m2 b.weight_scale:f32 norm:f32"
	for _, test := range []struct{ tensors, argument, want string }{
		{two, "bf16", "a.weight:bfloat16 b.weight:bfloat16 norm:bfloat16"},
		{two, "e4m3", "a.weight:float8_e4m3fn a.weight_scale:float32 b.weight:float8_e4m3fn norm:float8_e4m3fn"},
		{two, "norm=f16", "a.weight:float8_e4m3fn a.weight_scale:float32 b.weight:float8_e5m2 b.weight_scale:float32 norm:float16"},
		{"a.weight:i8 b.weight:e4m3 norm.scale:f32", "f16", "a.weight:int8 b.weight:float16 norm.scale:float16"},
	} {
		got, err := retyped(t, checkpoint(test.tensors), test.argument)
		require.NoError(t, err)
		require.Equal(t, test.want, got)
	}
}

func TestScalesThatCannotBeAppliedAreRefused(t *testing.T) {
	for _, tensors := range []string{
		"l.qweight:i32 l.qzeros:i32 l.scales:f16",
		"l.weight_packed:u8 l.weight_scale:e4m3 l.weight_global_scale:f32",
		"l.weight:u8 l.weight_scale:e4m3 l.weight_scale_2:f32",
		"l.weight:bf16 l.weight.absmax:f32",
		"l.weight:u32 l.scales:f16 l.biases:f16",
		"l.codes:i16 l.codebooks:f16 l.scales:f16",
		"l.weight:e4m3 l.unheard_of_scale:f32",
		"e.up_proj:u8 e.up_proj_weight_scale:e4m3",
	} {
		m := checkpoint(tensors + " norm:f32")
		_, err := retyped(t, m, "f32")
		require.ErrorIs(t, err, errors.ErrUnsupported, tensors)

		shown := Start(m, Env{}).TrueValues().Tensors
		require.ErrorIs(t, mmapio.Err(shown[0].Data()), errors.ErrUnsupported, tensors)
		require.Same(t, m.Tensors[len(shown)-1], shown[len(shown)-1])
	}
}

func TestAFilterDoesNotHideAScale(t *testing.T) {
	m := checkpoint("a.weight:e4m3 a.weight_scale:f32")
	for _, flags := range []Flags{{"include": {"a.weight"}}, {"rename": {"s/weight_scale/factor/"}}} {
		flags["dtype"] = []string{"f32"}
		_, err := Start(m, Env{}).Apply(flags)
		require.ErrorContains(t, err, `has taken "a.weight_scale"`)
	}
}
