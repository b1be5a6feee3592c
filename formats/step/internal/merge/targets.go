package merge

import (
	"maps"
	"strings"

	"ztfs/formats/model"
)

// components gives, for what a key may start with, what a checkpoint may have in its place.
var components = []struct {
	spellings, prefixes []string
}{
	{[]string{"lora_unet_", "lora_transformer_", "unet.", "transformer.", "diffusion_model."},
		[]string{"", "unet.", "transformer.", "diffusion_model.", "model.diffusion_model."}},
	{[]string{"lora_te_", "lora_te1_", "text_encoder."},
		[]string{"text_encoder.", "cond_stage_model.transformer.", "conditioner.embedders.0.transformer.",
			"text_encoders.clip_l.transformer.", ""}},
	{[]string{"lora_te2_", "text_encoder_2."}, []string{"text_encoder_2.", ""}},
	{[]string{"lora_te3_", "text_encoder_3."}, []string{"text_encoder_3.", "text_encoders.t5xxl.transformer.", ""}},
}

// headPrefixes are what transformers puts before the names of a base model when it adds a head.
var headPrefixes = []string{"model.", "transformer.", "bert.", "roberta.", "gpt_neox."}

// clipPrefix starts the names of CLIP's text encoder before transformers 5.
const clipPrefix = "text_model."

// movedParts gives, for each part of a model with vision, the places that it has had in transformers.
// A checkpoint keeps the old ones, whereas an adapter has those of the version that trained it.
// The first prefix that fits decides, so one that starts another comes after it, across rows too.
var movedParts = [][]string{
	{"model.vision_tower.vision_model.", "vision_tower.vision_model.", "model.vision_tower.", "vision_tower."},
	{"model.language_model.", "language_model.model.", "model.", "backbone."},
	{"language_model.lm_head.", "lm_head."},
}

// expertBlocks swaps the name that Mixtral's checkpoints have for a block of experts with the one that it is loaded as.
var expertBlocks = strings.NewReplacer(".mlp.", ".block_sparse_moe.", ".block_sparse_moe.", ".mlp.")

// targets finds the tensors of a model by an adapter's names for them.
type targets struct {
	names naming
	// flat has the same by their names with underscores for dots. Two that would share one have "".
	flat naming
}

func flatten(name string) string { return strings.ReplaceAll(name, ".", "_") }

func newTargets(names naming) targets {
	names = maps.Clone(names)
	for name, present := range names {
		if loaded := model.LoadedName(name); names[loaded] == "" {
			names[loaded] = present
		}
	}
	flat := make(naming, len(names))
	for name, present := range names {
		if _, taken := flat[flatten(name)]; taken {
			present = ""
		}
		flat[flatten(name)] = present
	}
	return targets{names, flat}
}

// find returns the present name of the tensor that a module changes, or "".
func (t targets) find(m *module) string {
	if m.saved != nil {
		return t.lookUp(m.path)
	}
	if name := t.lookUp(m.path + ".weight"); name != "" {
		return name
	}
	return t.lookUp(m.path + ".in_proj_weight") // of torch's MultiheadAttention
}

func (t targets) lookUp(name string) string {
	for _, candidate := range spellings(name) {
		if present := t.names[candidate]; present != "" {
			return present
		} else if present := t.flat[flatten(candidate)]; present != "" && strings.HasPrefix(name, "lora_") {
			return present
		}
	}
	return ""
}

// spellings returns the names that a checkpoint may have for a tensor, the likeliest first.
func spellings(name string) []string {
	names := []string{name}
	for _, component := range components {
		if rest, ok := cutAny(name, component.spellings); ok {
			names = append(names, prefixed(component.prefixes, rest)...)
			if bare, ok := cutAny(rest, []string{clipPrefix, flatten(clipPrefix)}); ok {
				return append(names, prefixed(component.prefixes, bare)...)
			}
			return append(names, prefixed(component.prefixes, clipPrefix+rest)...)
		}
	}
	names = append(names, prefixed(headPrefixes, name)...)
	names = append(names, expertBlocks.Replace(name))
	if _, rest, _ := strings.Cut(name, "."); strings.Contains(rest, ".") {
		names = append(names, rest)
	}
	for _, places := range movedParts {
		if rest, ok := cutAny(name, places); ok {
			return append(names, prefixed(places, rest)...)
		}
	}
	return names
}

// cutAny returns name without the first of the prefixes that it has.
func cutAny(name string, prefixes []string) (string, bool) {
	for _, prefix := range prefixes {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			return rest, true
		}
	}
	return name, false
}

func prefixed(prefixes []string, name string) (names []string) {
	for _, prefix := range prefixes {
		names = append(names, prefix+name)
	}
	return names
}
