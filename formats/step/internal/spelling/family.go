package spelling

import (
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// families lists what can be translated. Of those that share an architecture, the marked ones come first.
var families = []*family{mixtral, mistral, llama, qwen2, qwen3, qwen3MoE, gemma2, gemma3, phi3, gpt2, bert}

// A family is a kind of model, as both runtimes know it.
type family struct {
	// modelType and class are transformers' names for it, and architecture is llama.cpp's.
	modelType, class, architecture string
	// wrapper is the model_type of a multimodal model that has this one as its text_config.
	wrapper string
	// markedBy tells a GGUF of this family from others of its architecture.
	markedBy func(keys *fields.Fields) bool
	// encoder says that the model generates no text.
	encoder bool
	// partialRotary says that RoPE may leave part of each head alone.
	partialRotary bool

	// defaults are what transformers assumes of a config.json that does not say.
	defaults map[string]any
	settings []setting

	// prefix starts the names of all tensors but the head. A checkpoint may lack it.
	prefix string
	// respell turns other names that transformers accepts into those of modules.
	respell *strings.Replacer
	// unused matches the tensors that llama.cpp has no use for.
	unused  *regexp.Regexp
	modules []module
	// expertNames are those of an expert's gate, up and down projections, if there are experts.
	expertNames []string
}

// writtenPrefix returns the prefix of class. An encoder's class is the bare model.
func (f *family) writtenPrefix() string {
	if f.encoder {
		return ""
	}
	return f.prefix
}

// A setting translates some values of config.json, and the keys that stand for them.
type setting struct{ toGGUF, toConfig func(*translation) }

// A module is a weight, and perhaps a bias.
type module struct {
	// torch and gguf are its names. # stands for a layer's number, and * for an expert's.
	torch, gguf string
	// shape is the weight's, as in GGUF.
	shape []size
	// bias is empty for none, always, or the key of config.json that decides.
	bias  string
	flags flags
}

const always = "always"

type flags uint8

const (
	// rotated rows are paired for RoPE: the halves of a head in transformers, and neighbours in llama.cpp.
	rotated flags = 1 << iota
	// transposed weights are stored as [in, out] by transformers.
	transposed
	// offByOne weights are stored less 1 by transformers.
	offByOne
	// wide weights must be float32 in llama.cpp, as every vector must.
	wide
	// tiable weights may be absent, and are then the embeddings.
	tiable
)

func vector(torch, gguf string, length size) module {
	return module{torch: torch, gguf: gguf, shape: []size{length}}
}

func matrix(torch, gguf string, rows, columns size) module {
	return module{torch: torch, gguf: gguf, shape: []size{rows, columns}}
}

// with returns the modules with more flags.
func with(more flags, modules ...module) []module {
	modules = slices.Clone(modules)
	for i := range modules {
		modules[i].flags |= more
	}
	return modules
}

// biased returns the modules with a bias: always, or if config.json sets the key.
func biased(key string, modules ...module) []module {
	modules = slices.Clone(modules)
	for i := range modules {
		modules[i].bias = key
	}
	return modules
}

func familyNames(name func(*family) string) string {
	var names []string
	for _, f := range families {
		names = append(names, name(f))
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

// readConfig finds the family by config.json, and fills in its defaults.
func (t *translation) readConfig() {
	t.config = t.folder.Object(configFile)
	modelType := t.config.Text("model_type")
	i := slices.IndexFunc(families, func(f *family) bool { return f.modelType == modelType || f.wrapper == modelType && modelType != "" })
	if i < 0 {
		t.config.Refuse("model_type", "the families that ztfs knows are %s", familyNames(func(f *family) string { return f.modelType }))
		return
	}
	if t.family = families[i]; modelType == t.family.wrapper {
		for _, entry := range t.config.Object("text_config").Entries {
			if entry.Value != nil || !t.config.Has(entry.Key) {
				t.config.Set(entry.Key, entry.Value)
			}
		}
	}
	for key, value := range t.family.defaults {
		t.config.Default(key, value)
	}
	if t.config.Has("auto_map") {
		t.Addf("config.json names code of its own (auto_map), which is not read: the model is taken for transformers' own %s", t.family.modelType)
	}
}

// startConfig finds the family by the GGUF's keys.
func (t *translation) startConfig() {
	architecture := t.keys.Text(architectureKey)
	i := slices.IndexFunc(families, func(f *family) bool {
		return f.architecture == architecture && (f.markedBy == nil || f.markedBy(t.keys))
	})
	if i < 0 {
		t.keys.Refuse(architectureKey, "the architectures that ztfs knows are %s", familyNames(func(f *family) string { return f.architecture }))
		return
	}
	t.family = families[i]
	t.config = fields.New(configFile, model.Metadata{
		{Key: "architectures", Value: []any{t.family.class}}, {Key: "model_type", Value: t.family.modelType},
	}, t.Report)
}
