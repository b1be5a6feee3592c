package tokenizer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

// defaultIDs are what llama.cpp assumes of a GGUF that does not say.
var defaultIDs = map[algorithm]map[string]int{
	byteLevel:     {},
	listedMerges:  {},
	sentencePiece: {"unk": 0, "bos": 1, "eos": 2},
	unigram:       {"pad": 0, "eos": 1, "unk": 2},
	wordPiece:     {"pad": 0, "unk": 100, "bos": 101, "sep": 102, "mask": 103},
}

// knownStops end generation in llama.cpp by their text alone, so its converter gives them no key.
var knownStops = []string{
	"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<end_of_turn>",
	"<|return|>", "<|call|>", "<eos>", "<turn|>", "<|tool_response>",
}

func (t *tokenizer) readKeys(keys *fields.Fields) {
	t.algorithm = algorithm(keys.Text(modelKey))
	if defaultIDs[t.algorithm] == nil {
		keys.Refuse(modelKey, "ztfs knows gpt2, llama, gemma4, t5 and bert")
		return
	}
	if t.readTokens(keys); t.Err != nil {
		return
	}
	t.readSpecialKeys(keys)
	switch splitter := keys.Text(splitterKey); t.algorithm {
	case byteLevel:
		t.splitter = splitterNamed(splitter)
		if t.splitter == nil {
			keys.Refuse(splitterKey, "the pre-tokenizers that ztfs knows are %s; if one of them is right, set it "+
				"with `ztfs meta set`", splitterNames())
			return
		}
		t.merges, t.nfc, t.addBOS = keys.Texts(mergesKey), keys.Flag(nfcKey, t.splitter.nfc), t.splitter.addBOS
	case listedMerges:
		t.pairs = splitMerges(keys.Texts(mergesKey))
		keys.Ignore(spacePrefixKey)
	case wordPiece:
		t.readWordPieceKeys(keys)
	default:
		t.readSentencePieceKeys(keys)
	}
	t.addBOS, t.addEOS = keys.Flag(addBOSKey, t.addBOS), keys.Flag(addEOSKey, t.addEOS)
	t.addBOS = t.addBOS || t.algorithm == listedMerges // whatever the key says
	t.addSEP = keys.Flag(addSEPKey, keys.Text(splitterKey) == "roberta-bpe")

	if text := keys.Text(templateKey); text != "" {
		t.templates = []template{{DefaultTemplate, text}}
	}
	keys.Ignore(templateNamesKey)
	for _, entry := range keys.Entries {
		if name, ok := strings.CutPrefix(entry.Key, templateKey+"."); ok {
			t.templates = append(t.templates, template{name, keys.Text(entry.Key)})
		}
	}
	name, _ := keys.Entries.Get(nameKey).(string)
	if namesPhi3(name) {
		for id, token := range t.tokens {
			t.tokens[id].stripsRight = token.kind.added() && !slices.Contains(phi3Keeps, token.text)
		}
	}
}

func (t *tokenizer) readTokens(keys *fields.Fields) {
	for id, text := range keys.Texts(tokensKey) {
		t.put(id, token{text: text, kind: normal})
	}
	perToken := func(key string) []float64 {
		if !keys.Has(key) {
			return nil
		}
		numbers := keys.Numbers(key)
		if len(numbers) < len(t.tokens) {
			keys.Refuse(key, "needs a value for each of the %d tokens", len(t.tokens))
			return nil
		}
		return numbers[:len(t.tokens)]
	}
	for id, number := range perToken(kindsKey) {
		t.tokens[id].kind = cmp.Or(kind(number), normal)
	}
	for id, score := range perToken(scoresKey) {
		t.tokens[id].score = float32(score)
	}
	for len(t.tokens) > 0 && isPadding(t.tokens[len(t.tokens)-1]) {
		t.tokens = t.tokens[:len(t.tokens)-1]
	}
}

var paddingText = regexp.MustCompile(`^` + space + `?\[PAD\d+\]$`)

func isPadding(token token) bool { return token.kind != normal && paddingText.MatchString(token.text) }

func (t *tokenizer) readSpecialKeys(keys *fields.Fields) {
	for _, role := range slices.Concat(roles, stopRoles, []string{"cls"}) {
		id, known := defaultIDs[t.algorithm][role]
		// transformers would cut every text at an ordinary token that had a role.
		known = known && id < len(t.tokens) && (t.tokens[id].kind != normal || !keys.Has(kindsKey))
		if stated, ok := keys.Get(idKey(role)).(int64); ok {
			id, known = int(stated), true
		}
		if known && id >= 0 && id < len(t.tokens) {
			t.ids[role] = id
		}
	}
	isUnknown := func(token token) bool { return token.kind == unknown }
	if id := slices.IndexFunc(t.tokens, isUnknown); id >= 0 && !keys.Has(idKey("unk")) {
		t.ids["unk"] = id
	}
	for _, role := range stopRoles {
		if id, ok := t.ids[role]; ok {
			t.stops = append(t.stops, id)
		}
	}
	for _, text := range knownStops {
		// In gpt-oss, <|end|> ends only a part of a reply.
		endsPart := text == "<|end|>" && t.find("<|return|>") >= 0
		if id := t.find(text); id >= 0 && t.tokens[id].kind.added() && !endsPart {
			t.stops = append(t.stops, id)
		}
	}
}

func (t *tokenizer) readWordPieceKeys(keys *fields.Fields) {
	t.lowercase = keys.Flag(lowercaseKey, true)
	t.stripAccents = keys.Flag(stripAccentsKey, t.lowercase)
	if id, ok := t.ids["cls"]; ok {
		t.ids["bos"] = id
	}
	for id, token := range t.tokens {
		// Early GGUFs leave [unused0] and its like unmarked.
		bracketed := len(token.text) > 2 && token.text[0] == '[' && strings.HasSuffix(token.text, "]")
		if word, starts := strings.CutPrefix(token.text, space); starts {
			t.tokens[id].text = word
		} else if token.kind == normal && !bracketed {
			t.tokens[id].text = "##" + token.text
		}
	}
}

func (t *tokenizer) readSentencePieceKeys(keys *fields.Fields) {
	isBPE := t.algorithm == sentencePiece
	t.addBOS, t.addEOS = isBPE, !isBPE
	t.spacePrefix, t.prependScheme = keys.Flag(spacePrefixKey, isBPE), keys.Text(prependSchemeKey)
	t.squeezeSpaces = keys.Flag(squeezeKey, false)
	if keys.Has(charsMapKey) {
		for _, number := range keys.Numbers(charsMapKey) {
			t.charsMap = append(t.charsMap, byte(int(number)))
		}
	}
	if keys.Has(mergesKey) {
		t.pairs = splitMerges(keys.Texts(mergesKey))
	}
}

// readOriginalMerges takes the merges of a tokenizer.json that lies with the GGUF, whose scores may have lost them.
func (t *tokenizer) readOriginalMerges(folder *fields.Folder) {
	if t.pairs == nil && folder.Has("tokenizer.json") {
		var p pipeline
		folder.Decode("tokenizer.json", &p)
		t.pairs = t.mergesOf(&p)
	}
}
