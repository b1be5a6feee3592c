package quant

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// activationHelpers serve to quantize activations or the attention cache, and play no part in a weight.
var activationHelpers = []string{
	"input_scale", "input_scale_ub", "input_zero_point", "input_global_scale", "output_scale", "output_zero_point",
	"scale_input", "qscale_act", comfyLayerMarker,
	"q_scale", "k_scale", "v_scale", "kv_scale", "q_zero_point", "k_zero_point", "v_zero_point",
}

func isActivationHelper(name string) bool {
	return slices.Contains(activationHelpers, leafOf(name)) || strings.HasSuffix(name, "activation_scale")
}

// weightHelpers are names that only quantized checkpoints use, as what follows the module's name.
var weightHelpers = []string{
	"qweight", "qzeros", "W_q", "SCB", "scale_weight", "qscale_weight", "pre_quant_scale",
	"weight_packed", "weight_scale", "weight_scale_inv", "weight_scale_2", "weight_global_scale", "weight_zero_point",
	"weight.absmax", "weight._data", "weight._scale",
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

// checkRest refuses what no scheme has taken and yet is part of a quantized weight.
// scaled says that the model's FP8 matrices are meant to have scales.
func (ck *checkpoint) checkRest(rest []*model.Tensor, dropped []string, scaled bool) error {
	for _, name := range dropped {
		if weight, ok := helpedWeight(name); ok && slices.Contains(rest, ck.tensors[weight]) {
			return fmt.Errorf("tensor %q: a filter has dropped %q, which it needs; dequantize first, and then filter", weight, name)
		}
	}
	for _, t := range rest {
		_, helps := helpedWeight(t.Name)
		var cause string
		switch {
		case scaled && isNarrowFloat(t) && len(t.Shape) >= 2:
			cause = "its scale is missing; give the model's folder, with all its shards"
		case ck.method == unconfigured && (helps || holdsCodes(t)):
			cause = "it is part of a quantized weight, but no quantization_config says of what kind; give the model's folder, with its config.json and all its shards"
		case helps || holdsCodes(t) || ck.method != unconfigured && leafOf(t.Name) == "scales":
			cause = fmt.Sprintf("it is part of a quantized weight that is incomplete, or is not %s as ztfs knows it; give the model's folder, with all its shards", ck.method)
		default:
			continue
		}
		return formatkit.InTensor(t.Name, mmapio.Mark(errors.ErrUnsupported, errors.New(cause)))
	}
	return nil
}

func isInteger(t *model.Tensor) bool {
	return t.DType().Kind() == convert.KindInt || t.DType().Kind() == convert.KindUint
}

// isNarrowFloat reports whether t is an array of FP8, FP6 or FP4.
func isNarrowFloat(t *model.Tensor) bool {
	block := t.DType().Block()
	return t.Plain() && t.DType().Kind() == convert.KindFloat && block.Bytes <= block.Elements
}
