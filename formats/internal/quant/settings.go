package quant

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// settings are the description of a model's quantization, or a part of it.
type settings struct {
	model.Metadata
	method string
	file   string
	// config is the whole of config.json.
	config model.Metadata
}

// settingFiles are where quantizers kept the settings before config.json had them.
var settingFiles = []struct{ name, method string }{
	{"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}, {"hf_quant_config.json", "modelopt"},
	{"quantization_config.json", "auto-round"}, {"quanto_qmap.json", ""},
}

func isSettingsFile(name string) bool {
	return slices.ContainsFunc(settingFiles, func(f struct{ name, method string }) bool { return f.name == name })
}

// settingPaths returns where a config has settings: first its own, then those of parts such as text_config.
func settingPaths(config model.Metadata) (paths [][]string) {
	for _, key := range []string{"quantization", "quantization_config", "compression_config"} { // MLX has the first.
		if len(config.Object(key)) > 0 {
			paths = append(paths, []string{key})
		}
	}
	for _, entry := range config {
		part, _ := entry.Value.(model.Metadata)
		for _, path := range settingPaths(part) {
			if path[len(path)-1] == "quantization_config" {
				paths = append(paths, append([]string{entry.Key}, path...))
			}
		}
	}
	return paths
}

func readSettings(m *model.Model) (settings, error) {
	if m.Architecture() != "" {
		return settings{}, nil // A config.json beside a GGUF describes the model that it was made from.
	}
	config, err := m.Config()
	if err != nil {
		return settings{}, err
	}
	if paths := settingPaths(config); len(paths) > 0 {
		return settingsIn(config, paths)
	}
	for _, file := range settingFiles {
		if file.method == "" {
			continue
		}
		own, err := m.Settings(file.name)
		if err != nil || own != nil {
			s := settings{Metadata: own, file: file.name, config: config}
			s.method = cmp.Or(s.text("quant_method"), file.method)
			return s, err
		}
	}
	return settings{config: config}, nil
}

// settingsIn returns the settings at the first path. They hold for the whole model.
func settingsIn(config model.Metadata, paths [][]string) (settings, error) {
	first := paths[0]
	s := settings{Metadata: config.Object(first...), file: model.ConfigFile, config: config}
	s.method = s.text("quant_method")
	switch {
	case s.number("bits") > 0 && s.number("group_size") > 0 && (s.method == "" || first[0] == "quantization"):
		s.method = "mlx"
	case s.Get("load_in_4bit") == true || s.Get("load_in_8bit") == true:
		s.method = "bitsandbytes"
	case s.method == "" && s.text("quant_algo") != "":
		s.method = "modelopt"
	case s.method == "":
		s.method = "(none given)"
	}
	for _, other := range paths[1:] {
		if len(first) > 1 && !config.Object(other...).Equal(s.Metadata) {
			return s, unsupported("%s: %s and %s differ, and ztfs cannot tell which tensors each is for",
				s.file, strings.Join(first, "."), strings.Join(other, "."))
		}
	}
	return s, nil
}

// keys are names of settings, with white space between them.
type keys string

// only refuses a setting that is not among the known ones, unless it is null or empty.
func (s settings) only(known keys) error {
	names := strings.Fields(string(known))
	for _, entry := range s.Metadata {
		if !slices.Contains(names, entry.Key) && !isEmpty(entry.Value) {
			return fmt.Errorf("ztfs does not know the setting %q, which may change what the weights are", entry.Key)
		}
	}
	return nil
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case model.Metadata:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil
}

// objects returns the values of s that are objects, such as the settings of single modules.
func (s settings) objects() (objects []settings) {
	for _, entry := range s.Metadata {
		if inner, ok := entry.Value.(model.Metadata); ok {
			objects = append(objects, settings{Metadata: inner, method: s.method, file: s.file})
		}
	}
	return objects
}

// eachOnly is [settings.only] for each of [settings.objects].
func (s settings) eachOnly(known keys) error {
	for _, entry := range s.Metadata {
		inner, _ := entry.Value.(model.Metadata)
		if err := (settings{Metadata: inner}).only(known); err != nil {
			return fmt.Errorf("in %q: %w", entry.Key, err)
		}
	}
	return nil
}

// spares reports whether the settings list a tensor's module as not quantized.
func (s settings) spares(name string) bool {
	for key := range strings.FieldsSeq(string(sparedKeys)) {
		for _, module := range s.texts(key) {
			if strings.Contains("."+name, "."+module+".") {
				return true
			}
		}
	}
	return false
}

// texts returns the strings in a list.
func (s settings) texts(key string) (texts []string) {
	list, _ := s.Get(key).([]any)
	for _, item := range list {
		if text, ok := item.(string); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

// shape returns a list of numbers.
func (s settings) shape(key string) (shape []int64) {
	list, _ := s.Get(key).([]any)
	for _, item := range list {
		shape = append(shape, whole(item))
	}
	return shape
}

// parseObject returns the JSON object that value is, or holds as text. It is nil for any other value.
func parseObject(value any) model.Metadata {
	if text, ok := value.(string); ok && strings.HasPrefix(strings.TrimSpace(text), "{") {
		value, _ = model.ParseObject([]byte(text))
	}
	object, _ := value.(model.Metadata)
	return object
}

// readObject parses the JSON that a tensor of bytes holds.
func readObject(t *model.Tensor) (settings, error) {
	text, err := mmapio.Head(t.Data(), maxSmall)
	if err != nil {
		return settings{}, err
	}
	object, _ := model.ParseObject(text)
	if object == nil {
		err = mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("%q is not JSON; download or copy the model again", t.Name))
	}
	return settings{Metadata: object}, err
}

// object returns the settings under key, which are empty if there are none.
func (s settings) object(key string) settings {
	s.Metadata, _ = s.Get(key).(model.Metadata)
	return s
}

// text returns, in lower case, the first of the keys that has a string.
func (s settings) text(keys ...string) string { return strings.ToLower(s.Text(keys...)) }

// number returns the first of the keys that has a whole number, or 0.
func (s settings) number(keys ...string) int64 {
	for _, key := range keys {
		if n := whole(s.Get(key)); n != 0 {
			return n
		}
	}
	return 0
}

// whole returns a number such as 4 or 4.0, and 0 for any other value.
func whole(value any) int64 {
	if f, ok := value.(float64); ok && f == float64(int32(f)) {
		return int64(f)
	}
	n, _ := value.(int64)
	return n
}

// block returns a list of two positive numbers.
func (s settings) block(key string) (b block, ok bool) {
	if sides := s.shape(key); len(sides) == 2 {
		b = block{sides[0], sides[1]}
	}
	return b, b.height > 0 && b.width > 0
}

// oneOf refuses a value of a setting that is neither empty nor known.
func oneOf(setting, value string, known ...string) error {
	if value != "" && !slices.Contains(known, value) {
		return fmt.Errorf("ztfs does not know the %s %q, only %s", setting, value, strings.Join(known, ", "))
	}
	return nil
}
