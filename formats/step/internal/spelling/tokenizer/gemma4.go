package tokenizer

import (
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

// The model gemma4 is BPE by listed merges on raw UTF-8, with SentencePiece's marks for spaces and bytes.

// parsedByChat are special in transformers, but llama.cpp's parser of Gemma 4's replies needs to see them.
var parsedByChat = []string{
	"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", `<|"|>`,
}

// chooseBPE picks the one of llama.cpp's two models that gives the ids of a SentencePiece BPE from tokenizer.json.
func (t *tokenizer) chooseBPE(keys *fields.Fields) {
	isGemma4 := strings.HasPrefix(keys.Text("general.architecture"), "gemma4")
	for id, token := range t.tokens {
		if isGemma4 && slices.Contains(parsedByChat, token.text) {
			t.tokens[id].kind = userDefined
		}
	}
	unlisted := t.unlistedMerge()
	switch {
	case (isGemma4 || unlisted != nil) && t.suitsListedMerges():
		t.algorithm = listedMerges
	case unlisted != nil:
		t.Failf("tokenizer.json has the token %q and no merge of %q with %q, but llama.cpp would join them, "+
			"and so give other ids", unlisted[0]+unlisted[1], unlisted[0], unlisted[1])
	}
}

// suitsListedMerges reports whether the tokenizer does what gemma4 has built in: it starts each text with BOS and
// no space, and joins no line break to other text.
func (t *tokenizer) suitsListedMerges() bool {
	spansLines := func(token token) bool {
		return token.kind == normal && strings.Contains(token.text, "\n") && strings.Trim(token.text, "\n") != ""
	}
	return t.addBOS && !t.spacePrefix && t.hasBytes() && !slices.ContainsFunc(t.tokens, spansLines)
}
