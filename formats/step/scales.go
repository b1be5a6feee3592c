package step

import (
	"ztfs/convert"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
)

// Quantization is what a model says of the weights that it keeps as codes and scales.
type Quantization = quant.Quantization

// DetectQuantization reads no tensor data.
func DetectQuantization(m *model.Model) Quantization { return quant.Detect(m) }

func isMinifloat(t convert.DType) bool {
	return t.Kind() == convert.KindFloat && t.Block().Bytes <= t.Block().Elements
}

// widens reports whether to holds every value of from.
func widens(from, to convert.DType) bool {
	switch to {
	case convert.Float64:
		return true
	case convert.Float32:
		return from != convert.Float64
	case convert.BFloat16, convert.Float16:
		return isMinifloat(from) && (from != convert.Float8E8M0FNU || to == convert.BFloat16)
	}
	return false
}

// ReportUnappliedScales warns of the weights of c that were converted without their scales.
func ReportUnappliedScales(c *model.Model, notices *model.Notices) {
	var names []string
	for _, t := range c.Tensors {
		if t.UnappliedScale != "" {
			names = append(names, t.Name)
		}
	}
	notices.AddAbout("FP8 weights were converted without applying their scale tensors: %s; "+
		"multiply by those before use, or take them from .dequant/", names...)
}
