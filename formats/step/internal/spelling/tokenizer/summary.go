package tokenizer

import (
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

const templatesFolder = "additional_chat_templates/"

// The files that make up a tokenizer in transformers.
var (
	VocabularyFiles = []string{
		"tokenizer.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "vocab.json", "merges.txt",
		"vocab.txt",
	}
	SettingsFiles = []string{"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}
	TemplateFiles = []string{"chat_template.jinja", "chat_template.json"}
)

// IsTemplate reports whether the file called name holds a chat template.
func IsTemplate(name string) bool {
	return slices.Contains(TemplateFiles, name) || strings.HasPrefix(name, templatesFolder)
}

// Summary is what a model's weights and configs depend on in its tokenizer.
type Summary struct {
	// Tokens are in the order of their ids. They are nil if there is no vocabulary.
	Tokens []string
	// IDs are those of the special tokens, by role: "bos", "eos", "pad"...
	IDs map[string]int
	// Templates are by name.
	Templates map[string]string
}

// Summarize reads a tokenizer, whether or not llama.cpp could run it.
func Summarize(files []model.File) (Summary, error) {
	t := &tokenizer{Report: &fields.Report{}, ids: map[string]int{}}
	folder := fields.NewFolder(files, t.Report)
	settings := readSettings(folder)
	var p pipeline
	switch {
	case folder.Has("tokenizer.json"):
		folder.Decode("tokenizer.json", &p)
		if listOfLists.Match(p.Model.Vocab) {
			t.readUnigrams(&p)
		} else {
			t.readVocabulary(&p)
		}
	case folder.Has("vocab.json"):
		t.readVocabularyFile(folder)
	case folder.Has("vocab.txt"):
		t.readWordPieces(folder, settings)
	case sentencePieceFile(folder) != "":
		t.parseModel(folder.Bytes(sentencePieceFile(folder)))
		clear(t.ids)
	}
	summary := Summary{IDs: t.ids, Templates: map[string]string{}}
	if len(t.tokens) > 0 {
		t.addTokens(folder, settings, p.AddedTokens)
		t.readRoles(settings)
	}
	for _, token := range t.tokens {
		summary.Tokens = append(summary.Tokens, token.text)
	}
	t.readTemplates(folder, settings)
	for _, template := range t.templates {
		summary.Templates[template.Name] = template.Text
	}
	return summary, t.Err
}
