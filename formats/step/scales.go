package step

import (
	"regexp"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
)

// helperName matches the last part of the name of a scale, a zero point or a codebook.
var helperName = regexp.MustCompile(`scale|zero|absmax|quant_map|codebook|^biases$|^SCB$|_offset$`)

// quantization says which tensors of a checkpoint make up its quantized weights. It goes by
// names and types, not by a config, so that it also covers lone files and unknown schemes.
type quantization struct {
	// helpers holds the tensors whose every bit matters to a weight.
	helpers map[*model.Tensor]bool
	// scales names the scale of each weight that has one.
	scales map[*model.Tensor]string
	// packed holds bitsandbytes' weights, whose nibbles may be stored under any type.
	packed map[*model.Tensor]bool
}

func findQuantization(c *model.Model) quantization {
	q := quantization{map[*model.Tensor]bool{}, map[*model.Tensor]string{}, map[*model.Tensor]bool{}}
	byName := make(map[string]*model.Tensor, len(c.Tensors))
	for _, t := range c.Tensors {
		byName[t.Name] = t
	}
	for _, t := range c.Tensors {
		dot := strings.LastIndexByte(t.Name, '.')
		module, last := t.Name[:dot+1], t.Name[dot+1:]
		if last == "scaled_fp8" { // ComfyUI's marker, whose type is its message.
			q.helpers[t] = true
		}
		if !helperName.MatchString(last) || last == "scaled_fp8" {
			continue
		}
		stem, _, _ := strings.Cut(last, "_scale")
		for _, name := range []string{
			module + stem, module + stem + "_blocks", t.Name[:max(dot, 0)],
			module + "weight", module + "qweight", module + "weight_packed", module + "codes", module + "W_q",
		} {
			// Other names, such as "scale", are also those of ordinary parameters.
			certain := strings.HasPrefix(last, "weight_scale") || last == "scale_weight" || strings.HasSuffix(module, "weight.")
			if weight := byName[name]; weight != nil && weight != t && (certain || isNarrow(weight)) {
				q.add(weight, t, last)
				break
			}
		}
	}
	return q
}

func (q quantization) add(weight, helper *model.Tensor, role string) {
	q.helpers[helper] = true
	if role == "absmax" {
		q.packed[weight] = true
	}
	ofActivations := strings.Contains(role, "input") || strings.Contains(role, "output")
	if strings.Contains(role, "scale") && !ofActivations && q.scales[weight] == "" {
		q.scales[weight] = helper.Name
	}
}

// isNarrow reports whether t's type is one that quantized weights have, or was before a view widened it.
func isNarrow(t *model.Tensor) bool {
	return t.DType().Kind() != convert.KindFloat || isMinifloat(t.DType()) || t.UnappliedScale != ""
}

func isMinifloat(t convert.DType) bool {
	return t.Kind() == convert.KindFloat && t.Block().Bytes <= t.Block().Elements
}

// widens reports whether to holds every value of from.
func widens(from, to convert.DType) bool {
	switch to {
	case convert.Float64:
		return true
	case convert.Float32:
		return from != convert.Float64
	case convert.BFloat16, convert.Float16:
		return isMinifloat(from) && (from != convert.Float8E8M0FNU || to == convert.BFloat16)
	}
	return false
}

// ReportUnappliedScales warns of the weights of c that were converted without their scales.
func ReportUnappliedScales(c *model.Model, notices *model.Notices) {
	var names []string
	for _, t := range c.Tensors {
		if t.UnappliedScale != "" {
			names = append(names, t.Name)
		}
	}
	notices.AddAbout("FP8 weights were converted without applying their scale tensors: %s; "+
		"multiply by those before use, or take them from .dequant/", names...)
}
