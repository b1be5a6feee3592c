package formats

import (
	"path"
	"regexp"
	"slices"
)

// loaderName matches the whole names under which loaders look for weights, and gives the role and any variant.
var loaderName = regexp.MustCompile(`^(?:(adapter|diffusion|open_clip)_)?(?:pytorch_|tf_|flax_)?model(\.[^.]+)?` +
	`\.(?:safetensors|bin|gguf|zt|zt1|tsar|hpt|mtx|h5|msgpack)$`)

// companions are the files that a loader reads together. Once a new model brings one of the
// leaders, any earlier file of the group would override it, or be mixed with it.
var companions = []struct{ leaders, others []string }{
	{
		leaders: []string{"config.json"},
		others: []string{
			"generation_config.json", "quantize_config.json", "quantization_config.json", "quant_config.json",
			"hf_quant_config.json", "*processor_config.json",
		},
	},
	{
		leaders: []string{"tokenizer_config.json", "tokenizer.json", "tokenizer.model"},
		others: []string{
			"special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "spiece.model",
			"tekken.json", "chat_template.jinja", "chat_template.json", TemplatesDir + "/*",
		},
	},
	{leaders: []string{"chat_template.jinja"}, others: []string{"chat_template.json", TemplatesDir + "/*"}},
}

// TemplatesDir is the one subfolder in which [Displaced] is interested.
const TemplatesDir = "additional_chat_templates"

// Displaced says which of a folder's files cannot stay beside a new model. written names the new model's
// files, the one that opens it first. weights are what it succeeds, in any format and sharding.
// rivals are other files that a loader would prefer to the new ones, or apply to them.
func Displaced(existing, written []string) (weights, rivals []string) {
	patterns := []string{"adapter_config.json"}
	if path.Ext(written[0]) == ".gguf" {
		patterns = append(patterns, "mmproj*.gguf")
	}
	for _, group := range companions {
		if slices.ContainsFunc(written, func(name string) bool { return slices.Contains(group.leaders, name) }) {
			patterns = slices.Concat(patterns, group.leaders, group.others)
		}
	}
	whole := WholeName(written[0])
	successor := loaderName.FindStringSubmatch(whole)
	for _, name := range existing {
		matches := func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // The patterns are well formed.
			return matched
		}
		earlier := loaderName.FindStringSubmatch(WholeName(name))
		sameRole := earlier != nil && successor != nil && slices.Equal(earlier[1:], successor[1:])
		switch {
		case slices.Contains(written, name):
		case sameRole || WholeName(name) == whole:
			weights = append(weights, name)
		case earlier != nil || slices.ContainsFunc(patterns, matches):
			rivals = append(rivals, name)
		}
	}
	return weights, rivals
}
