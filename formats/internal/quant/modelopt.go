package quant

import (
	"cmp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
)

var nvfp4Block = block{1, 16}

const modelOptKeys keys = `quant_algo quantization quantized_layers producer quant_library config_groups
	group_size has_zero_point pre_quant_scale
	kv_cache_quantized_layers kv_cache_schema_version kv_cache_deployment_supported`

func checkModelOpt(s settings) (err error) {
	inner := s.object("quantization") // hf_quant_config.json has the settings there.
	all := slices.Concat(s.object("quantized_layers").objects(), inner.object("quantized_layers").objects())
	for _, part := range append(all, s, inner) {
		err = cmp.Or(err, part.only(commonKeys+modelOptKeys), oneOf("quant_algo", part.text("quant_algo"),
			"fp8", "fp8_per_channel_per_token", "nvfp4", "w4a16_nvfp4", "mixed_precision"))
	}
	return err
}

// modelOpt reads NVIDIA's FP8, and its NVFP4, whose second scale multiplies.
func modelOpt(l *layer) (*model.Tensor, error) {
	decode := fp8
	if l.codes.DType() == convert.Uint8 && l.tensors[l.codes.Name+"_scale"] != nil {
		decode = modelOptNVFP4
	}
	weight, err := decode(l)
	if weight == nil || err != nil {
		return nil, err
	}
	return l.asTheModelHasIt(weight)
}

func modelOptNVFP4(l *layer) (*model.Tensor, error) {
	t := l.codes
	values, shape, err := unpackTensor(t, e2m1)
	if err != nil {
		return nil, err
	}
	scales, err := l.need(t.Name + "_scale")
	if err != nil {
		return nil, err
	}
	if scales.DType() != convert.Float8E4M3FN {
		return nil, misfit(scales, "NVFP4")
	}
	second, err := l.need(t.Name + "_scale_2")
	if err != nil {
		return nil, err
	}
	if scales, err = combine(scales, vector.Multiply, second); err != nil {
		return nil, err
	}
	if err := l.then(vector.Multiply, scales, shape, nvfp4Block); err != nil {
		return nil, err
	}
	return l.finish(t.Name, shape, values), nil
}
