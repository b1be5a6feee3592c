package quant

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/model"
)

// settings are the description of a model's quantization.
type settings struct {
	model.Metadata
	method string
	file   string
}

// settingKeys are where config.json has the settings, the first taking precedence. MLX has the first.
var settingKeys = [][]string{
	{"quantization"}, {"quantization_config"}, {"compression_config"},
	{"text_config", "quantization_config"},
}

// settingFiles are where quantizers kept the settings before config.json had them.
var settingFiles = []struct{ name, method string }{
	{"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}, {"hf_quant_config.json", "modelopt"},
}

func readSettings(c *model.Model) (settings, error) {
	config, err := c.Config()
	if err != nil {
		return settings{}, err
	}
	for _, path := range settingKeys {
		s := settings{Metadata: config.Object(path...), file: model.ConfigFile}
		switch s.method = s.text("quant_method"); {
		case len(s.Metadata) == 0:
			continue
		case s.number("bits") > 0 && s.number("group_size") > 0 && (s.method == "" || path[0] == "quantization"):
			s.method = "mlx"
		case s.Get("load_in_4bit") == true || s.Get("load_in_8bit") == true:
			s.method = "bitsandbytes"
		case s.method == "" && s.text("quant_algo") != "":
			s.method = "modelopt"
		}
		s.method = cmp.Or(s.method, "(none given)")
		return s, nil
	}
	for _, file := range settingFiles {
		if own, err := c.Settings(file.name); err != nil || own != nil {
			s := settings{Metadata: own, file: file.name}
			s.method = cmp.Or(s.text("quant_method"), file.method)
			return s, err
		}
	}
	return settings{}, nil
}

// withoutSettings removes all that would make a loader take c for quantized.
func withoutSettings(c *model.Model, s settings) (*model.Model, error) {
	if _, has := c.Metadata.Find(comfyMetadata); has {
		c.Metadata = c.Metadata.Without(comfyMetadata)
	}
	if s.method == unconfigured {
		return c, nil
	}
	c.Beside = nil
	for _, file := range settingFiles {
		c.Files = slices.DeleteFunc(slices.Clone(c.Files), func(f model.File) bool { return f.Name == file.name })
	}
	var removals []model.Setting
	for _, path := range settingKeys {
		removals = append(removals, model.Setting{Path: path, Value: model.Absent{}})
	}
	return c.WithSettings(model.ConfigFile, removals...)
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
	if list, _ := s.Get(key).([]any); len(list) == 2 {
		b = block{whole(list[0]), whole(list[1])}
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
