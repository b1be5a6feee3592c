package quant

import (
	"strings"

	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
)

// quantoKeys are all harmless: the tensors' types say what they are.
const quantoKeys keys = `weights weights_dtype activations`

// quanto reads X._data, of int8 or FP8, and X._scale.
func quanto(l *layer) (*model.Tensor, error) {
	name, ok := strings.CutSuffix(l.codes.Name, "._data")
	if !ok {
		return nil, nil
	}
	if leafOf(name) == "_data" {
		return nil, unsupported("Quanto does not save the shape of a weight of 2 or 4 bits")
	}
	scale, err := l.need(name + "._scale")
	if err != nil {
		return nil, err
	}
	weight, err := l.scaleFloats(vector.Multiply, l.codes, scale)
	if err != nil {
		return nil, err
	}
	weight.Name = name
	return weight, nil
}
