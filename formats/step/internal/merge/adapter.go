package merge

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// adapter is a LoRA, sorted by the modules that it changes.
type adapter struct {
	Other
	*peftConfig
	modules []*module
}

// module is what an adapter has for one layer: factors, or else a tensor that replaces the model's.
type module struct {
	// path is the layer's name as the adapter spells it, or the replaced tensor's.
	path string
	// key is the first of its tensors, for messages.
	key string
	// down is [r, inputs...] and up [outputs, r, 1...].
	down, up, alpha, magnitude, bias *model.Tensor
	embedding                        bool
	saved                            *model.Tensor
}

// peftPrefix starts the keys of an adapter that PEFT saved, whose scale is in its config alone.
const peftPrefix = "base_model.model."

// roles matches the end of a key, in the spellings of PEFT, kohya and diffusers. PEFT's may name the adapter.
var roles = regexp.MustCompile(`\.(?:` +
	`(?P<down>lora_A(?:\.\w+)?\.weight|lora_down\.weight|lora(?:_linear_layer)?\.down\.weight|lora_embedding_A(?:\.\w+)?)|` +
	`(?P<up>lora_B(?:\.\w+)?\.weight|lora_up\.weight|lora(?:_linear_layer)?\.up\.weight|lora_embedding_B(?:\.\w+)?)|` +
	`(?P<alpha>alpha)|(?P<magnitude>lora_magnitude_vector(?:\.\w+){0,2})|(?P<bias>lora_B(?:\.\w+)?\.bias))$`)

// wrappers are the parts that PEFT adds to the name of a layer.
var wrappers = regexp.MustCompile(`\.(?:base_layer|modules_to_save\.\w+)(\.|$)`)

func readAdapter(other Other) (*adapter, error) {
	config, err := readPEFTConfig(other.Model)
	if err != nil {
		return nil, err
	}
	a := &adapter{Other: other, peftConfig: config}
	byPath := map[string]*module{}
	for _, t := range other.Tensors {
		name, byPEFT := strings.CutPrefix(t.Name, peftPrefix)
		if byPEFT && config == nil {
			return nil, fmt.Errorf("it has no %s, which holds its scale; put that beside it", peftConfigName)
		}
		match := roles.FindStringSubmatch(name)
		if match == nil || byPEFT && match[roles.SubexpIndex("alpha")] != "" {
			if config == nil || strings.Contains(name, "lora_") {
				return nil, unsupported("%q is no part of a LoRA as PEFT or kohya's scripts save one", t.Name)
			}
			a.modules = append(a.modules, &module{path: wrappers.ReplaceAllString(name, "$1"), key: t.Name, saved: t})
			continue
		}
		path := wrappers.ReplaceAllString(strings.TrimSuffix(name, match[0]), "$1")
		m := byPath[path]
		if m == nil {
			m = &module{path: path, key: t.Name}
			byPath[path], a.modules = m, append(a.modules, m)
		}
		m.embedding = m.embedding || strings.Contains(match[0], "lora_embedding")
		for role, slot := range map[string]**model.Tensor{"down": &m.down, "up": &m.up, "alpha": &m.alpha, "magnitude": &m.magnitude, "bias": &m.bias} {
			if match[roles.SubexpIndex(role)] == "" {
				continue
			} else if *slot != nil {
				return nil, fmt.Errorf("%q and %q play the same part; save one adapter alone", (*slot).Name, t.Name)
			}
			*slot = t
		}
	}
	if len(a.modules) == 0 {
		return nil, errors.New("it holds no tensors; save the adapter again")
	}
	return a, a.checkModules()
}

func (a *adapter) checkModules() error {
	for _, m := range a.modules {
		var missing string
		switch {
		case m.saved != nil:
		case m.down == nil || m.up == nil:
			missing = "one of its two factors"
		case m.magnitude == nil && a.peftConfig != nil && a.dora:
			missing = "the lora_magnitude_vector of DoRA"
		}
		if missing != "" {
			return fmt.Errorf("the layer of %q lacks %s; save or download the adapter again", cmp.Or(m.down, m.up, m.alpha, m.magnitude, m.bias).Name, missing)
		}
	}
	return nil
}

func unsupported(format string, args ...any) error {
	return mmapio.Mark(errors.ErrUnsupported, fmt.Errorf(format+"; merge this adapter with the library that made it", args...))
}
