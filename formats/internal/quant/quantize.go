package quant

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Targets returns the schemes that [Quantize] writes.
func Targets() (names []string) {
	for _, e := range encoders {
		names = append(names, e.name)
	}
	return names
}

// Quantize returns m, whose weights have no scales, with its linear layers in one of [Targets].
// Its config.json tells compressed-tensors, and so transformers and vLLM, how to load them.
func Quantize(m *model.Model, target string, cache *mmapio.Cache, notices *model.Notices) (*model.Model, error) {
	e := encoders[slices.Index(Targets(), target)]
	config, err := m.Config()
	if err != nil {
		return nil, err
	}
	if err := CanQuantize(m); err != nil {
		return nil, err
	}
	sets := fusedSets(m, cache)
	fitting := slices.DeleteFunc(slices.Clone(sets), func(set []*matrix) bool { return !e.unit.divides(set) })
	if len(fitting) == 0 && len(sets) > 0 && e.unit == usualBlock {
		fitting = sets
		notices.Addf("128 divides none of the matrices, so their last blocks are partial; " +
			"transformers loads those, but vLLM may not")
	}
	if len(fitting) == 0 {
		return nil, fmt.Errorf("no layer has a matrix that %s can take; "+
			"check the filters and --keep, or use --dtype", e.name)
	}
	encoded := map[*model.Tensor][]*model.Tensor{}
	for _, set := range fitting {
		for _, w := range set {
			encoded[w.Tensor] = e.encode(w, set)
		}
	}

	isExpert := func(set []*matrix) bool { return strings.Contains(set[0].Name, ".experts.") }
	if e.name != "fp8" && slices.ContainsFunc(fitting, isExpert) {
		notices.Addf("transformers 5.27 misreads %s in the experts that it stacks, whoever wrote them; "+
			"run this model with vLLM, or use --quantize fp8", e.name)
	}

	var tensors []*model.Tensor
	var misfits []string
	// A tied head is a linear layer too, though it is not stored.
	ignored := []string{"lm_head.weight", m.Head(config).Name}
	for _, t := range m.Tensors {
		if parts := encoded[t]; parts != nil {
			tensors = append(tensors, parts...)
			continue
		}
		tensors = append(tensors, t)
		if len(t.Shape) == 2 && leafOf(t.Name) == "weight" || isStackedExperts(t) {
			ignored = append(ignored, t.Name)
		}
		if (isLinear(t) || isStackedExperts(t)) && !m.Kept[t.Name] {
			misfits = append(misfits, t.Name)
		}
	}
	notices.AddAbout("these stay wide, since "+e.name+" does not fit their shapes, or a runtime fuses them with one "+
		"that stays wide: %s", misfits...)
	setting := model.Setting{Path: []string{"quantization_config"}, Value: e.settings(ignored)}
	return m.WithTensors(tensors).WithSettings(model.ConfigFile, setting)
}

// CanQuantize says why no loader would take the result of [Quantize] on m.
func CanQuantize(m *model.Model) error {
	config, _ := m.Config()
	var cause string
	switch {
	case m.Architecture() != "":
		cause = "llama.cpp has types of its own; give --dtype for a GGUF, or --for transformers"
	case m.File(model.ConfigFile) == nil || config.Text("model_type") == "":
		cause = "a loader needs the scheme in a config.json that has a model_type; " +
			"give the folder of a transformers model"
	case findConv1D(config, nil) == hasConv1D:
		cause = "compressed-tensors cannot load the Conv1D layers of " + config.Text("model_type") +
			"; write a GGUF with --dtype instead"
	default:
		return nil
	}
	return mmapio.Mark(errors.ErrUnsupported, errors.New(cause))
}

// staysWide matches the modules in a layer that are no linear layers, or that quantizing harms most:
// embeddings, heads, norms, routers, and the towers for images and sound.
var staysWide = regexp.MustCompile(`(?i)embed|norm|router|vision|visual|audio|projector|lm_head|relative_|` +
	`(^|\.)(gate|\w*expert_gate|wg|conv\w*|shared_head\.head|pos_\w+|\w+_emb)$`)

