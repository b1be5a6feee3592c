package quant

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// idleHelpers serve to quantize activations or the attention cache, and play no part in a weight.
var idleHelpers = regexp.MustCompile(`^(` +
	`(input|output|q|k|v|kv|prob)_(global_)?(scale|zero_point)|input_scale_ub|[kv]_bias|scale_input|qscale_act|` +
	`.*(activation|input)_scale|_amax|` + comfyLayerMarker + `)$`)

// decoded is what the schemes have made of a model.
type decoded struct {
	helpers map[*model.Tensor]bool
	// modules has the layers of each module, by its name and a dot.
	modules map[string][]*layer
	// scaledFP8 has the first parts of the names of FP8 weights that have scales, outside ComfyUI's files.
	scaledFP8 []string
	hasQuanto bool
}

func (d *decoded) add(l *layer) {
	if l.weight == nil {
		return
	}
	module := moduleOf(l.weight.Name)
	d.modules[module] = append(d.modules[module], l)
	for _, helper := range l.helpers {
		d.helpers[helper] = true
	}
	d.hasQuanto = d.hasQuanto || l.scheme.name == "Quanto"
	isComfys := l.scheme.name == "ComfyUI" || l.tensors[l.sibling("scale_weight")] != nil
	if part := componentOf(l.codes.Name); isNarrowFloat(l.codes) && !isComfys && !slices.Contains(d.scaledFP8, part) {
		d.scaledFP8 = append(d.scaledFP8, part)
	}
}

// componentOf returns the first part of a name, which tells the models of a bundle apart.
func componentOf(name string) string {
	component, _, _ := strings.Cut(name, ".")
	return component
}

// owner returns the layer whose weight a tensor lies beside or within, or nil.
func (d *decoded) owner(name string) *layer {
	module := moduleOf(name)
	if inner := leafOf(parentOf(name)); inner == "weight" || strings.HasSuffix(inner, "_quantizer") {
		module = moduleOf(parentOf(name))
	}
	for _, l := range d.modules[module] {
		if leafOf(l.weight.Name) == "weight" || strings.HasPrefix(name, l.weight.Name+"_") {
			return l
		}
	}
	return nil
}

// isIdle reports whether a tensor is a helper that the weights do not need. Most
// of those names are also those of ordinary parameters, in a model that is not quantized.
func (ck *checkpoint) isIdle(name string, done *decoded) bool {
	leaf := leafOf(name)
	switch {
	case leaf == comfyMarker || leaf == comfyLayerMarker:
		return true
	case ck.method == unconfigured && len(done.modules) == 0 || !idleHelpers.MatchString(leaf):
		return false
	case strings.HasSuffix(leaf, "_bias"): // ModelOpt's for the cache, unless it is the attention's own.
		return ck.method == "modelopt" && strings.HasSuffix(parentOf(name), "_proj")
	}
	return ck.method != unconfigured || done.hasQuanto || done.owner(name) != nil
}

// checkRest refuses what no scheme has taken and yet is part of a quantized weight.
func (ck *checkpoint) checkRest(rest []*model.Tensor, done *decoded) error {
	left := model.ByName(rest)
	for _, name := range lostNames(ck.model) {
		if weight, ok := helpedWeight(name); ok && left[weight] != nil {
			return fmt.Errorf("tensor %q: a filter or a rename has taken %q, which it needs; "+
				"give --dequant too, or put .dequant/ first", weight, name)
		}
	}
	for _, t := range rest {
		if err := ck.checkLeftover(t, left, done); err != nil {
			return formatkit.InTensor(t.Name, mmapio.Mark(errors.ErrUnsupported, err))
		}
	}
	return nil
}

func (ck *checkpoint) checkLeftover(t *model.Tensor, left map[string]*model.Tensor, done *decoded) error {
	const allShards = "give the model's folder, with all its shards"
	leaf := leafOf(t.Name)
	isBias := strings.HasSuffix(leaf, "bias") && !strings.HasPrefix(leaf, "weight")
	if l := done.owner(t.Name); l != nil && !isBias {
		return unsupported("ztfs does not know this helper of %s, which may change what %q is",
			l.scheme.name, l.weight.Name)
	}
	if isNarrowFloat(t) && len(t.Shape) >= 2 && ck.needsScale(t, done) {
		return errors.New("its scale is missing; " + allShards)
	}
	_, helps := helpedWeight(t.Name)
	isPart := helps || holdsCodes(t) || codesOf(ck.model, t, left) != nil
	switch {
	case ck.method == unconfigured && isPart:
		return errors.New("it is part of a quantized weight, but no quantization_config says of what kind; " +
			allShards + " and its config.json")
	case ck.method == "awq" && leaf == "scales" && left[moduleOf(t.Name)+"qzeros"] == nil:
		return unsupported("it divides an activation, and ztfs finds no quantized matrix to fold it into")
	case isPart || ck.method != unconfigured && leaf == "scales":
		return fmt.Errorf("it is part of a quantized weight that is incomplete, or is not %s as ztfs knows it; %s",
			ck.method, allShards)
	}
	return nil
}

// needsScale tells an FP8 matrix whose scale is missing from one that never had any.
func (ck *checkpoint) needsScale(t *model.Tensor, done *decoded) bool {
	if ck.method != unconfigured {
		return !ck.spares(t.Name)
	}
	if len(done.modules) == 0 {
		return ck.tensors[comfyMarker] != nil || ck.tensors[componentOf(t.Name)+"."+comfyMarker] != nil
	}
	return slices.Contains(done.scaledFP8, componentOf(t.Name))
}

func isInteger(t *model.Tensor) bool {
	return t.DType().Kind() == convert.KindInt || t.DType().Kind() == convert.KindUint
}

// isNarrowFloat reports whether t is an array of FP8, FP6 or FP4.
func isNarrowFloat(t *model.Tensor) bool {
	block := t.DType().Block()
	return t.Plain() && t.DType().Kind() == convert.KindFloat && block.Bytes <= block.Elements
}

func isWideFloat(t *model.Tensor) bool {
	return t.DType().Kind() == convert.KindFloat && !isNarrowFloat(t)
}
