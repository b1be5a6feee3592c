package gguf

import (
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
)

const (
	fileTypeKey            = "general.file_type"
	quantizationVersionKey = "general.quantization_version"
	quantizationVersion    = 2
)

// fileTypes holds llama.cpp's number for a model that is mostly of one type, or of a mix.
// It has none for a pure q3_k, q4_k or q5_k, so those take that of the smallest mix.
var fileTypes = map[convert.DType]int64{
	convert.Float32: 0, convert.Float16: 1, convert.BFloat16: 32,
	convert.Q4_0: 2, convert.Q4_1: 3, convert.Q8_0: 7, convert.Q5_0: 8, convert.Q5_1: 9,
	convert.Q2K: 10, convert.Q3K: 11, convert.Q4K: 14, convert.Q5K: 16, convert.Q6K: 18,
	convert.IQ4NL: 25, convert.IQ4XS: 30, convert.MXFP4: 38,
	q3KM: 12, q4KS: 14, q4KM: 15, q5KS: 16, q5KM: 17,
}

// smallBlocks holds the type that llama-quantize takes when rows do not fill blocks of 256.
var smallBlocks = map[convert.DType]convert.DType{
	convert.Q2K: convert.Q4_0, convert.Q3K: convert.Q4_0, convert.Q4K: convert.Q5_0,
	convert.Q5K: convert.Q5_1, convert.Q6K: convert.Q8_0, convert.IQ4XS: convert.IQ4NL,
}

// retype converts c to a type or a mix as llama-quantize would, and makes the keys say so.
func retype(c *model.Container, to convert.DType, as model.Converter, notices *model.Notices) *model.Container {
	architecture, mix := architectureOf(c.Metadata), newMix(c, to)
	if mix != nil && architecture == "" {
		notices.Addf("%s goes by llama.cpp's tensor names, and this model names no architecture; add --for llama.cpp", to)
	}
	result := c.WithTensors(slices.Clone(c.Tensors))
	var changed, reached bool
	var demoted []string
	for i, t := range c.Tensors {
		if spared(t, architecture) {
			result.Tensors[i] = as(t, wideType(t, to, architecture))
			continue
		}
		chosen := to
		if mix != nil {
			chosen = mix.typeOf(t)
		}
		fitted := chosen
		if small := smallBlocks[chosen]; small != "" && !fits(t, chosen) && (mix != nil || architecture != "") {
			fitted = small
		}
		if mix != nil && !fits(t, fitted) {
			fitted = convert.Float16
		}
		result.Tensors[i] = as(t, fitted)
		if result.Tensors[i].DType() == fitted {
			changed, reached = changed || t.DType() != fitted, true
			if fitted != chosen {
				demoted = append(demoted, t.Name)
			}
		}
	}
	notices.AddAbout("rows that are no multiple of 256 get a larger type, as in llama-quantize: %s", demoted...)
	if _, stated := c.Metadata.Find(fileTypeKey); stated && reached || architecture != "" && changed {
		result.Metadata = WithFileType(c.Metadata, to)
	}
	return result
}

func fits(t *model.Tensor, dtype convert.DType) bool {
	_, err := dtype.Size(t.Shape)
	return err == nil
}

// WithFileType returns m with the keys that say that the model is mostly of a type, or of a mix.
func WithFileType(m model.Metadata, to convert.DType) model.Metadata {
	fileType, known := fileTypes[to]
	if !known {
		return m.Without(fileTypeKey)
	}
	m = m.With(model.Entry{Key: fileTypeKey, Value: fileType, Type: "uint32"})
	if to.Kind() != convert.KindFloat {
		m = m.With(model.Entry{Key: quantizationVersionKey, Value: int64(quantizationVersion), Type: "uint32"})
	}
	return m
}
