package quant

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
)

// Quantization is what a model's settings, names and types say of the weights that it keeps as codes and scales.
// It also covers lone files, and schemes that ztfs cannot decode.
type Quantization struct {
	// Method names the scheme. It is empty for a model that has no such weights, and no settings for them.
	Method string
	// Described says that settings or metadata describe the weights, and would be false if only some were decoded.
	Described bool
	// ForTransformers says that config.json tells transformers which quantizer to load the model with.
	ForTransformers bool
	// Weights holds the names that [Apply] would give those weights.
	Weights map[string]bool
	// Codes gives that name for each tensor whose own values are not the weight's.
	Codes map[*model.Tensor]string
	// Helpers gives the codes that each scale, zero point or codebook belongs to.
	Helpers map[*model.Tensor]*model.Tensor
}

// unnamed is the Method of a model whose tensors show that it is quantized, but not how.
const unnamed = "an unnamed scheme"

// Detect reads the settings, and no tensor data. If it cannot read them, it goes by the tensors alone.
func Detect(m *model.Model) Quantization {
	q := Quantization{
		Weights: map[string]bool{}, Codes: map[*model.Tensor]string{}, Helpers: map[*model.Tensor]*model.Tensor{},
	}
	q.findPairs(m)
	s := q.settingsOf(m)
	_, hasComfyMetadata := m.Metadata.Find(comfyMetadata)
	q.Method = cmp.Or(s.method, q.Method)
	q.Described = s.method != unconfigured || hasComfyMetadata
	// MLX writes a quantization_config too, which transformers cannot follow.
	q.ForTransformers = s.file == model.ConfigFile && s.method != "mlx" &&
		(s.text("quant_method") != "" || s.method == "bitsandbytes")

	rotated := rotationKey(m) != ""
	if rotated {
		q.Method = "a rotation"
	}
	for _, t := range m.Tensors {
		isMatrix := t.Plain() && len(t.Shape) >= 2 && q.Helpers[t] == nil
		if holdsCodes(t) || isMatrix && (rotated || s.method != unconfigured && isNarrowFloat(t)) {
			q.Codes[t] = weightOf(t.Name)
		}
		if weight, ok := helpedWeight(t.Name); ok {
			q.Weights[weight] = true
		}
	}
	for _, weight := range q.Codes {
		q.Weights[weight] = true
	}
	return q
}

// findPairs finds the codes that have helpers, or had them before a filter or a rename.
func (q *Quantization) findPairs(m *model.Model) {
	tensors := model.ByName(m.Tensors)
	for _, t := range m.Tensors {
		if leafOf(t.Name) == comfyMarker { // Its type is its message.
			q.Helpers[t], q.Method = t, "ComfyUI"
		}
		if codes := codesOf(m, t, tensors); codes != nil {
			q.Helpers[t], q.Codes[codes] = codes, weightOf(codes.Name)
			q.Method = cmp.Or(q.Method, methodOf(codes, t))
		}
	}
	for _, name := range lostNames(m) {
		weight, ok := helpedWeight(name)
		if codes := tensors[weight]; ok && codes != nil && !isWideFloat(codes) {
			q.Codes[codes], q.Method = weight, cmp.Or(q.Method, unnamed)
		}
	}
}

// settingsOf does not look beside a file of plain floats: that takes requests, and finds another model's settings.
func (q *Quantization) settingsOf(m *model.Model) settings {
	mayBeCodes := func(t *model.Tensor) bool {
		_, helps := helpedWeight(t.Name)
		return helps || len(t.Shape) >= 2 && (isNarrowFloat(t) || isInteger(t) && t.DType() != convert.Int64)
	}
	if m.Beside != nil && q.Method == "" && !slices.ContainsFunc(m.Tensors, mayBeCodes) {
		alone := *m
		alone.Beside = nil
		m = &alone
	}
	s, _ := readSettings(m)
	return s
}

