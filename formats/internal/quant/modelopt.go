package quant

import (
	"cmp"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
)

var nvfp4Block = block{1, 16}

func checkModelOpt(s settings) error {
	algorithm := cmp.Or(s.text("quant_algo"), s.object("quantization").text("quant_algo"))
	return oneOf("quant_algo", algorithm, "fp8", "fp8_per_channel_per_token", "nvfp4", "w4a16_nvfp4", "mixed_precision")
}

// modelOpt reads NVIDIA's FP8, and its NVFP4, whose second scale multiplies.
func modelOpt(l *layer) (*model.Tensor, error) {
	t := l.codes
	if t.DType() != convert.Uint8 || l.tensors[t.Name+"_scale"] == nil {
		return fp8(l)
	}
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

// ggmlNVFP4 applies the second scale, for which ggml's blocks have no room.
func ggmlNVFP4(l *layer) (*model.Tensor, error) {
	if l.codes.DType() != convert.NVFP4 || leafOf(l.codes.Name) != "weight" {
		return nil, nil
	}
	if second := l.take(l.sibling("scale")); second != nil {
		return l.scaleFloats(l.codes, second)
	}
	return nil, nil
}
