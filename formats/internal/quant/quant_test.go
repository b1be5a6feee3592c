package quant

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func TestRefusals(t *testing.T) {
	weight8, scale := random("a.weight", convert.Float8E4M3FN, 300, 8), random("a.weight_scale", convert.Float32, 2, 1)
	packed := []*model.Tensor{random("a.qweight", convert.Int32, 4, 8), random("a.qzeros", convert.Int32, 1, 1), random("a.scales", convert.Float16, 1, 8)}
	filtered := quantized("", weight8)
	filtered.Dropped = []string{scale.Name}
	for want, c := range map[string]*model.Model{
		`quant_method "lattice_vq"`:            quantized(`{"quant_method": "lattice_vq"}`, weight8, scale),
		`checkpoint_format "marlin"`:           quantized(`{"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}`, packed...),
		`version "gemv_fast"`:                  quantized(`{"quant_method": "awq", "version": "gemv_fast"}`, packed...),
		`format "marlin-24"`:                   quantized(`{"quant_method": "compressed-tensors", "format": "marlin-24"}`),
		`transform "input"`:                    quantized(`{"quant_method": "compressed-tensors", "transform_config": {"config_groups": {"u": {"apply": [{"location": "input"}]}}}}`),
		`quant_algo "int4_awq"`:                quantized(`{"quant_algo": "INT4_AWQ"}`),
		`config.json: `:                        quantized(`{`),
		`"a.weight": its scale is missing`:     quantized(`{"quant_method": "fp8"}`, weight8),
		`its scale is missing`:                 quantized("", weight8, text("scaled_fp8", "")),
		`has taken "a.weight_scale"`:           filtered,
		`"a.weight_scale" is float32 of shape`: quantized(`{"quant_method": "fp8", "weight_block_size": [128, 128]}`, weight8, scale),
		`"a.weight_scale": it is part of`:      quantized(`{"quant_method": "fp8"}`, scale),
		`"a.qweight": it is part of`:           quantized("", packed...),
		`"a.weight": it is part of`:            quantized("", random("a.weight", convert.Uint32, 8, 8), packed[2]),
		`"a.qzeros", which it needs`:           quantized(`{"quant_method": "gptq", "bits": 4}`, packed[0], packed[2]),
		`not a whole number`:                   quantized(`{"quant_method": "gptq", "bits": "4"}`, packed...),
		`"a.g_idx", which it needs`: quantized(`{"quant_method": "gptq", "bits": 4, "group_size": 16, "desc_act": true}`,
			packed[0], random("a.qzeros", convert.Int32, 2, 1), random("a.scales", convert.Float16, 2, 8)),
		`"a.weight_g_idx", which`: quantized(compressedSettings(`"type": "int", "group_size": 4, "actorder": "group"`),
			random("a.weight", convert.Int8, 2, 8), random("a.weight_scale", convert.Float32, 2, 2)),
		`at 8 bits`:                    quantized(`{"quant_method": "gptq", "bits": 8}`, packed...),
		`32 inputs in groups of 16`:    quantized(`{"quant_method": "gptq", "bits": 4, "group_size": 16}`, packed...),
		`both plain and quantized`:     quantized(`{"quant_method": "gptq", "bits": 4}`, append(packed, random("a.weight", convert.Float32, 1))...),
		`"a.weight_zero_point", which`: quantized(compressedSettings(`"type": "int", "symmetric": false`), random("a.weight", convert.Int8, 2, 8), scale),
		`"a.biases", which it needs`:   quantized(`{"bits": 4, "group_size": 32}`, random("a.weight", convert.Uint32, 1, 32), packed[2]),
		`at 2 bits in groups of 32`:    quantized(`{"bits": 2, "group_size": 32}`, random("a.weight", convert.Uint32, 1, 32), packed[2]),
		`does not fit FP4 pairs`:       quantized(`{"quant_method": "fp8"}`, random("a.weight", convert.Int8, 2, 64), scale),
		`"a.weight_zero_point" is uint8`: quantized(compressedSettings(`"type": "int", "symmetric": false`),
			random("a.weight", convert.Int8, 2, 8), scale, random("a.weight_zero_point", convert.Uint8, 2, 1)),
		`tiled order`: quantized("", random("a.weight", convert.Int8, 2, 8), random("a.SCB", convert.Float32, 2), text("a.weight_format", "\x02")),
		`is not JSON`: quantized("", text("a.weight", "x"), text("a.weight.quant_state.bitsandbytes__fp4", "{")),
	} {
		_, err := apply(t, c)
		require.ErrorContains(t, err, want)
	}
}

func TestGroupWithoutAScaleFailsTheRead(t *testing.T) {
	c, _ := gptqCase{"gptq", 4, 32, 8, 8, 4, ""}.build()
	c.Tensors = append(c.Tensors, integers("a.g_idx", convert.Int32, grid[int]{{0, 1, 0, 1, 2, 0, 0, 1}}, 8))
	plain, err := apply(t, c)
	require.NoError(t, err)
	_, err = mmapio.ReadAll(plain.Tensors[0].Data())
	require.ErrorIs(t, err, mmapio.ErrCorrupt)
}

