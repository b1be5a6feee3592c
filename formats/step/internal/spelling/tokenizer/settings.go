package tokenizer

import (
	"cmp"
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

// readSettings returns tokenizer_config.json. In one too old to list its added tokens, special_tokens_map.json wins.
func readSettings(folder *fields.Folder) *fields.Fields {
	settings, older := folder.Object("tokenizer_config.json"), folder.Object("special_tokens_map.json")
	if !settings.Has(addedTokensKey) {
		for _, entry := range older.Entries {
			settings.Set(entry.Key, entry.Value)
		}
	}
	return settings
}

// classesByFamily gives the class that transformers takes if no file names one.
var classesByFamily = map[string]string{
	"gpt2": "GPT2", "qwen2": "Qwen2", "bert": "Bert", "llama": "Llama", "roberta": "Roberta", "t5": "T5",
	"gemma": "Gemma", "gemma2": "Gemma", "gemma3": "Gemma", "gemma3_text": "Gemma",
}

// classOf returns the start of the name of the tokenizer's class: "Llama" for LlamaTokenizerFast.
func classOf(settings, config *fields.Fields) string {
	name := cmp.Or(settings.Text("tokenizer_class"), config.Text("tokenizer_class"),
		classesByFamily[config.Text("model_type")])
	return strings.TrimSuffix(strings.TrimSuffix(name, "Fast"), "Tokenizer")
}

// These classes build a part of their pipeline from tokenizer_config.json, whatever tokenizer.json says.
var (
	setsEnds        = []string{"Llama", "CodeLlama", "Gemma", "Cohere", "GPTNeoX"}
	setsSpacePrefix = []string{"Llama", "CodeLlama", "T5", "XLMRoberta"}
	setsBytePrefix  = []string{"GPT2", "Roberta", "Bart", "GPTNeoX", "Qwen2", "CodeGen"}
	setsCase        = []string{"Bert", "DistilBert", "Electra", "MPNet", "MobileBert"}
)

// overridePipeline applies the settings that win over tokenizer.json.
func (t *tokenizer) overridePipeline(settings *fields.Fields) {
	switch t.algorithm {
	case wordPiece:
		if slices.Contains(setsCase, t.class) { // They also put [CLS] and [SEP] around every text.
			t.addBOS, t.addEOS = true, true
		}
		if slices.Contains(setsCase, t.class) && settings.Has("do_lower_case") {
			t.lowercase = settings.Flag("do_lower_case", true)
			t.stripAccents = settings.Flag("strip_accents", t.lowercase)
		}
		if slices.Contains(setsCase, t.class) && !settings.Flag("tokenize_chinese_chars", true) {
			settings.Refuse("tokenize_chinese_chars", "llama.cpp always splits Chinese text into characters")
		}
	case byteLevel:
		if slices.Contains(setsBytePrefix, t.class) {
			t.spacePrefix = settings.Flag("add_prefix_space", t.spacePrefix)
		}
		if t.spacePrefix {
			t.Failf("the tokenizer has add_prefix_space, which llama.cpp lacks for byte-level BPE")
		}
	default:
		if slices.Contains(setsSpacePrefix, t.class) {
			t.spacePrefix = settings.Flag("add_prefix_space", t.spacePrefix)
		}
		if !t.spacePrefix {
			t.prependScheme = ""
		}
	}
	t.addBOS = t.addsToken(settings, "add_bos_token", t.addBOS)
	t.addEOS = t.addsToken(settings, "add_eos_token", t.addEOS)
}

// addsToken settles whether a token goes at one end of each text. transformers 5 goes by tokenizer.json alone, but
// a model whose files disagree was trained with version 4.
func (t *tokenizer) addsToken(settings *fields.Fields, key string, inPipeline bool) bool {
	if settings.Flag(key, inPipeline) == inPipeline {
		return inPipeline
	}
	if !slices.Contains(setsEnds, t.class) {
		t.Addf("tokenizer_config.json and tokenizer.json disagree on %s; it is %t, as in transformers", key, inPipeline)
		return inPipeline
	}
	t.Addf("tokenizer_config.json and tokenizer.json disagree on %s; it is %t, as in transformers 4", key, !inPipeline)
	return !inPipeline
}
