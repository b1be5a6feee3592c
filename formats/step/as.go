package step

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// AsOptions adjust [As].
type AsOptions struct {
	// SpareVectors makes tensors of rank below 2 at least float32 and never narrows
	// them, because llama.cpp aborts on 16-bit norms.
	SpareVectors bool
	// OnOverflow, if set, is told when a read has turned finite values into
	// infinities or NaN. Reads are concurrent, and a value read twice counts twice.
	OnOverflow func(tensor string, count int)
}

// As shows every float and quantized tensor, and the values of every sparse one,
// as type t, which is one of [convert.Targets]. A quantized t applies to tensors
// of rank 2 or more whose rows fill whole blocks. Other tensors pass through.
func As(c *model.Container, t convert.DType, options AsOptions) *model.Container {
	return mapTensors(c, func(tensor *model.Tensor) *model.Tensor { return tensorAs(tensor, t, options) })
}

func tensorAs(t *model.Tensor, to convert.DType, options AsOptions) *model.Tensor {
	if options.SpareVectors && len(t.Shape) < 2 && to != convert.Float64 {
		if t.DType() == convert.Float64 {
			return t
		}
		to = convert.Float32
	}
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
	if options.OnOverflow != nil {
		onOverflow = func(count int) { options.OnOverflow(t.Name, count) }
	}
	part, ok := partAs(source.Parts[0], shape, to, onOverflow)
	if !ok {
		return t
	}
	changed := *source
	changed.Parts = slices.Clone(source.Parts)
	changed.Parts[0] = part
	return &changed
}

// partAs converts an array of the given shape, if it can be converted.
func partAs(part model.Part, shape []int64, to convert.DType, onOverflow func(int)) (model.Part, bool) {
	converter, ok := convert.New(part.DType, to)
	if !ok {
		return part, false
	}
	size, err := to.Size(shape)
	if err != nil {
		return part, false
	}
	c := &conversion{converter: converter, src: part.Data, onOverflow: onOverflow}
	_, c.srcStep, c.dstStep = converter.Step()
	return model.Part{Role: part.Role, DType: to, Data: computed(size, int64(c.dstStep), c.fill, part)}, true
}

type conversion struct {
	converter        *convert.Converter
	src              mmapio.Source
	srcStep, dstStep int
	onOverflow       func(count int)
}

func (c *conversion) fill(dst []byte, step int64) error {
	buffer := scratches.Get().(*scratch)
	defer scratches.Put(buffer)
	for len(dst) > 0 {
		steps := min(len(dst)/c.dstStep, scratchBytes/c.srcStep)
		in, out := buffer[:steps*c.srcStep], dst[:steps*c.dstStep]
		if err := mmapio.ReadFull(c.src, in, step*int64(c.srcStep)); err != nil {
			return err
		}
		c.converter.Convert(out, in)
		if c.onOverflow != nil {
			if count := c.converter.Overflows(out, in); count > 0 {
				c.onOverflow(count)
			}
		}
		dst, step = dst[len(out):], step+int64(steps)
	}
	return nil
}

// UnappliedScales names the FP8 tensors that [As] converts to t and that have a
// scale tensor beside them, which it does not multiply them by.
func UnappliedScales(c *model.Container, t convert.DType) []string {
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
		if scaled && tensorAs(tensor, t, AsOptions{}) != tensor {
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
		return "", fmt.Errorf("ztfs does not convert to %q; use one of %s", spelling, strings.Join(TargetNames(), ", "))
	}
	return dtype, nil
}

// TargetNames lists what [ParseTarget] takes.
func TargetNames() (names []string) {
	for _, dtype := range convert.Targets() {
		names = append(names, string(dtype))
	}
	return names
}
