package tokenizer

import (
	"cmp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

const (
	modelKey         = "tokenizer.ggml.model"
	splitterKey      = "tokenizer.ggml.pre"
	tokensKey        = "tokenizer.ggml.tokens"
	kindsKey         = "tokenizer.ggml.token_type"
	scoresKey        = "tokenizer.ggml.scores"
	mergesKey        = "tokenizer.ggml.merges"
	addBOSKey        = "tokenizer.ggml.add_bos_token"
	addEOSKey        = "tokenizer.ggml.add_eos_token"
	addSEPKey        = "tokenizer.ggml.add_sep_token"
	spacePrefixKey   = "tokenizer.ggml.add_space_prefix"
	squeezeKey       = "tokenizer.ggml.remove_extra_whitespaces"
	charsMapKey      = "tokenizer.ggml.precompiled_charsmap"
	prependSchemeKey = "tokenizer.ggml.metaspace.prepend_scheme"
	nfcKey           = "tokenizer.ggml.normalizer.nfc"
	lowercaseKey     = "tokenizer.ggml.normalizer.lowercase"
	stripAccentsKey  = "tokenizer.ggml.normalizer.strip_accents"
	templateKey      = "tokenizer.chat_template"
	templateNamesKey = "tokenizer.chat_templates"
	nameKey          = "general.name"
)

// stopRoles are GGUF's places for tokens that end generation, besides eos.
var stopRoles = []string{"eot", "eom"}

// roleNames are GGUF's, where they are not transformers'.
var roleNames = map[string]string{"unk": "unknown", "sep": "seperator", "pad": "padding"} //nolint:misspell // sic

func idKey(role string) string {
	return "tokenizer.ggml." + cmp.Or(roleNames[role], role) + "_token_id"
}

func (t *tokenizer) writeKeys(keys *fields.Fields) {
	if t.algorithm == sentencePiece && t.pairs != nil {
		t.chooseBPE(keys)
	}
	keys.Set(modelKey, string(t.algorithm))
	keys.Set(splitterKey, "default")
	switch t.algorithm {
	case byteLevel:
		keys.Set(splitterKey, t.splitter.names[0])
		setList(keys, mergesKey, "string", t.merges, func(merge string) any { return merge })
		if t.nfc || t.splitter.nfc {
			keys.Set(nfcKey, t.nfc)
		}
	case listedMerges:
		setList(keys, mergesKey, "string", joinMerges(t.pairs), func(merge string) any { return merge })
		keys.Set(spacePrefixKey, false)
	case wordPiece:
		t.writeWordPieceKeys(keys)
	default:
		t.writeSentencePieceKeys(keys)
	}
	t.index()
	setList(keys, tokensKey, "string", t.tokens, func(token token) any { return token.text })
	setList(keys, kindsKey, "int32", t.tokens, func(token token) any { return int64(token.kind) })
	t.writeSpecialKeys(keys)
	t.writeStripping(keys)

	var names []string
	for _, template := range t.templates {
		if template.Name == DefaultTemplate {
			keys.Set(templateKey, template.Text)
		} else {
			keys.Set(templateKey+"."+template.Name, template.Text)
			names = append(names, template.Name)
		}
	}
	if names != nil {
		keys.Set(templateNamesKey, names)
	}
}

// setList states the type of a list, which llama.cpp checks.
func setList[T any](keys *fields.Fields, key string, element model.Type, items []T, value func(T) any) {
	values := make([]any, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	keys.Entries = keys.Entries.With(model.Entry{Key: key, Value: values, Type: model.ArrayOf(element)})
}

// writeWordPieceKeys marks the tokens that start a word, where WordPiece marks those that do not.
func (t *tokenizer) writeWordPieceKeys(keys *fields.Fields) {
	for id, token := range t.tokens {
		if rest, continues := strings.CutPrefix(token.text, "##"); token.kind == normal && continues {
			t.tokens[id].text = rest
		} else if token.kind == normal {
			t.tokens[id].text = space + token.text
		}
	}
	if !t.addBOS || !t.addEOS {
		t.Failf("llama.cpp puts WordPiece's [CLS] and [SEP] around every text, which this tokenizer does not")
	}
	if !t.lowercase || !t.stripAccents {
		keys.Set(lowercaseKey, t.lowercase)
		keys.Set(stripAccentsKey, t.stripAccents)
		t.Addf("this tokenizer keeps case or accents; "+
			"a llama.cpp too old to read %s drops both, and gives other ids", lowercaseKey)
	}
}

func (t *tokenizer) writeSentencePieceKeys(keys *fields.Fields) {
	for id, token := range t.tokens {
		// llama.cpp finds and prints added tokens as they are written.
		if token.kind == userDefined {
			t.tokens[id].text = strings.ReplaceAll(token.text, space, " ")
		}
	}
	setList(keys, scoresKey, "float32", t.tokens, func(token token) any { return token.score })
	keys.Set(spacePrefixKey, t.spacePrefix)
	if t.prependScheme != "" {
		keys.Set(prependSchemeKey, t.prependScheme)
	}
	if t.prependScheme == "first" {
		t.Addf("llama.cpp adds a space at the start and after each special token, where this tokenizer adds one only " +
			"at a start that has none")
	}
	if t.squeezeSpaces {
		keys.Set(squeezeKey, true)
	}
	if len(t.charsMap) > 0 {
		setList(keys, charsMapKey, "uint8", t.charsMap, func(b byte) any { return int64(b) })
	}
	if t.algorithm == sentencePiece && (t.squeezeSpaces || len(t.charsMap) > 0) {
		t.Addf("llama.cpp does not normalize text for SentencePiece's BPE, so extra spaces and rare characters may " +
			"get other ids")
	}
	if t.hasBytes() != (t.algorithm == sentencePiece) {
		t.Addf("llama.cpp has byte_fallback for BPE and not for Unigram, unlike this tokenizer, so characters " +
			"outside the vocabulary go wrong")
	}
}

func (t *tokenizer) writeSpecialKeys(keys *fields.Fields) {
	for _, role := range roles {
		if id, ok := t.ids[role]; ok {
			keys.Set(idKey(role), id)
		}
	}
	_, hasBOS := t.ids["bos"]
	_, hasEOS := t.ids["eos"]
	keys.Set(addBOSKey, t.addBOS && hasBOS)
	keys.Set(addEOSKey, t.addEOS && hasEOS)
	if t.addSEP {
		keys.Set(addSEPKey, true)
	}
	// The tokens that llama.cpp knows by their text need no key.
	stops := t.otherStops()
	isKnown := func(id int) bool { return slices.Contains(knownStops, t.tokens[id].text) && t.tokens[id].kind.added() }
	unknown := slices.DeleteFunc(slices.Clone(stops), isKnown)
	if len(unknown) > len(stopRoles) {
		t.Failf("the model stops at %d tokens, but a GGUF has no key for %q; take one that it never generates "+
			"out of eos_token_id", len(stops)+1, t.tokens[unknown[len(stopRoles)]].text)
	}
	if len(stops) > len(stopRoles) {
		stops = unknown
	}
	for i, id := range stops[:min(len(stops), len(stopRoles))] {
		keys.Set(idKey(stopRoles[i]), id)
	}
}

// otherStops returns each stop but eos once.
func (t *tokenizer) otherStops() (stops []int) {
	for _, id := range t.stops {
		if id != t.ids["eos"] && id < len(t.tokens) && !slices.Contains(stops, id) {
			stops = append(stops, id)
		}
	}
	return stops
}

// GGUF has no key for rstrip. In a model named Phi-3, llama.cpp sets it for
// all added tokens but phi3Keeps, and requires those and "</s>".
var phi3Keeps = []string{"<unk>", "<s>", "<|endoftext|>"}

func namesPhi3(name string) bool {
	name = strings.ToLower(name)
	return strings.Contains(name, "phi-3") || strings.Contains(name, "phi3")
}

// writeStripping names the model Phi-3 if that suits the tokens that its chat template uses.
func (t *tokenizer) writeStripping(keys *fields.Fields) {
	var stripping, keeping []string
	for _, token := range t.tokens {
		if token.stripsRight {
			stripping = append(stripping, token.text)
		} else if token.kind.added() && !slices.Contains(phi3Keeps, token.text) {
			keeping = append(keeping, token.text)
		}
	}
	missing := func(text string) bool { return t.find(text) < 0 }
	isPhi3 := keys.Text("general.architecture") == "phi3" && !missing("</s>") &&
		!slices.ContainsFunc(phi3Keeps, missing)
	if stripping == nil || !isPhi3 || slices.ContainsFunc(keeping, t.inTemplate) {
		t.AddAbout("llama.cpp has no rstrip, so it keeps the white space after these tokens: %s", stripping...)
		return
	}
	keys.Set(nameKey, "Phi-3")
	t.AddAbout("in a Phi-3, llama.cpp also drops the white space after these tokens: %s", keeping...)
}

func (t *tokenizer) inTemplate(token string) bool {
	return slices.ContainsFunc(t.templates, func(c template) bool { return strings.Contains(c.Text, token) })
}
