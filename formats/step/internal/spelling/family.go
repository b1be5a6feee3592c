package spelling

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// families lists what can be translated. Of those that share an architecture, the marked ones come first.
var families = []*family{
	mixtral, mistral, llama, llama4, ministral3, smolLM3, arcee, seedOSS, minimaxM2, hunyuanDense, exaone4,
	qwen2, qwen2MoE, qwen2VL, qwen3, qwen3MoE, qwen3VL, qwen3VLMoE, qwen3Next, qwen35, qwen35MoE,
	gemma, gemma2, gemmaEmbedding, gemma3, gemma4, gptOSS, phi2, phi3,
	deepseekV2, deepseekV3, glm4MoELite, glm4, glm4MoE, dots1, ernie, ernieMoE,
	granite, graniteMoE, graniteHybrid, nemotron, nemotronHMoE, nemotronH, lfm2, lfm2MoE, mamba, mamba2,
	olmo, olmo3, olmo2, olmoe, cohere, cohere2, stableLM, starcoder2, jais2,
	gpt2, starcoder, gptNeoX, bloom,
	distilBERT, bert, roberta, modernBERT, euroBERT, umT5Encoder, t5Encoder, t5,
}

// A family is a kind of model, as both runtimes know it.
type family struct {
	// modelType and class are transformers' names for it, and architecture is llama.cpp's.
	modelType, class, architecture string
	// aliases are other model types that mean the same.
	aliases []string
	// returnsAs is the model_type of class, where a GGUF comes back as a plainer model that computes the same.
	returnsAs string
	// markedBy tells a GGUF of this family from others of its architecture, and chosenBy a config.json
	// from others of its model_type.
	markedBy, chosenBy condition
	// encoder says that the model generates no text.
	encoder bool
	// partialRotary says that RoPE may leave part of each head alone.
	partialRotary bool
	// rotaryHead is the length that RoPE takes for a head's, if that is another.
	rotaryHead size

	// defaults are what transformers assumes of a config.json that does not say.
	defaults values
	settings setting

	// prefix starts the names of all tensors but the head, and is "model." if empty. A checkpoint may lack it.
	prefix string
	// respell turns other names that transformers accepts into those of modules.
	respell *strings.Replacer
	// unused matches the tensors that llama.cpp has no use for.
	unused  *regexp.Regexp
	modules modules
}

type values = map[string]any

// noPrefix is the prefix of a family that has none.
const noPrefix = "."

func (f *family) namePrefix() string { return strings.TrimPrefix(cmp.Or(f.prefix, "model."), noPrefix) }

// torchName returns the name under which the family's class stores a slot. An encoder's class is the bare model.
func (f *family) torchName(s slot, name string) string {
	if f.encoder || s.outside {
		return name
	}
	return f.namePrefix() + name
}

// textTypes gives the family of each multimodal model's text_config, unless that names its own.
var textTypes = map[string]string{
	"gemma3": "gemma3_text", "gemma4": "gemma4_text", "llama4": "llama4_text", "mistral3": "mistral",
	"qwen2_vl": "qwen2_vl_text", "qwen2_5_vl": "qwen2_5_vl_text", "qwen3_vl": "qwen3_vl_text",
	"qwen3_vl_moe": "qwen3_vl_moe_text", "qwen3_5": "qwen3_5_text", "qwen3_5_moe": "qwen3_5_moe_text",
}

// towers matches the tensors of a multimodal model that are not its language model's.
var towers = regexp.MustCompile(`^(model\.)?(visual|(vision|audio)_(tower|model)|multi_modal_projector|` +
	`embed_(vision|audio))\.`)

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
	t.config = t.folder.Object(model.ConfigFile)
	class, modelType := t.config.Entries.Class(), t.config.Text("model_type")
	ownCode := t.config.Has("auto_map")
	textType, multimodal := textTypes[modelType]
	if multimodal {
		modelType = textType
		t.enterTextConfig()
		if inner := t.config.Text("model_type"); t.nested && textTypes[inner] == "" {
			modelType = cmp.Or(inner, textType)
		}
	}
	i := slices.IndexFunc(families, func(f *family) bool {
		named := f.modelType == modelType || slices.Contains(f.aliases, modelType)
		return named && (f.chosenBy == nil || f.chosenBy(t))
	})
	if i < 0 {
		t.config.Refuse("model_type", "the families that ztfs knows are %s",
			familyNames(func(f *family) string { return f.modelType }))
		return
	}
	t.family, t.class, t.multimodal = families[i], class, multimodal
	for key, value := range t.family.defaults {
		t.config.Default(key, value)
	}
	if ownCode && !multimodal && class != "" && stem(class) != stem(t.family.class) {
		t.Failf("config.json names the class %s, in code of its own (auto_map) that ztfs cannot read; "+
			"if it computes what transformers' %s does, remove auto_map", class, t.family.class)
	}
}

var classTask = regexp.MustCompile(`(For[A-Z]\w*|(LMHead)?Model)$`)

// stem returns what the names of a family's classes share.
func stem(class string) string { return classTask.ReplaceAllString(class, "") }

// enterTextConfig takes the language model's settings for the config. Older files have them at the top.
func (t *translation) enterTextConfig() {
	outer := t.config
	t.nested = outer.Has("text_config")
	if !t.nested {
		outer.Ignore("vision_config")
		return
	}
	t.config = outer.Object("text_config")
	for _, entry := range outer.Entries {
		if strings.HasSuffix(entry.Key, "_token_id") && !t.config.Has(entry.Key) {
			t.config.Set(entry.Key, entry.Value)
		}
	}
	if outer.Has("eos_token_id") {
		t.config.Set("eos_token_id", outer.Get("eos_token_id"))
	}
	if outer.Has(model.TieKey) {
		t.config.Set(model.TieKey, outer.Flag(model.TieKey, false) || t.config.Flag(model.TieKey, false))
	} else if outer.Text("model_type") == "mistral3" {
		t.config.Set(model.TieKey, true)
	}
}

// readKeys finds the family by the GGUF's keys, and starts its config.
func (t *translation) readKeys() {
	t.keys = fields.New("the metadata", t.model.Metadata, t.Report)
	architecture := t.keys.Text(architectureKey)
	t.source = model.ByName(t.model.Tensors)
	for _, t.family = range families {
		if t.family.architecture == architecture && (t.family.markedBy == nil || t.family.markedBy(t)) {
			t.config = fields.New(model.ConfigFile, nil, t.Report)
			t.config.Set("architectures", []string{t.family.class})
			t.config.Set("model_type", cmp.Or(t.family.returnsAs, t.family.modelType))
			return
		}
	}
	t.family = nil
	t.keys.Refuse(architectureKey, "the architectures that ztfs knows are %s",
		familyNames(func(f *family) string { return f.architecture }))
}

// hasKey holds if the GGUF has one of the architecture's keys.
func hasKey(name string) condition {
	return func(t *translation) bool { return t.keys.Has(t.key(name)) }
}

// hasTensor holds if the source has a tensor whose name ends so.
func hasTensor(end string) condition {
	return func(t *translation) bool {
		return slices.ContainsFunc(t.model.Tensors, func(tensor *model.Tensor) bool {
			return strings.HasSuffix(tensor.Name, end)
		})
	}
}
