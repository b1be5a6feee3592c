package merge

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
)

const (
	peftConfigName = "adapter_config.json"
	// diffusersKey is the metadata in which diffusers keeps that config, with the component before each key.
	diffusersKey = "lora_adapter_metadata"
)

// peftConfig is what a merge needs of PEFT's LoraConfig. The rank is told by the factors.
type peftConfig struct {
	settings               model.Metadata
	dora, transposed, tied bool
	alphas                 alphaRules
}

var (
	// otherKinds are the settings that make an adapter more than a sum of products of its factors.
	// PEFT names each new variant use_X or X_config, so those count too, unless they are known.
	otherKinds = regexp.MustCompile(`^(target_parameters|layer_replication|trainable_token_indices|alora_invocation_tokens|use_.*|.*_config)$`)
	// knownKinds are merged here, or concern training alone. Those of an initialization count through init_lora_weights.
	knownKinds = []string{
		"use_dora", "use_rslora", "megatron_config", "runtime_config", "velora_config",
		"loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config",
	}
	// plainInits leave the base model as it is. PiSSA, OLoRA, LoftQ and others take a part out of it.
	plainInits = []string{"gaussian", "eva", "orthogonal", "mica", "nora"}
)

// readPEFTConfig returns nil if the adapter has none.
func readPEFTConfig(c *model.Model) (*peftConfig, error) {
	components := map[string]model.Metadata{}
	if text, ok := c.Metadata.Get(diffusersKey).(string); ok {
		parsed, err := model.ParseJSON([]byte(text))
		if err != nil {
			return nil, fmt.Errorf("its %s: %w; save the adapter again", diffusersKey, err)
		}
		all, _ := parsed.(model.Metadata)
		for _, entry := range all {
			cut := strings.LastIndexByte(entry.Key, '.') + 1
			components[entry.Key[:cut]] = append(components[entry.Key[:cut]], model.Entry{Key: entry.Key[cut:], Value: entry.Value})
		}
	} else if !slices.ContainsFunc(c.Tensors, func(t *model.Tensor) bool { return strings.Contains(t.Name, ".lora_down.") }) {
		// The config beside a kohya file is some other adapter's.
		settings, err := c.Settings(peftConfigName)
		if err != nil || settings == nil {
			return nil, err
		}
		components[""] = settings
	}
	if len(components) == 0 {
		return nil, nil
	}
	config := &peftConfig{settings: components[""]}
	for prefix, settings := range components {
		if err := config.add(prefix, settings); err != nil {
			return nil, err
		}
	}
	return config, nil
}

// add takes in the settings of the modules whose names start with prefix.
func (c *peftConfig) add(prefix string, settings model.Metadata) error {
	if kind, ok := settings.Get("peft_type").(string); ok && kind != "LORA" {
		return unsupported("its peft_type is %s, not LORA", kind)
	}
	for _, entry := range settings {
		isSet := !slices.Contains([]string{"null", "false", "[]", "{}"}, string(model.AppendJSON(nil, entry.Value)))
		if isSet && otherKinds.MatchString(entry.Key) && !slices.Contains(knownKinds, entry.Key) {
			return unsupported("it uses %s", entry.Key)
		}
	}
	if init, ok := settings.Get("init_lora_weights").(string); ok && !slices.Contains(plainInits, strings.ToLower(init)) {
		return unsupported("its init_lora_weights is %q, which changes the base model", init)
	}
	c.dora, c.transposed = settings.Get("use_dora") == true && prefix == "", settings.Get("fan_in_fan_out") == true
	c.tied = settings.Get("ensure_weight_tying") == true

	patterns, _ := settings.Get("alpha_pattern").(model.Metadata)
	for _, entry := range slices.Concat(patterns, model.Metadata{{Key: ".*", Value: settings.Get("lora_alpha")}}) {
		rule := alphaRule{stabilized: settings.Get("use_rslora") == true}
		switch alpha := entry.Value.(type) {
		case int64:
			rule.alpha = float64(alpha)
		case float64:
			rule.alpha = alpha
		default:
			return fmt.Errorf("its lora_alpha, or a value of its alpha_pattern, is missing or not a number; mend its %s", peftConfigName)
		}
		if err := c.alphas.add(prefix, entry.Key, rule); err != nil {
			return unsupported("its alpha_pattern has %q: %w", entry.Key, err)
		}
	}
	return nil
}

// scale returns what the product of a module's factors is multiplied by. Without a config, that is 1.
func (c *peftConfig) scale(path string, rank int64) float64 {
	if c == nil {
		return 1
	}
	rule, found := c.alphas.find(path)
	switch {
	case !found:
		return 1
	case rule.stabilized:
		return rule.alpha / math.Sqrt(float64(rank))
	}
	return rule.alpha / float64(rank)
}

// savesWhole reports whether the adapter trained its own copy of the module that has the tensor called name.
func (c *peftConfig) savesWhole(name string) bool {
	modules, _ := c.settings.Get("modules_to_save").([]any)
	return slices.ContainsFunc(modules, func(module any) bool { return strings.HasSuffix(name, fmt.Sprint(module, ".weight")) })
}
