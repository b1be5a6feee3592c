package quant

import (
	"cmp"
	"regexp"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
)

// Quantization is what a model's settings, names and types say of the weights that it keeps as codes and scales.
// It also covers lone files, and schemes that ztfs cannot decode.
type Quantization struct {
	// Method names the scheme. It is empty for a model that has no such weights, and no settings for them.
	Method string
	// ForTransformers says that config.json tells transformers which quantizer to load the model with.
	ForTransformers bool
	// Weights holds the names that [Apply] would give those weights.
	Weights map[string]bool
	// Helpers gives the codes that each scale, zero point or codebook belongs to.
	Helpers map[*model.Tensor]*model.Tensor
}

// Detect reads the settings, and no tensor data. If it cannot read them, it goes by the tensors alone.
func Detect(m *model.Model) Quantization {
	s, _ := readSettings(m)
	q := Quantization{Method: s.method, Weights: map[string]bool{}, Helpers: map[*model.Tensor]*model.Tensor{}}
	// MLX writes a quantization_config too, which transformers cannot follow.
	q.ForTransformers = s.file == model.ConfigFile && s.method != "mlx" &&
		(s.text("quant_method") != "" || s.method == "bitsandbytes")
	tensors := byName(m.Tensors)
	for _, t := range m.Tensors {
		if weight, ok := helpedWeight(t.Name); ok {
			q.Weights[weight] = true
		} else if holdsCodes(t) {
			q.Weights[strings.TrimSuffix(t.Name, "_blocks")] = true
		}
		if codes := codesOf(t, tensors); codes != nil {
			q.Helpers[t] = codes
			q.Method = cmp.Or(q.Method, "an unnamed scheme")
		}
	}
	return q
}

// helperName matches the last part of the name of a scale, a zero point or a codebook.
var helperName = regexp.MustCompile(`scale|zero|absmax|quant_map|codebook|^biases$|^SCB$|_offset$`)

// codesOf returns the codes that t is a helper of, or nil.
func codesOf(t *model.Tensor, tensors map[string]*model.Tensor) *model.Tensor {
	module, leaf := moduleOf(t.Name), leafOf(t.Name)
	if leaf == comfyMarker {
		return t
	}
	if !helperName.MatchString(leaf) {
		return nil
	}
	// Other names, such as "scale", are also those of ordinary parameters.
	certain := strings.HasPrefix(leaf, "weight_scale") || leaf == "scale_weight" || strings.HasSuffix(module, "weight.")
	stem, _, _ := strings.Cut(leaf, "_scale")
	for _, name := range []string{
		module + stem, module + stem + "_blocks", strings.TrimSuffix(module, "."),
		module + "weight", module + "qweight", module + "weight_packed", module + "codes", module + "W_q",
	} {
		codes := tensors[name]
		if codes != nil && codes != t && (certain || !isWideFloat(codes) || codes.UnappliedScale != "") {
			return codes
		}
	}
	return nil
}

func isWideFloat(t *model.Tensor) bool {
	return t.DType().Kind() == convert.KindFloat && !isNarrowFloat(t)
}