// isLinear reports whether t is, by its name and shape, the weight of a linear layer that may be quantized.
func isLinear(t *model.Tensor) bool {
	return len(t.Shape) == 2 && t.Size() > 0 && leafOf(t.Name) == "weight" && layerNumber.MatchString(t.Name) &&
		!staysWide.MatchString(parentOf(t.Name))
}

func isStackedExperts(t *model.Tensor) bool {
	return len(t.Shape) == 3 && leafOf(parentOf(t.Name)) == "experts"
}

// fusedWith names the module that vLLM makes of several. Its parts must all be quantized, under one global scale.
var fusedWith = map[string]string{
	"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "query": "qkv", "key": "qkv", "value": "qkv",
	"gate_proj": "gate_up", "up_proj": "gate_up", "w1": "gate_up", "w3": "gate_up",
	"q_a_proj": "qkv_a", "kv_a_proj_with_mqa": "qkv_a", "wq_a": "qkv_a", "wkv_a_with_mqa": "qkv_a",
	"in_proj_qkv": "qkvz", "in_proj_z": "qkvz", "in_proj_b": "ba", "in_proj_a": "ba",
}

// fusedSets returns the linear layers of m, in the sets that a runtime fuses.
// A set with a part that is kept is left out.
func fusedSets(m *model.Model, cache *mmapio.Cache) (sets [][]*matrix) {
	var order []string
	byFused, spared := map[string][]*matrix{}, map[string]bool{}
	for _, t := range m.Tensors {
		if !isLinear(t) {
			continue
		}
		fused := parentOf(t.Name)
		if name, ok := fusedWith[leafOf(fused)]; ok {
			fused = moduleOf(fused) + "+" + name
		}
		values, isFloat := compute.Float32s(t)
		if !isFloat || m.Kept[t.Name] {
			spared[fused] = true
			continue
		}
		if byFused[fused] == nil {
			order = append(order, fused)
		}
		byFused[fused] = append(byFused[fused], newMatrix(t, values, cache))
	}
	for _, fused := range order {
		if !spared[fused] {
			sets = append(sets, byFused[fused])
		}
	}
	return sets
}

func (b block) divides(set []*matrix) bool {
	return !slices.ContainsFunc(set, func(w *matrix) bool {
		return w.Shape[0]%b.height != 0 || w.Shape[1]%b.width != 0
	})
}

// wrappers are the outer parts of a name, which differ between a checkpoint and the class that loads it.
var wrappers = regexp.MustCompile(`^((model|language_model)\.)+`)

// settings returns the quantization_config, under which all linear layers are quantized but those of the given weights.
// Activations are not, so the loaded model computes what the dequantized one does.
func (e *encoder) settings(ignored []string) model.Metadata {
	var patterns []any
	seen := map[string]bool{"": true}
	for _, name := range ignored {
		module := wrappers.ReplaceAllString(parentOf(name), "")
		if seen[module] {
			continue
		}
		seen[module] = true
		// A loader may add outer names too, but none that has a layer's number. Stacked experts become modules.
		pattern := `re:([a-z_]+\.)*` + regexp.QuoteMeta(module)
		if strings.HasSuffix(module, "experts") {
			pattern += `(\..*)?`
		}
		patterns = append(patterns, pattern+"$")
	}
	return parseObject(fmt.Sprintf(`{
		"quant_method": "compressed-tensors", "quantization_status": "compressed", "format": %[1]q,
		"config_groups": {"group_0": {
			"targets": ["Linear"], "format": %[1]q, "input_activations": null,
			"weights": {"type": "float", "symmetric": true, "dynamic": false, %[2]s}}}}`,
		e.format, e.args)).With(model.Entry{Key: "ignore", Value: patterns})
}
