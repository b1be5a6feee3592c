package step

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
	"ztfs/internal/modeltest"
)

func TestDequantDecodesBlocksAndSaysSo(t *testing.T) {
	blocks, norm := modeltest.Random("a.weight", convert.Q4K, 2, 256), modeltest.Random("norm", convert.Float16, 4)
	c := model.New(model.Container{Tensors: []*model.Tensor{blocks, norm}, Metadata: model.Metadata{{Key: "general.file_type", Value: int64(15), Type: "uint32"}}})
	plain, err := dequantize(c, Env{})
	require.NoError(t, err)
	modeltest.RequireSameTensors(t, []*model.Tensor{tensorAs(blocks, convert.Float32, nil), norm}, plain.Tensors)
	require.EqualValues(t, 0, plain.Metadata.Get("general.file_type"))
	require.EqualValues(t, 15, c.Metadata.Get("general.file_type"))

	_, err = dequantize(c.WithTensors([]*model.Tensor{modeltest.Random("odd", convert.Q8_1, 2, 32)}), Env{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, `"odd"`)
}

func TestACutBeforeDequantKeepsCodesWithTheirScales(t *testing.T) {
	c := model.New(model.Container{Tensors: []*model.Tensor{
		modeltest.Random("a.weight", convert.Float8E4M3FN, 3*128, 256), modeltest.Random("a.weight_scale_inv", convert.Float32, 3, 2),
	}})
	through := func(views ...string) []*model.Tensor {
		chain := Start(c, Env{})
		for _, view := range views {
			name, argument, _ := strings.Cut(view, "/")
			var err error
			chain, err = chain.Then(ByView(name), argument)
			require.NoError(t, err, views)
		}
		return chain.Model.Tensors
	}
	for _, cut := range []string{".slice/0:3", ".slice/1:", ".slice/:,::2", ".rank/0-of-2"} {
		modeltest.RequireSameTensors(t, through(".dequant", cut), through(cut, ".dequant"))
		modeltest.RequireSameTensors(t, through(".dequant", cut, ".slice/1:"), through(cut, ".only/a.*", ".slice/1:", ".dequant", ".dequant"))
	}
}

func TestWeightsOfSources(t *testing.T) {
	for argument, want := range map[string]merge.Other{
		"hf://a/b":      {Source: "hf://a/b", Weight: 1},
		"-.5e1:s3://a":  {Source: "s3://a", Weight: -5},
		"2:10:30/model": {Source: "10:30/model", Weight: 2},
		"./1:x":         {Source: "./1:x", Weight: 1},
		"nan:x":         {Source: "nan:x", Weight: 1},
	} {
		got, err := parseWeighted([]string{argument}, 1)
		require.NoError(t, err)
		require.Equal(t, []merge.Other{want}, got)
	}
	for _, argument := range []string{"", "0.5:", "1e999:x"} {
		require.Error(t, blendStep.Check(argument), argument)
	}
}