// methodOf guesses the scheme from the names of codes and one of their helpers.
func methodOf(codes, helper *model.Tensor) string {
	switch leaf := leafOf(helper.Name); {
	case strings.HasSuffix(codes.Name, "qdata") || strings.Contains(codes.Name, ".tensor_impl."):
		return "torchao"
	case strings.HasSuffix(codes.Name, "._data"):
		return "quanto"
	case leaf == "SCB" || strings.HasSuffix(leaf, "absmax") || strings.HasSuffix(leaf, "quant_map"):
		return "bitsandbytes"
	case isNarrowFloat(codes):
		return "fp8"
	}
	return unnamed
}

// lostNames returns the source's names of the tensors that were dropped or renamed.
func lostNames(m *model.Model) []string {
	return slices.AppendSeq(slices.Clone(m.Dropped), maps.Values(m.Renamed))
}

// codesNames are what quantizers call the codes of a module's weight.
var codesNames = []string{
	"weight", "qweight", "q_weight", "weight_packed", "codes", "W_q",
	"qdata", "_data", "_data._data", "int_data", "float8_data",
}

// weightOf returns the name of the weight that has the given codes.
func weightOf(codes string) string {
	if name, ok := torchaoWeight(codes); ok {
		return name
	}
	if leaf := leafOf(codes); leaf == "qweight" || leaf == "q_weight" || leaf == "codes" || leaf == "W_q" {
		return moduleOf(codes) + "weight"
	}
	for _, suffix := range []string{"_packed", "_blocks", "._data", "._data"} {
		codes = strings.TrimSuffix(codes, suffix)
	}
	return codes
}

// helperWords are in the last part of the name of a scale, a zero point or a codebook.
var helperWords = []string{
	"scale", "zero", "absmax", "quant_map", "codebook", "biases", "SCB", "_offset", "_shift", comfyLayerMarker,
}

// codesOf returns the codes, among some tensors of m, that t is a helper of, or nil.
func codesOf(m *model.Model, t *model.Tensor, tensors map[string]*model.Tensor) *model.Tensor {
	module, leaf := moduleOf(t.Name), leafOf(t.Name)
	if !slices.ContainsFunc(helperWords, func(word string) bool { return strings.Contains(leaf, word) }) {
		return nil
	}
	// Other names, such as "scale", are also those of the ordinary neighbours of ordinary weights.
	certain := strings.HasSuffix(leaf, "_scale_inv") || leaf == "scale_weight" || strings.HasSuffix(module, "weight.")
	stem, _, _ := strings.Cut(leaf, "_scale")
	names := []string{stem, strings.TrimSuffix(stem, "_weight"), stem + "_blocks", stem + "_packed", stem + "_qdata"}
	for _, name := range slices.Concat(names, codesNames) {
		codes := tensors[module+name]
		switch {
		case codes == nil || codes == t || !codes.Plain():
		case leaf == "scale" && isGGUFScale(m, codes, t), certain:
			return codes
		case leaf == "scale" && m.Architecture() != "":
		case len(codes.Shape) >= 2 && (isNarrowFloat(codes) || isInteger(codes)):
			return codes
		}
	}
	if certain {
		return tensors[parentOf(t.Name)]
	}
	return nil
}

// weightHelpers are names that only quantized checkpoints use, as what follows the module's name.
var weightHelpers = []string{
	"qweight", "qzeros", "W_q", "trellis", "SCB", "scale_weight", "qscale_weight", "pre_quant_scale",
	"weight_packed", "weight_scale", "weight_scale_inv", "weight_scale_2", "weight_global_scale", "weight_zero_point",
	"weight.absmax", "weight._data", "weight._scale", "weight.qdata", "_weight_qdata", "_weight_scale",
}

// helpedWeight returns the name of the weight that the tensor called name helps to make, if it does.
func helpedWeight(name string) (string, bool) {
	for _, helper := range weightHelpers {
		if module, ok := strings.CutSuffix(name, helper); ok && module == moduleOf(module) {
			return module + "weight", true
		}
	}
	return strings.CutSuffix(name, "_scale_inv")
}

// holdsCodes reports whether t is, by its name and type, the integers of a quantized weight.
func holdsCodes(t *model.Tensor) bool {
	leaf := leafOf(t.Name)
	return t.Plain() && isInteger(t) && t.DType() != convert.Int64 && len(t.Shape) >= 2 &&
		(leaf == "weight" || leaf == "codes" || strings.HasSuffix(leaf, "blocks"))
}
