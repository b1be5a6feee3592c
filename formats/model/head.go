package model

import (
	"regexp"
	"slices"
	"strings"
)

// TieKey is the setting by which a model uses its embedding as its head too.
const TieKey = "tie_word_embeddings"

// Head describes the matrix that gives a language model's logits, in transformers' spelling.
type Head struct {
	// Name is the head's weight, whether or not it is stored. It is "" if ztfs cannot tell.
	Name string
	// Embedding is "" unless the model has exactly one.
	Embedding string
	// Copies are the stored copies of the embedding, in the stacks of an encoder-decoder.
	Copies []string
	// Stored says that the checkpoint has the head. Tied says that a loader uses one tensor for head and embedding.
	Stored, Tied bool
	// Unused says that the model's class computes no logits, as a classifier or a bare encoder.
	Unused bool
}

const usualHead = "lm_head.weight"

// otherHeads gives the head of each model_type that does not call it lm_head, or "" where it varies.
var otherHeads = invert(map[string]string{
	"proj_out.weight":                "whisper moonshine moonshine_streaming canary cohere_asr",
	"output_projection.weight":       "biogpt trocr",
	"embed_out.weight":               "gpt_neox gpt_neox_japanese",
	"cls.predictions.decoder.weight": "bert big_bird deberta deberta-v2 ernie fnet megatron-bert mobilebert roformer",
	"lm_head.decoder.weight":         "roberta xlm-roberta camembert esm longformer mpnet",
	"decoder.weight":                 "modernbert modernbert-decoder",
	"vocab_projector.weight":         "distilbert",
	"predictions.decoder.weight":     "albert",
	"lm_head.out_proj.weight":        "t5gemma t5gemma2",
	"head.weight":                    "rwkv",
	"":                               "blip csm electra convbert flaubert fsmt git kosmos-2 speecht5 xlm xlnet",
})

func invert(lists map[string]string) map[string]string {
	inverse := map[string]string{}
	for key, list := range lists {
		for word := range strings.FieldsSeq(list) {
			inverse[word] = key
		}
	}
	return inverse
}

var (
	// tiedByDefault matches the families that tie a stored head although their config does not say so.
	tiedByDefault = regexp.MustCompile(`^(gemma|cohere|lfm2|.*bert|.*bart|.*t5$|` +
		`(gpt2|gpt_bigcode|gpt_neo|bloom|falcon|mamba|mpt|opt|smollm3|starcoder2|whisper)$)`)
	headlessClass = regexp.MustCompile(`(Model|Classification|QuestionAnswering|MultipleChoice)$`)
)

// Head returns the head of m, whose settings are config.
func (m *Model) Head(config Metadata) Head {
	family := config.Text("model_type")
	name, isOther := otherHeads[family]
	if !isOther {
		name = usualHead
	}
	head := Head{Name: name}
	if stored := m.namesEndingIn(usualHead, name); slices.Contains(stored, name) {
		head.Stored = true
	} else if stored = m.namesEndingIn(usualHead); len(stored) == 1 {
		head.Name, head.Stored = stored[0], true
	}

	embeddings := m.namesEndingIn("embed_tokens.weight", "wte.weight", "word_embeddings.weight",
		"tok_embeddings.weight",
		"embed_in.weight", "backbone.embeddings.weight")
	if shared := m.namesEndingIn("shared.weight"); len(shared) == 1 {
		head.Embedding, head.Copies = shared[0], embeddings
	} else if len(embeddings) == 1 {
		head.Embedding = embeddings[0]
	}

	outer, inner := config.Get(TieKey), config.Object("text_config").Get(TieKey)
	if outer != nil || inner != nil {
		head.Tied = outer == true || inner == true
	} else {
		head.Tied = config != nil && (!head.Stored || tiedByDefault.MatchString(family))
	}
	class := config.Class()
	head.Unused = headlessClass.MatchString(class) && !strings.HasSuffix(class, "HeadModel") && !head.Stored
	return head
}

// Class returns the class of transformers that wrote a config.json, or "".
func (m Metadata) Class() string {
	classes, _ := m.Get("architectures").([]any)
	if len(classes) == 0 {
		return ""
	}
	class, _ := classes[0].(string)
	return class
}

// Names returns the names of all tensors, including those that filters have dropped.
func (m *Model) Names() []string {
	names := slices.Clone(m.Dropped)
	for _, t := range m.Tensors {
		names = append(names, t.Name)
	}
	return names
}

func (m *Model) namesEndingIn(ends ...string) []string {
	return slices.DeleteFunc(m.Names(), func(name string) bool {
		return !slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix("."+name, "."+end) })
	})
}

var loadedNames = strings.NewReplacer(
	"_orig_mod.", "", "_checkpoint_wrapped_module.", "", "_fsdp_wrapped_module.", "",
	"LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias",
)

// LoadedName returns the name of the parameter that a checkpoint's tensor is meant for. It drops what torch.compile
// and distributed training add to names, and renames the gamma and beta of old norms as transformers does.
func LoadedName(name string) string { return strings.TrimPrefix(loadedNames.Replace(name), "module.") }
