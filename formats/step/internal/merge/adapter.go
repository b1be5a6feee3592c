package merge

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// adapter is a LoRA, sorted by the modules that it changes.
type adapter struct {
	Other
	config  peftConfig
	modules []*module
}

// module is what an adapter has for one layer: factors, trained rows, or a tensor that replaces the model's.
type module struct {
	// path is the layer's name as the adapter spells it, or the replaced tensor's.
	path string
	// key is the first of its tensors, for messages.
	key string

	// down is [rank, inputs...] and up [outputs, rank, 1...].
	down, up, alpha, magnitude, bias *model.Tensor
	embedding                        bool
	// depth counts the wrappers around this one. PEFT wraps a module once for each bare parameter that it adapts.
	depth int
	// parameter is set once path is known to name a bare parameter, or one expert's part of it.
	parameter *parameter

	saved *model.Tensor
	// tokens are the rows that saved replaces, if it does not replace all.
	tokens []int64
}

const (
	// peftPrefix starts the keys of an adapter that PEFT saved, whose scale is in its config alone.
	peftPrefix = "base_model.model."
)

var (
	// roles matches the end of a key, in the spellings of PEFT, kohya and diffusers. PEFT's may name the adapter.
	roles = regexp.MustCompile(`\.(?:` +
		`(lora_A(?:\.\w+)?\.weight|lora_down\.weight|lora(?:_linear_layer)?\.down\.weight|` +
		`lora_embedding_A(?:\.\w+)?)|` +
		`(lora_B(?:\.\w+)?\.weight|lora_up\.weight|lora(?:_linear_layer)?\.up\.weight|lora_embedding_B(?:\.\w+)?)|` +
		`(alpha)|(lora_magnitude_vector(?:\.\w+){0,2})|(lora_B(?:\.\w+)?\.bias))$`)
	trainedRows = regexp.MustCompile(`\.trainable_tokens_delta(?:\.\w+)?$`)
	// wrappers are the parts that PEFT adds to the name of a layer.
	wrappers      = regexp.MustCompile(`\.(?:base_layer|token_adapter)\b`)
	outerWrappers = regexp.MustCompile(`(\.base_layer)+$`)
	// trainedCopy matches the wrapper of modules_to_save, with or without the adapter's name.
	trainedCopy = regexp.MustCompile(`\.modules_to_save(?:\.(weight|bias)$|\.\w+\.)`)
)

// slots returns the places of m's tensors, in the order of the groups of roles.
func (m *module) slots() []**model.Tensor {
	return []**model.Tensor{&m.down, &m.up, &m.alpha, &m.magnitude, &m.bias}
}

// IsAdapter reports whether m holds the factors of a LoRA.
func IsAdapter(m *model.Model) bool {
	isFactor := func(t *model.Tensor) bool {
		return strings.Contains(t.Name, "lora") && roles.MatchString(t.Name)
	}
	return isGGUFAdapter(m) || slices.ContainsFunc(m.Tensors, isFactor)
}

func readAdapter(other Other) (*adapter, error) {
	if isGGUFAdapter(other.Model) {
		return readGGUFAdapter(other)
	}
	config, err := readPEFTConfig(other.Model)
	if err != nil {
		return nil, err
	}
	a := &adapter{Other: other, config: config}
	byLayer := map[string]*module{}
	for _, t := range other.Tensors {
		name, byPEFT := strings.CutPrefix(model.LoadedName(t.Name), peftPrefix)
		if byPEFT && !config.found {
			return nil, fmt.Errorf("it has no %s, which holds its scale; put that beside it", peftConfigName)
		}
		match := roles.FindStringSubmatch(name)
		if match == nil || byPEFT && match[0] == ".alpha" {
			err = a.addSaved(name, t, byLayer)
		} else {
			err = a.addFactor(name, match, t, byLayer)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(a.modules) == 0 {
		return nil, errors.New("it holds no tensors; save the adapter again")
	}
	return a, a.checkModules()
}

func (a *adapter) addFactor(name string, match []string, t *model.Tensor, byLayer map[string]*module) error {
	layer := strings.TrimSuffix(name, match[0])
	m := byLayer[layer]
	if m == nil {
		m = &module{path: wrappers.ReplaceAllString(layer, ""), key: t.Name}
		m.depth = strings.Count(outerWrappers.FindString(layer), ".")
		byLayer[layer] = m
		a.modules = append(a.modules, m)
	}
	m.embedding = m.embedding || strings.Contains(match[0], "lora_embedding")
	slot := m.slots()[slices.Index(match[1:], match[0][1:])]
	if *slot != nil {
		return fmt.Errorf("%q and %q play the same part; save one adapter alone", (*slot).Name, t.Name)
	}
	*slot = t
	return nil
}

func (a *adapter) addSaved(name string, t *model.Tensor, byLayer map[string]*module) error {
	if !a.config.found || strings.Contains(name, "lora_") {
		return unsupported("%q is no part of a LoRA as PEFT or kohya's scripts save one", t.Name)
	}
	if strings.Contains(name, ".original_module.") || strings.Contains(name, ".trainable_tokens_original") {
		return nil // PEFT's copies of what training has replaced.
	}
	name = wrappers.ReplaceAllString(name, "")
	if suffix := trainedRows.FindString(name); suffix != "" {
		layer := strings.TrimSuffix(name, suffix)
		tokens, err := a.config.tokensOf(layer, t)
		a.modules = append(a.modules, &module{path: layer + ".weight", key: t.Name, saved: t, tokens: tokens})
		return err
	}
	path := trainedCopy.ReplaceAllString(name, ".$1")
	switch earlier := byLayer[path]; {
	case earlier == nil:
		byLayer[path] = &module{path: path, key: t.Name, saved: t}
		a.modules = append(a.modules, byLayer[path])
	case path != name: // Old versions save a trained module twice.
		earlier.saved = t
	}
	return nil
}

func (a *adapter) checkModules() error {
	for _, m := range a.modules {
		if m.saved != nil {
			continue
		}
		var fault string
		switch {
		case m.down == nil || m.up == nil:
			fault = "lacks one of its two factors"
		case m.magnitude == nil && a.config.flag("use_dora"):
			fault = "lacks the lora_magnitude_vector of DoRA"
		case len(m.down.Shape) < 2 || len(m.up.Shape) < 2 || m.down.Size() == 0 || m.up.Size() == 0:
			fault = "has factors that are not matrices"
		case m.up.Shape[1] != m.down.Shape[0] || elements(m.up.Shape[1:]) != m.down.Shape[0]:
			fault = "has factors of different ranks"
		default:
			continue
		}
		name := cmp.Or(m.down, m.up, m.alpha, m.magnitude, m.bias).Name
		return fmt.Errorf("the layer of %q %s; save or download the adapter again", name, fault)
	}
	return nil
}

func unsupported(format string, args ...any) error {
	err := fmt.Errorf(format+"; merge this adapter with the library that made it", args...)
	return mmapio.Mark(errors.ErrUnsupported, err)
}