func TestPlainModelIsLeftAlone(t *testing.T) {
	c := quantized("", modeltest.Random("a.weight", convert.Float16, 2, 2), modeltest.Random("a.scale", convert.Float16, 2),
		modeltest.Random("a.k_scale", convert.Float16, 2), modeltest.Random("b.weight", convert.Q4_0, 2, 32), modeltest.Random("mask", convert.Uint8, 2, 2))
	plain, err := apply(t, c)
	require.NoError(t, err)
	require.Equal(t, c.Tensors, plain.Tensors)
}

func TestSettingsInAFileOfTheirOwn(t *testing.T) {
	c, want := gptqCase{"gptq", 4, 32, 8, 8, 4, ""}.build()
	c.Files = []model.File{{Name: "quantize_config.json", Data: mmapio.Bytes([]byte(`{"bits": 4.0, "group_size": 4}`))}}
	requireWeight(t, c, "a.weight", want)
	plain, _ := apply(t, c)
	require.Empty(t, plain.Files)
}

func TestNoDataIsReadUntilAsked(t *testing.T) {
	c, _ := gptqCase{"gptq", 4, 32, 8, 8, 4, "shuffled"}.build()
	touched := errors.New("touched")
	for _, tensor := range c.Tensors {
		tensor.Parts[0].Data = mmapio.Func(tensor.Size(), func([]byte, int64) error { return touched })
	}
	plain, err := apply(t, c)
	require.NoError(t, err)
	_, err = mmapio.ReadAll(plain.Tensors[0].Data())
	require.ErrorIs(t, err, touched)
}

func TestTransposeInSeveralBands(t *testing.T) {
	ck := &checkpoint{cache: newCache(t)}
	for _, shape := range [][3]int64{{2, 300, 2500}, {5000, 3, 5}, {1, 70001, 33}} {
		stack, rows, columns := shape[0], shape[1], shape[2]
		src := modeltest.Random("", convert.Int32, shape[:]...).Data()
		want := mmapio.Strided(src, 0, 4, []int64{stack, columns, rows}, []int64{4 * rows * columns, 4, 4 * columns})
		require.True(t, slices.Equal(modeltest.Bytes(t, want), modeltest.Bytes(t, ck.transpose(src, rows, columns))), shape)
	}
}

// FuzzApply takes tensors as five bytes each: a name, a type, a rank and two dimensions.
func FuzzApply(f *testing.F) {
	names := slices.Concat(weightHelpers, []string{"weight", "scales", "biases", "g_idx", "weight_shape", "weight_g_idx", "up_blocks", "up_scales"})
	types := []convert.DType{convert.Int32, convert.Float16, convert.Uint32, convert.Uint8, convert.Int8, convert.Float8E4M3FN, convert.Int64}
	index := func(name string) byte { return byte(slices.Index(names, name)) }
	packed := []byte{index("qweight"), 0, 2, 4, 8, index("qzeros"), 0, 2, 1, 1, index("scales"), 1, 2, 1, 8}
	f.Add(`{"quant_method": "gptq", "bits": 4, "dynamic": {"a": {}}}`, packed)
	f.Add(`{"quant_method": "awq", "group_size": 32, "version": "gemv"}`, packed)
	f.Add(`{"quant_method": "fp8", "weight_block_size": [2, 3]}`, []byte{index("weight"), 5, 2, 4, 8, index("weight_scale"), 1, 2, 2, 3})
	f.Add(`{"bits": 4, "group_size": 8}`, []byte{index("weight"), 2, 2, 4, 2, index("scales"), 1, 2, 4, 2, index("biases"), 1, 2, 4, 2})
	f.Add(compressedSettings(`"type": "float", "num_bits": 4, "group_size": 4`), []byte{index("weight_packed"), 3, 2, 4, 4, index("weight_scale"), 3, 2, 4, 2})
	f.Add("", []byte{index("up_blocks"), 3, 3, 2, 16, index("up_scales"), 3, 2, 2, 2})
	f.Fuzz(func(t *testing.T, settings string, tensors []byte) {
		c := quantized(settings)
		for ; len(tensors) >= 5; tensors = tensors[5:] {
			shape := []int64{2, int64(tensors[3] % 40), int64(tensors[4] % 40)}[3-tensors[2]%4:]
			c.Tensors = append(c.Tensors, modeltest.Random("a."+names[int(tensors[0])%len(names)], types[int(tensors[1])%len(types)], shape...))
		}
		if c.Validate() != nil {
			return
		}
		if plain, err := apply(t, c); err == nil {
			require.NoError(t, plain.Validate())
			for _, tensor := range plain.Tensors {
				if _, err := mmapio.ReadAll(tensor.Data()); err != nil {
					require.ErrorIs(t, err, mmapio.ErrCorrupt)
				}
			}
		}
	})
}
