package step

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var dequantStep = &Step{
	Flag: "dequant", View: ".dequant",
	Help:  "give quantized weights their true values, as float32",
	parse: func([]string) (function, error) { return dequantize, nil },
	// Codes and their scales differ in shape, so the same slice of both no longer pairs them.
	beforeCut: func(m *model.Model, env Env) (*model.Model, error) { return quant.Apply(m, env.Cache) },
}

// dequantize applies the scales that lie in other tensors, and then decodes the types that hold their own.
func dequantize(c *model.Model, env Env) (*model.Model, error) {
	c, err := quant.Apply(c, env.Cache)
	if err != nil {
		return nil, err
	}
	_, statesType := c.Metadata.Find("general.file_type")
	restate := statesType && slices.ContainsFunc(c.Tensors, isEncoded)
	c = mapTensors(c, func(t *model.Tensor) *model.Tensor {
		if !isEncoded(t) {
			return t
		}
		plain := tensorAs(t, convert.Float32, nil)
		if isEncoded(plain) && err == nil {
			err = fmt.Errorf("tensor %q: ztfs cannot decode %s; load the model with its own library and save it unquantized", t.Name, cmp.Or(t.Layout, string(t.DType())))
		}
		return plain
	})
	if restate {
		c.Metadata = gguf.WithFileType(c.Metadata, convert.Float32)
	}
	return c, mmapio.Mark(errors.ErrUnsupported, err)
}

// isEncoded reports whether t is in a quantized layout or type, counting floats of a byte or less.
func isEncoded(t *model.Tensor) bool {
	kind := t.DType().Kind()
	return !t.Plain() && !t.Sparse() || kind == convert.KindQuantized || kind == convert.KindUnknown || isMinifloat(t.DType())
}
