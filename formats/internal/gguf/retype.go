package gguf

import (
	"cmp"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
)

const (
	fileTypeKey            = "general.file_type"
	quantizationVersionKey = "general.quantization_version"
	quantizationVersion    = 2
)

// fileTypes holds llama.cpp's number for a model that is mostly of one type.
// Where it has only numbers for mixes, a type takes that of the smallest.
var fileTypes = map[convert.DType]int64{
	convert.Float32: 0, convert.Float16: 1, convert.BFloat16: 32, convert.Float8E4M3FN: 42,
	convert.Q4_0: 2, convert.Q4_1: 3, convert.Q8_0: 7, convert.Q5_0: 8, convert.Q5_1: 9,
	convert.Q2K: 10, convert.Q3K: 11, convert.Q4K: 14, convert.Q5K: 16, convert.Q6K: 18,
	convert.IQ4NL: 25, convert.IQ4XS: 30, convert.MXFP4: 38,
	convert.IQ1S: 24, convert.IQ1M: 31, convert.IQ2XXS: 19, convert.IQ2XS: 20, convert.IQ2S: 29,
	convert.IQ3XXS: 23, convert.IQ3S: 26, convert.TQ1_0: 36, convert.TQ2_0: 37, convert.Q1_0: 40, convert.Q2_0: 41,
}

// smallBlocks holds the type that llama-quantize takes when rows do not fill a type's own blocks.
var smallBlocks = map[convert.DType]convert.DType{
	convert.Q2K: convert.Q4_0, convert.Q3K: convert.Q4_0, convert.Q4K: convert.Q5_0,
	convert.Q5K: convert.Q5_1, convert.Q6K: convert.Q8_0, convert.IQ4XS: convert.IQ4NL,
	convert.IQ1S: convert.IQ4NL, convert.IQ1M: convert.IQ4NL,
	convert.IQ3XXS: convert.IQ4NL, convert.IQ3S: convert.IQ4NL,
	convert.IQ2XXS: convert.IQ4NL, convert.IQ2XS: convert.IQ4NL, convert.IQ2S: convert.IQ4NL,
	convert.TQ1_0: convert.Q4_0, convert.TQ2_0: convert.Q4_0, convert.Q1_0: convert.Q4_0, convert.Q2_0: convert.Q4_0,
}

// Retyping is a request to change a model's types.
type Retyping struct {
	// Plain is the type or the mix of the tensors that have no type of their own. If it is empty, they keep theirs.
	Plain convert.DType
	// Own holds the types that the user gave to single tensors.
	Own map[*model.Tensor]convert.DType
	// LabelFrom, if it has a file type, is the metadata of the model whose types are copied.
	LabelFrom model.Metadata
	// Weighed says that there is an importance matrix, which some mixes allow for.
	Weighed bool
	// Convert returns t with its values as type to, or t itself if it cannot have that type.
	Convert func(t *model.Tensor, to convert.DType) *model.Tensor
	Notices *model.Notices
}

// Retype converts c as llama-quantize would, and makes the keys say so.
func Retype(c *model.Container, r Retyping) (*model.Container, error) {
	architecture := architectureOf(c.Metadata)
	var mixed *mix
	if MeansMix(r.Plain, c) {
		if architecture == "" {
			return nil, fmt.Errorf("the mix %s goes by llama.cpp's tensor names, "+
				"and this model names no architecture; add --for llama.cpp, "+
				"or give every matrix one type with --dtype %s", r.Plain, mixes[r.Plain].base)
		}
		name := cmp.Or(mediumMixes[r.Plain], r.Plain)
		mixed = &mix{outline: outlineOf(c), name: name, base: mixes[name].base, weighed: r.Weighed}
	}
	result := c.WithTensors(slices.Clone(c.Tensors))
	var changed, reached bool
	var enlarged []string
	for i, t := range c.Tensors {
		wanted := cmp.Or(r.Own[t], r.Plain)
		if wanted == "" {
			continue
		}
		if spared(t, architecture) {
			result.Tensors[i] = r.Convert(t, wideType(t, wanted, architecture))
			continue
		}
		inMix := mixed != nil && r.Own[t] == ""
		if inMix {
			wanted = mixed.typeOf(t)
		}
		fitted := fittingType(t, wanted, architecture, inMix)
		result.Tensors[i] = r.Convert(t, fitted)
		if result.Tensors[i].DType() == fitted {
			changed, reached = changed || t.DType() != fitted, true
			if fitted != wanted {
				enlarged = append(enlarged, t.Name)
			}
		}
	}
	r.Notices.AddAbout("rows that do not fill a type's blocks get a larger type, as in llama-quantize: %s", enlarged...)

	_, stated := c.Metadata.Find(fileTypeKey)
	copied, copies := r.LabelFrom.Get(fileTypeKey).(int64)
	switch relabel := stated && reached || architecture != "" && changed; {
	case relabel && copies:
		result.Metadata = withLabel(c.Metadata, copied, mainType(result).Kind() == convert.KindQuantized)
	case relabel && mixed != nil:
		result.Metadata = withLabel(c.Metadata, mixes[mixed.name].fileType, true)
	case relabel && r.Plain != "" && len(r.Own) == 0:
		result.Metadata = WithFileType(c.Metadata, r.Plain)
	case relabel && (!stated || mainType(result) != mainType(c)):
		result.Metadata = WithFileType(c.Metadata, mainType(result))
	}
	return result, nil
}

// fittingType returns wanted, or what takes its place if the rows of t do not fill its blocks.
func fittingType(t *model.Tensor, wanted convert.DType, architecture string, inMix bool) convert.DType {
	small := smallBlocks[wanted]
	switch {
	case fits(t, wanted) || architecture == "":
		return wanted
	case small != "" && fits(t, small) && !isDiffusion(architecture):
		return small
	case inMix:
		return convert.Float16
	}
	return wanted
}

func fits(t *model.Tensor, dtype convert.DType) bool {
	_, err := dtype.Size(t.Shape)
	return err == nil
}

// mainType returns the type that most of the matrices' elements have.
func mainType(c *model.Container) convert.DType {
	main, counts := convert.DType(""), map[convert.DType]int64{}
	for _, t := range c.Tensors {
		if len(t.Shape) < 2 {
			continue
		}
		counts[t.DType()] += t.Elements()
		if counts[t.DType()] > counts[main] {
			main = t.DType()
		}
	}
	return main
}

// WithFileType returns m with the keys that say that the model is mostly of a type.
func WithFileType(m model.Metadata, to convert.DType) model.Metadata {
	fileType, known := fileTypes[to]
	if !known {
		return m.Without(fileTypeKey)
	}
	return withLabel(m, fileType, to.Kind() == convert.KindQuantized)
}

func withLabel(m model.Metadata, fileType int64, quantized bool) model.Metadata {
	m = m.With(model.Entry{Key: fileTypeKey, Value: fileType, Type: "uint32"})
	if quantized {
		m = m.With(model.Entry{Key: quantizationVersionKey, Value: int64(quantizationVersion), Type: "uint32"})
	}
	return m
}
