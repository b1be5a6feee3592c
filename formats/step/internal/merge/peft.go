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
	// found is false for an adapter that has no config, as kohya's.
	found bool
	// settings are those of adapter_config.json.
	settings model.Metadata
	alphas   alphaRules
}

var (
	// otherKinds are the settings that make an adapter more than a sum of products of its factors.
	// PEFT names each new variant use_X or X_config, so those count too, unless they are known.
	otherKinds = regexp.MustCompile(`^(layer_replication|alora_invocation_tokens|use_.*|.*_config)$`)
	// knownKinds are merged here, or concern training alone. Initializations count through init_lora_weights.
	knownKinds = []string{
		"use_dora", "use_rslora", "megatron_config", "runtime_config", "velora_config",
		"loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config",
	}
	// plainInits leave the base model as it is. PiSSA, OLoRA, LoftQ and others take a part out of it.
	plainInits = []string{"gaussian", "eva", "orthogonal", "mica", "nora"}
)

func readPEFTConfig(m *model.Model) (peftConfig, error) {
	components, err := settingsByComponent(m)
	if err != nil {
		return peftConfig{}, err
	}
	config := peftConfig{found: len(components) > 0, settings: components[""]}
	for prefix, settings := range components {
		if err := checkKind(settings); err != nil {
			return peftConfig{}, err
		}
		if err := config.addAlphas(prefix, settings); err != nil {
			return peftConfig{}, err
		}
	}
	return config, nil
}

// settingsByComponent returns an adapter's settings by the prefix of the modules that they are for.
func settingsByComponent(m *model.Model) (map[string]model.Metadata, error) {
	if text := m.Metadata.Text(diffusersKey); text != "" {
		all, err := model.ParseObject([]byte(text))
		if err != nil {
			return nil, fmt.Errorf("its %s: %w; save the adapter again", diffusersKey, err)
		}
		components := map[string]model.Metadata{}
		for _, entry := range all {
			cut := strings.LastIndexByte(entry.Key, '.') + 1
			prefix, key := entry.Key[:cut], entry.Key[cut:]
			components[prefix] = append(components[prefix], model.Entry{Key: key, Value: entry.Value})
		}
		return components, nil
	}
	isKohya := func(t *model.Tensor) bool { return strings.Contains(t.Name, ".lora_down.") }
	if slices.ContainsFunc(m.Tensors, isKohya) {
		return nil, nil // A config beside it is some other adapter's.
	}
	settings, err := m.Settings(peftConfigName)
	if settings == nil {
		return nil, err
	}
	return map[string]model.Metadata{"": settings}, nil
}

func checkKind(settings model.Metadata) error {
	if kind := settings.Text("peft_type"); kind != "" && kind != "LORA" {
		return unsupported("its peft_type is %s, not LORA", kind)
	}
	for _, entry := range settings {
		isSet := !slices.Contains([]string{"null", "false", "[]", "{}"}, string(model.AppendJSON(nil, entry.Value)))
		if isSet && otherKinds.MatchString(entry.Key) && !slices.Contains(knownKinds, entry.Key) {
			return unsupported("it uses %s", entry.Key)
		}
	}
	if init := settings.Text("init_lora_weights"); init != "" && !slices.Contains(plainInits, strings.ToLower(init)) {
		return unsupported("its init_lora_weights is %q, which changes the base model", init)
	}
	return nil
}

func (c *peftConfig) addAlphas(prefix string, settings model.Metadata) error {
	otherwise := model.Metadata{{Key: ".*", Value: settings.Get("lora_alpha")}}
	for _, entry := range slices.Concat(settings.Object("alpha_pattern"), otherwise) {
		rule := alphaRule{stabilized: settings.Get("use_rslora") == true}
		switch alpha := entry.Value.(type) {
		case int64:
			rule.alpha = float64(alpha)
		case float64:
			rule.alpha = alpha
		default:
			return fmt.Errorf("its lora_alpha, or a value of its alpha_pattern, is missing or not a number; mend its "+
				"%s",
				peftConfigName)
		}
		if err := c.alphas.add(prefix, entry.Key, rule); err != nil {
			return unsupported("its alpha_pattern has %q: %w", entry.Key, err)
		}
	}
	return nil
}

func (c *peftConfig) flag(key string) bool { return c.settings.Get(key) == true }

// scale returns what the product of a module's factors is multiplied by. Without a config, that is 1.
func (c *peftConfig) scale(path string, rank int64) float64 {
	rule, found := c.alphas.find(path)
	switch {
	case !found:
		return 1
	case rule.stabilized:
		return rule.alpha / math.Sqrt(float64(rank))
	}
	return rule.alpha / float64(rank)
}

// lists reports whether the list of names under key has one that is the end of path.
func (c *peftConfig) lists(key, path string) bool {
	names, _ := c.settings.Get(key).([]any)
	return slices.ContainsFunc(names, func(name any) bool { return endsIn(path, fmt.Sprint(name)) })
}

func endsIn(path, end string) bool { return strings.HasSuffix("."+path, "."+end) }

// tokensOf returns the ids of the tokens whose rows were trained in a layer.
func (c *peftConfig) tokensOf(layer string, rows *model.Tensor) ([]int64, error) {
	const key = "trainable_token_indices"
	listed, _ := c.settings.Get(key).([]any)
	for _, entry := range c.settings.Object(key) {
		if endsIn(layer, entry.Key) {
			listed, _ = entry.Value.([]any)
		}
	}
	var tokens []int64
	for _, value := range listed {
		if id, ok := value.(int64); ok && id >= 0 {
			tokens = append(tokens, id)
		}
	}
	if len(tokens) == 0 || len(rows.Shape) != 2 || rows.Shape[0] != int64(len(tokens)) {
		return nil, fmt.Errorf("its %s does not give an id to each row of %q; use the %s that was saved with it",
			key, rows.Name, peftConfigName)
	}
	return tokens, nil
}
