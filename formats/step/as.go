package step

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
)

var asStep = &Step{
	Flag: "dtype", View: ".as", Argument: "T", Example: "float32", Choices: targetNames,
	Help:            "convert float and quantized tensors to T",
	dependsOnFormat: true,
	parse: func(arguments []string) (function, error) {
		to, err := ParseTarget(arguments[0])
		return func(c *model.Container, env Env) (*model.Container, error) { return As(c, to, env), nil }, err
	},
}

// As shows every float and quantized tensor, and the values of every sparse one,
// as type to, which is one of [convert.Targets]. A quantized type applies to tensors
// of rank 2 or more whose rows fill whole blocks. Other tensors pass through.
func As(c *model.Container, to convert.DType, env Env) *model.Container {
	typeOf := func(_ *model.Tensor, wanted convert.DType) convert.DType { return wanted }
	if env.format != nil {
		typeOf = env.format.StoredType(c)
	}
	env.Notices.AddAbout("FP8 weights were converted without applying their scale tensors: %s; multiply by those before use",
		unappliedScales(c, to)...)
	return mapTensors(c, func(t *model.Tensor) *model.Tensor { return tensorAs(t, typeOf(t, to), env.Notices) })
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

// unappliedScales names the FP8 tensors that [As] converts to t and that have a
// scale tensor beside them, which it does not multiply them by.
func unappliedScales(c *model.Container, t convert.DType) []string {
	present := make(map[string]bool, len(c.Tensors))
	for _, tensor := range c.Tensors {
		present[tensor.Name] = true
	}
	var names []string
	for _, tensor := range c.Tensors {
		if !tensor.Plain() || !strings.HasPrefix(string(tensor.DType()), "float8_") {
			continue
		}
		scaled := slices.ContainsFunc(scaleNames(tensor.Name), func(name string) bool { return present[name] })
		if scaled && tensorAs(tensor, t, nil) != tensor {
			names = append(names, tensor.Name)
		}
	}
	return names
}

// scaleNames returns the names that checkpoints give to the scale of a weight.
func scaleNames(weight string) []string {
	module := weight[:strings.LastIndexByte(weight, '.')+1]
	names := []string{weight + "_scale", weight + "_scale_inv", weight + "_scales", weight + ".scale"}
	if weight == module+"weight" {
		names = append(names, module+"scale", module+"scales", module+"scale_weight")
	}
	return names
}

// ParseTarget reads the T of .as/T/ and of --dtype.
func ParseTarget(spelling string) (convert.DType, error) {
	dtype, err := convert.Parse(spelling)
	if err != nil || !slices.Contains(convert.Targets(), dtype) {
		return "", fmt.Errorf("ztfs does not convert to %q; use one of %s", spelling, strings.Join(targetNames(), ", "))
	}
	return dtype, nil
}

func targetNames() (names []string) {
	for _, dtype := range convert.Targets() {
		names = append(names, string(dtype))
	}
	return names
}
