package step

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
	"ztfs/internal/printable"
)

// adapterPrefixes gives, for each component of a diffusers pipeline, how the keys of its part of an adapter start.
var adapterPrefixes = map[string][]string{
	"unet":           {"unet.", "lora_unet_", "diffusion_model."},
	"transformer":    {"transformer.", "lora_transformer_", "lora_unet_", "diffusion_model."},
	"text_encoder":   {"text_encoder.", "lora_te_", "lora_te1_"},
	"text_encoder_2": {"text_encoder_2.", "lora_te2_"},
	"text_encoder_3": {"text_encoder_3.", "lora_te3_"},
}

// Component is a model's place in a diffusers pipeline.
type Component struct {
	Name string
	// All are the names of the pipeline's folders.
	All []string
}

// ApplyTo is [Chain.Apply] for a component of a pipeline. It takes its own part of each adapter, and is blended
// with the same component of another pipeline. A pattern that matches nothing in it is returned in unmatched.
func (chain Chain) ApplyTo(c Component, flags Flags) (result Chain, unmatched []string, err error) {
	flags = maps.Clone(flags)
	open := chain.env.Open
	parts := map[string]*model.Model{}
	for _, argument := range flags[loraStep.Flag] {
		source := argument[len(weightPrefix.FindString(argument)):]
		adapter, err := open(source)
		if err == nil {
			parts[source], err = c.partOf(adapter)
		}
		if err != nil {
			return Chain{}, nil, fmt.Errorf("--lora: %w", err)
		}
		if len(parts[source].Tensors) == 0 {
			flags.remove(loraStep.Flag, argument)
		}
	}
	blended, _ := parseWeighted(flags[blendStep.Flag], 1) // The step reports it.
	chain.env.Open = func(source string) (*model.Model, error) {
		if parts[source] != nil {
			return parts[source], nil
		}
		if slices.ContainsFunc(blended, func(o merge.Other) bool { return o.Source == source }) {
			source = strings.TrimSuffix(source, "/") + "/" + c.Name
		}
		return open(source)
	}
	for {
		result, err = chain.Apply(flags)
		pattern, isUnmatched := errors.AsType[noMatchError](err)
		if !isUnmatched || !flags.removePattern(string(pattern)) {
			return result, unmatched, err
		}
		unmatched = append(unmatched, string(pattern))
	}
}

func (c Component) partOf(adapter *model.Model) (*model.Model, error) {
	var own []*model.Tensor
	var stray []string
	for _, t := range adapter.Tensors {
		belongsTo := func(component string) bool {
			return strings.HasPrefix(t.Name, component+".") || slices.ContainsFunc(adapterPrefixes[component],
				func(prefix string) bool { return strings.HasPrefix(t.Name, prefix) })
		}
		if belongsTo(c.Name) {
			own = append(own, t)
		} else if !slices.ContainsFunc(c.All, belongsTo) {
			stray = append(stray, t.Name)
		}
	}
	if len(stray) > 0 {
		return nil, fmt.Errorf("the adapter has tensors that name no component of the pipeline: %s; "+
			"if it is for one component, give it with that folder as SOURCE", printable.Some(stray))
	}
	return adapter.WithTensors(own), nil
}

// removePattern takes a pattern out of the first filter that has it, and reports whether one does.
func (flags Flags) removePattern(pattern string) bool {
	for _, s := range []*Step{includeStep, excludeStep, keepStep} {
		if slices.Contains(flags[s.Flag], pattern) {
			flags.remove(s.Flag, pattern)
			return true
		}
	}
	return false
}

func (flags Flags) remove(flag, argument string) {
	flags[flag] = slices.DeleteFunc(slices.Clone(flags[flag]), func(a string) bool { return a == argument })
	if len(flags[flag]) == 0 {
		delete(flags, flag)
	}
}

// IsAdapter reports whether the flags give source to --lora.
func (flags Flags) IsAdapter(source string) bool {
	adapters, _ := parseWeighted(flags[loraStep.Flag], 1) // The step reports it.
	return slices.ContainsFunc(adapters, func(a merge.Other) bool { return a.Source == source })
}
