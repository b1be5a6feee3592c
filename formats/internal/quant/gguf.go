package quant

import (
	"regexp"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
)

// ggufScaled applies X.scale, by which llama.cpp multiplies X.weight whatever its type.
func ggufScaled(l *layer) (*model.Tensor, error) {
	scale := l.tensors[l.sibling("scale")]
	if scale == nil || !isGGUFScale(l.model, l.codes, scale) {
		return nil, nil
	}
	return l.scaleFloats(vector.Multiply, l.codes, l.take(scale.Name))
}

// isGGUFScale tells a scale for the weight, or for each of its experts, from a parameter of the same name.
func isGGUFScale(m *model.Model, weight, scale *model.Tensor) bool {
	isBlocks := weight.DType().Kind() == convert.KindQuantized
	if leafOf(weight.Name) != "weight" || len(weight.Shape) < 2 || m.Architecture() == "" && !isBlocks {
		return false
	}
	// Gemma 4 has learned scales for its router's input, and for the output of each expert.
	switch module := leafOf(parentOf(weight.Name)); {
	case module == "ffn_gate_inp":
		return false
	case module == "ffn_down_exps" && strings.HasPrefix(m.Architecture(), "gemma4"):
		return weight.DType() == convert.NVFP4
	}
	count := product(scale.Shape)
	return count == 1 || len(weight.Shape) == 3 && count == weight.Shape[0]
}

// rotationKeys are llama.cpp's prism.hadamard.*, and any that other writers name alike.
var rotationKeys = regexp.MustCompile(`^prism\.|hadamard|convrot|(^|\.)rotation(\.|$)`)

// rotationKey returns a key of a GGUF which says that its weights were rotated, or "".
func rotationKey(m *model.Model) string {
	if m.Architecture() == "" {
		return ""
	}
	for _, entry := range m.Metadata {
		if rotationKeys.MatchString(entry.Key) {
			return entry.Key
		}
	}
	return ""
}
