package tokenizer

import (
	"cmp"
	"slices"
	"strings"
)

// A splitter is how byte-level BPE cuts text into words. GGUF holds only its name,
// and llama.cpp has the patterns built in.
type splitter struct {
	// names are the values of tokenizer.ggml.pre that mean this splitter. The first is written.
	names []string
	// patterns apply in turn.
	patterns []string
	// wholeWords is tokenizer.json's ignore_merges: a word that is a token is not built from merges.
	wholeWords bool
	// nfc and addBOS apply if a GGUF does not say.
	nfc, addBOS bool
}

const (
	// digitPattern is what the pre-tokenizer Digits does, and gpt2Pattern what ByteLevel does.
	digitPattern  = `\p{N}`
	numberPattern = `\p{N}+`
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead         = `[^\r\n\p{L}\p{N}]?`
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	ideographs   = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
	blanks       = `|\s*[\r\n]+|\s+(?!\S)|\s+`

	llama3Pattern = contractions + `|` + lead + `\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*` + blanks
	qwen2Pattern  = contractions + `|` + lead + `\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*` + blanks
	qwen35Pattern = contractions + `|` + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + blanks
	seedPattern   = contractions + `|` + lead + `\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+` + blanks
	tekkenPattern = lead + upper + `*` + lower + `+|` + lead + upper + `+` + lower + `*` +
		`|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + blanks
	gpt4oPattern = lead + upper + `*` + lower + `+` + contractions + `?|` +
		lead + upper + `+` + lower + `*` + contractions + `?` +
		`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + blanks

	upperNotHan = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`
	lowerNotHan = `[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`
	kimiPattern = `[\p{Han}]+|` + lead + upperNotHan + `*` + lowerNotHan + `+` + contractions + `?|` +
		lead + upperNotHan + `+` + lowerNotHan + `*` + contractions + `?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*` + blanks
	bloomPattern = ` ?[^(\s|.,!?…。，、।۔،)]+`
)

// DeepSeek's patterns list their characters.
const (
	casedLetters = "" +
		"\\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-" +
		"\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481" +
		"\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b" +
		"\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b" +
		"\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb" +
		"\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128" +
		"\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4" +
		"\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf" +
		"\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8" +
		"-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943]+"
	punctuation      = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
	hanAndKana       = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
	deepSeek3Pattern = `[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_` + "`" + `{|}~][A-Za-z]+` +
		`|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*` + blanks
)

// Of splitters that act alike, the one with the oldest name comes first, since an unknown name does not load.
var splitters = []*splitter{
	{
		names: []string{
			"gpt-2", "phi-2", "mpt", "olmo", "mellum", "a.x-4.0", "trillion", "granite-docling", "modern-bert",
			"roberta-bpe", "exaone4", "jais", "gigachat",
		},
		patterns: []string{gpt2Pattern},
	},
	{
		names:    []string{"smollm", "starcoder", "refact", "command-r", "minerva-7b", "codeshell", "exaone"},
		patterns: []string{digitPattern, gpt2Pattern},
	},
	{
		names:    []string{"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2"},
		patterns: []string{llama3Pattern}, wholeWords: true, addBOS: true,
	},
	{names: []string{"glm4"}, patterns: []string{llama3Pattern}, wholeWords: true},
	{names: []string{"dbrx", "smaug-bpe", "chatglm-bpe"}, patterns: []string{llama3Pattern}},
	{names: []string{"qwen2", "deepseek-r1-qwen", "megrez"}, patterns: []string{qwen2Pattern}, nfc: true},
	{names: []string{"stablelm2", "hunyuan", "solar-open", "grok-2"}, patterns: []string{qwen2Pattern}},
	{names: []string{"qwen35"}, patterns: []string{qwen35Pattern}},
	{names: []string{"seed-coder"}, patterns: []string{seedPattern}},
	{
		names:    []string{"deepseek-coder"},
		patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, ideographs, digitPattern},
	},
	{
		names:    []string{"deepseek-llm"},
		patterns: []string{`[\r\n]`, casedLetters, punctuation, `\s+$`, ideographs, numberPattern},
	},
	{names: []string{"deepseek-v3", "hunyuan-dense"}, patterns: []string{`\p{N}{1,3}`, hanAndKana, deepSeek3Pattern}},
	{names: []string{"tekken", "pixtral"}, patterns: []string{tekkenPattern}, wholeWords: true, addBOS: true},
	{names: []string{"gpt-4o", "llama4"}, patterns: []string{gpt4oPattern}},
	{names: []string{"minimax-m2"}, patterns: []string{gpt4oPattern}, nfc: true},
	{names: []string{"kimi-k2"}, patterns: []string{kimiPattern}},
	{names: []string{"bloom", "poro-chat", "gpt3-finnish"}, patterns: []string{bloomPattern}},
}

// respell turns other ways to write a pattern into those above.
var respell = strings.NewReplacer("\r", `\r`, "\n", `\n`,
	`(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])`, contractions)

func splitterNamed(name string) *splitter {
	for _, s := range splitters {
		if slices.Contains(s.names, name) {
			return s
		}
	}
	return nil
}

// splitterOf returns the splitter that has the patterns, and if possible treats whole words alike.
func splitterOf(patterns []string, wholeWords bool) (found *splitter) {
	for _, s := range splitters {
		if !slices.Equal(s.patterns, patterns) {
			continue
		}
		if s.wholeWords == wholeWords {
			return s
		}
		found = cmp.Or(found, s)
	}
	return found
}

func splitterNames() string {
	var names []string
	for _, s := range splitters {
		names = append(names, s.names[0])
	}
	return strings.Join(names, ", ")
}
