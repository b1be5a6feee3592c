package tokenizer

import (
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
	digitPattern = `\p{N}`
	gpt2Pattern  = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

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
	gpt4oPattern = lead + upper + `*` + lower + `+` + contractions + `?|` + lead + upper + `+` + lower + `*` + contractions + `?` +
		`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + blanks
)

var splitters = []*splitter{
	{names: []string{"gpt-2", "phi-2", "mpt", "olmo", "mellum", "a.x-4.0", "trillion", "granite-docling"}, patterns: []string{gpt2Pattern}},
	{names: []string{"smollm", "starcoder", "refact", "command-r", "minerva-7b"}, patterns: []string{digitPattern, gpt2Pattern}},
	{names: []string{"llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"}, patterns: []string{llama3Pattern}, wholeWords: true, addBOS: true},
	{names: []string{"dbrx", "smaug-bpe"}, patterns: []string{llama3Pattern}},
	{names: []string{"qwen2", "deepseek-r1-qwen", "megrez"}, patterns: []string{qwen2Pattern}, nfc: true},
	{names: []string{"qwen35"}, patterns: []string{qwen35Pattern}},
	{names: []string{"seed-coder"}, patterns: []string{seedPattern}},
	{names: []string{"deepseek-coder"}, patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, ideographs, digitPattern}},
	{names: []string{"tekken", "pixtral"}, patterns: []string{tekkenPattern}, wholeWords: true, addBOS: true},
	{names: []string{"gpt-4o"}, patterns: []string{gpt4oPattern}},
}

// respell turns other ways to write a pattern into those above.
var respell = strings.NewReplacer("\r", `\r`, "\n", `\n`, `(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])`, contractions)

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
		if slices.Equal(s.patterns, patterns) && (found == nil || s.wholeWords == wholeWords) {
			found = s
		}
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
