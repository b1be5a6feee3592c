// Package tokenizer translates a tokenizer between transformers' files and GGUF's keys.
// It tokenizes nothing itself.
package tokenizer

import (
	"fmt"
	"unicode/utf8"

	"ztfs/formats/step/internal/spelling/fields"
)

// maxTokens bounds what a config can make ztfs allocate. The largest vocabularies have 500,000.
const maxTokens = 1 << 22

// An algorithm goes by its tokenizer.ggml.model.
type algorithm string

const (
	byteLevel     algorithm = "gpt2"
	sentencePiece algorithm = "llama" // SentencePiece's BPE
	unigram       algorithm = "t5"    // SentencePiece's other model
	listedMerges  algorithm = "gemma4"
	wordPiece     algorithm = "bert"
)

// A kind is a value of tokenizer.ggml.token_type. SentencePiece numbers them alike.
type kind int64

const (
	normal kind = iota + 1
	unknown
	control
	userDefined
	unused
	singleByte
)

// added reports whether such a token is found in the text before the algorithm runs.
func (k kind) added() bool { return k == unknown || k == control || k == userDefined }

// A token with no kind is an id that the tokenizer does not use.
type token struct {
	text  string
	score float32
	kind  kind
	// stripsRight says that the token swallows the white space after it.
	stripsRight bool
	// needsContext stands for lstrip and single_word. normalized says that the token is looked for in normalized text.
	needsContext, normalized bool
}

// padding returns the token that fills an unused id, since llama.cpp wants one for each row of the embeddings.
func padding(id int) token {
	return token{text: fmt.Sprintf("[PAD%d]", id), score: -10000, kind: unused}
}

// space is what SentencePiece writes for a space.
const space = "\u2581"

// tokenizer is what both sides can say.
type tokenizer struct {
	*fields.Report
	algorithm algorithm
	// class is that of transformers, without "Tokenizer".
	class  string
	tokens []token
	// ids are those of the special tokens, by their roles in transformers: "bos", "eos"...
	ids map[string]int
	// stops are the ids besides eos that end generation.
	stops          []int
	addBOS, addEOS bool
	// addSEP says that sep follows the eos between the two texts of a pair, as in RoBERTa.
	addSEP    bool
	templates []template

	// These serve byte-level BPE. A merge is two tokens with a space between.
	merges   []string
	splitter *splitter
	nfc      bool

	// These serve SentencePiece. prependScheme is Metaspace's, if that adds the prefix.
	spacePrefix, squeezeSpaces bool
	prependScheme              string
	charsMap                   []byte
	// pairs are the merges of a SentencePiece BPE, if they are known.
	pairs [][2]string

	// These serve WordPiece.
	lowercase, stripAccents bool
}

// template is a chat template.
type template struct {
	Name string `json:"name"`
	Text string `json:"template"`
}

// DefaultTemplate is the name of the template that has none.
const DefaultTemplate = "default"

// ToGGUF adds to keys the tokenizer that folder holds, with size tokens. config is the model's.
func ToGGUF(folder *fields.Folder, config *fields.Fields, size int64, keys *fields.Fields, report *fields.Report) {
	if size > maxTokens {
		config.Refuse("vocab_size", "the limit is %d", maxTokens)
		return
	}
	t := &tokenizer{Report: report, ids: map[string]int{}}
	if t.readFiles(folder, config, int(size)); t.Err == nil {
		t.writeKeys(keys)
	}
}

// FromGGUF adds to folder the tokenizer that keys hold, and its special ids to config and generation.
func FromGGUF(keys *fields.Fields, folder *fields.Folder, config, generation *fields.Fields, report *fields.Report) {
	if name := keys.Text(modelKey); name == "" || name == "none" || name == "no_vocab" {
		report.Addf("the model has no tokenizer, so none is written")
		return
	}
	t := &tokenizer{Report: report, ids: map[string]int{}}
	t.readKeys(keys)
	if t.Err != nil {
		return
	}
	t.writeFiles(folder)
	t.writeIDs(config)
	t.writeIDs(generation)
}

// index returns the id of each token. Neither runtime takes a token that has two.
func (t *tokenizer) index() map[string]int {
	ids := make(map[string]int, len(t.tokens))
	for id, token := range t.tokens {
		if first, twice := ids[token.text]; twice {
			t.Failf("the tokens %d and %d would both be %q, which the runtime refuses", first, id, token.text)
		} else if !utf8.ValidString(token.text) {
			t.Failf("token %d, %q, is not UTF-8", id, token.text)
		}
		ids[token.text] = id
	}
	return ids
}

// find returns the id of one token, or -1.
func (t *tokenizer) find(text string) int {
	for id, token := range t.tokens {
		if token.text == text && token.kind != 0 {
			return id
		}
	}
	return -1
}

// put gives id to a token.
func (t *tokenizer) put(id int, token token) {
	if id < 0 || id >= maxTokens {
		t.Failf("the token %q has the id %d, but ids run from 0 to %d", token.text, id, maxTokens-1)
		return
	}
	t.grow(id + 1)
	t.tokens[id] = token
}

func (t *tokenizer) grow(size int) {
	t.tokens = append(t.tokens, make([]token, max(size-len(t.tokens), 0))...)
}
