package step

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
)

var asStep = &Step{
	Flag: "dtype", View: ".as", Argument: "T", Example: "float32", Choices: targetNames,
	Help:            "convert float and quantized tensors to T, a type or a mix such as q4_k_m",
	dependsOnFormat: true,
	parse: func(arguments []string) (function, error) {
		to, err := ParseTarget(arguments[0])
		return func(c *model.Model, env Env) (*model.Model, error) { return As(c, to, env), nil }, err
	},
}

// As shows every float and quantized tensor, and the values of every sparse one, as type to,
// which [ParseTarget] returned. A quantized type applies to tensors of rank 2 or more whose rows
// fill whole blocks. Other tensors pass through, and what makes up a quantized weight is never narrowed.
func As(c *model.Model, to convert.DType, env Env) *model.Model {
	helpers, scales := quant.Detect(c).Helpers, map[*model.Tensor]string{}
	for helper, codes := range helpers {
		if !strings.Contains(helper.Name, "put_scale") && !strings.HasSuffix(helper.Name, "_input") {
			scales[codes] = max(scales[codes], helper.Name)
		}
	}
	var kept []string
	as := func(t *model.Tensor, to convert.DType) *model.Tensor {
		if helpers[t] != nil {
			kept = append(kept, t.Name)
		}
		if strings.Contains(scales[t], ".weight.") || helpers[t] != nil && !widens(t.DType(), to) {
			return t
		}
		converted := tensorAs(t, to, env.Notices)
		if converted != t && t.Plain() && isMinifloat(t.DType()) {
			converted.UnappliedScale = cmp.Or(scales[t], t.UnappliedScale)
		}
		return converted
	}
	format := env.format
	if slices.Contains(gguf.Mixes(), to) {
		format = gguf.Format
	}
	if format != nil && format.Retype != nil {
		c = c.WithContainer(format.Retype(&c.Container, to, as, env.Notices))
	} else {
		c = mapTensors(c, func(t *model.Tensor) *model.Tensor { return as(t, to) })
	}
	ReportUnappliedScales(c, env.Notices)
	env.Notices.AddAbout("scales and other parts of quantized weights are neither applied nor narrowed: %s; "+
		"for the weights' values use .dequant/ or --dequant", kept...)
	return c
}

func tensorAs(t *model.Tensor, to convert.DType, notices *model.Notices) *model.Tensor {
	source, shape := t, t.Shape
	switch {
	case isSparse(t):
		shape = []int64{countValues(t)}
	case !t.Plain():
		grouped, ok := parseGrouped(t)
		if !ok {
			return t
		}
		source = grouped.dequantize()
	}
	if to.Kind() == convert.KindQuantized && len(shape) < 2 {
		return t
	}
	if source.DType() == to {
		return source
	}
	var onOverflow func(int)
	if notices != nil {
		onOverflow = func(int) {
			notices.AddAbout("finite values too large for "+string(to)+" became infinities or NaN in: %s; a wider type would keep them", t.Name)
		}
	}
	part, ok := compute.As(source.Parts[0], shape, to, onOverflow)
	if !ok {
		return t
	}
	changed := *source
	changed.Parts = slices.Clone(source.Parts)
	changed.Parts[0] = part
	return &changed
}

// ParseTarget reads the T of .as/T/ and of --dtype: one of [convert.Targets], or the name of one of llama.cpp's mixes.
func ParseTarget(spelling string) (convert.DType, error) {
	dtype, err := convert.Parse(spelling)
	if err != nil {
		dtype = convert.DType(strings.ToLower(strings.TrimSpace(spelling)))
	}
	if !slices.Contains(targetNames(), string(dtype)) {
		return "", fmt.Errorf("ztfs does not convert to %q; use one of %s", spelling, strings.Join(targetNames(), ", "))
	}
	return dtype, nil
}

func targetNames() (names []string) {
	for _, dtype := range slices.Concat(convert.Targets(), gguf.Mixes()) {
		names = append(names, string(dtype))
	}
	return names
}
