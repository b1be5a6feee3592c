package tokenizer

import (
	"encoding/json"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

type object = map[string]any

func (t *tokenizer) writeFiles(folder *fields.Folder) {
	// PreTrainedTokenizerFast runs tokenizer.json as it stands, where a model's own class would rebuild it.
	settings := object{
		"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": []string{"input_ids", "attention_mask"},
		"clean_up_tokenization_spaces": false,
	}
	for _, role := range roles {
		if id, ok := t.ids[role]; ok {
			settings[role+"_token"] = t.tokens[id].text
		}
	}
	if len(t.templates) == 1 && t.templates[0].Name == DefaultTemplate {
		settings["chat_template"] = t.templates[0].Text
	} else if t.templates != nil {
		settings["chat_template"] = t.templates
	}

	ids := t.index()
	var file object
	switch t.algorithm {
	case byteLevel:
		file = t.byteLevelPipeline(ids)
	case wordPiece:
		file = t.wordPiecePipeline(settings)
	case sentencePiece:
		t.readOriginalMerges(folder)
		fallthrough
	default:
		file = t.sentencePiecePipeline(ids)
	}
	file["version"], file["added_tokens"] = "1.0", t.addedTokens()
	if file["post_processor"] == nil {
		file["post_processor"] = t.postProcessor()
	}
	// These would override what is written here.
	folder.Take("special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json")
	folder.Write("tokenizer.json", file)
	folder.Write("tokenizer_config.json", settings)
}

func (t *tokenizer) addedTokens() []addedToken {
	added := []addedToken{}
	for id, token := range t.tokens {
		if token.kind.added() {
			added = append(added, addedToken{ID: id, Content: token.text, Special: token.kind != userDefined,
				StripRight: token.stripsRight})
		}
	}
	return added
}

// vocabulary lists the added tokens too, since that alone pins their ids.
func (t *tokenizer) vocabulary() json.RawMessage {
	ids := make(model.Metadata, len(t.tokens))
	for id, token := range t.tokens {
		ids[id] = model.Entry{Key: token.text, Value: int64(id)}
	}
	return model.AppendJSON(nil, ids)
}

// textOf returns the special token of a role, or nil.
func (t *tokenizer) textOf(role string) any {
	if id, ok := t.ids[role]; ok {
		return t.tokens[id].text
	}
	return nil
}

func (t *tokenizer) byteLevelPipeline(ids map[string]int) object {
	bytes := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}
	var stages []object
	for _, pattern := range t.splitter.patterns {
		switch pattern {
		case gpt2Pattern:
			bytes["use_regex"] = true
		case digitPattern:
			stages = append(stages, object{"type": "Digits", "individual_digits": true})
		default:
			stages = append(stages, object{"type": "Split", "pattern": object{"Regex": pattern},
				"behavior": "Isolated", "invert": false})
		}
	}
	for _, merge := range t.merges {
		left, right, _ := strings.Cut(merge, " ")
		for _, text := range []string{left, right, left + right} {
			if _, known := ids[text]; !known {
				t.Failf("%s has %q, but %q is not a token", mergesKey, merge, text)
			}
		}
	}
	file := object{
		"pre_tokenizer": object{"type": "Sequence", "pretokenizers": append(stages, bytes)},
		"model": object{"type": "BPE", "vocab": t.vocabulary(), "merges": t.merges,
			"ignore_merges": t.splitter.wholeWords},
		"decoder": bytes,
	}
	if t.nfc {
		file["normalizer"] = object{"type": "NFC"}
	}
	return file
}

func (t *tokenizer) wordPiecePipeline(settings object) object {
	first, last := t.textOf("bos"), t.textOf("sep")
	if first == nil || last == nil || t.textOf("unk") == nil {
		t.Failf("WordPiece needs %s, %s and %s; set them with `ztfs meta set`", idKey("bos"), idKey("sep"),
			idKey("unk"))
	}
	settings["tokenizer_class"], settings["cls_token"] = "BertTokenizerFast", first
	settings["do_lower_case"], settings["strip_accents"] = t.lowercase, t.stripAccents
	for _, key := range []string{"bos_token", "eos_token", "model_input_names"} {
		delete(settings, key)
	}
	return object{
		"normalizer": object{
			"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
			"lowercase": t.lowercase, "strip_accents": t.stripAccents,
		},
		"pre_tokenizer": object{"type": "BertPreTokenizer"},
		"model": object{
			"type": "WordPiece", "vocab": t.vocabulary(), "unk_token": t.textOf("unk"),
			"continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
		},
		"post_processor": object{"type": "BertProcessing", "cls": []any{first, t.ids["bos"]},
			"sep": []any{last, t.ids["sep"]}},
		"decoder": object{"type": "WordPiece", "prefix": "##", "cleanup": true},
	}
}

func replace(kind, pattern, content string) object {
	return object{"type": "Replace", "pattern": object{kind: pattern}, "content": content}
}

func (t *tokenizer) sentencePiecePipeline(ids map[string]int) object {
	file, normalizers := object{}, []object{}
	if len(t.charsMap) > 0 {
		normalizers = append(normalizers, object{"type": "Precompiled", "precompiled_charsmap": t.charsMap})
	}
	if t.squeezeSpaces {
		normalizers = append(normalizers, object{"type": "Strip", "strip_left": true, "strip_right": true},
			replace("Regex", " {2,}", " "))
	}
	decoders := []object{replace("String", space, " "), {"type": "ByteFallback"}, {"type": "Fuse"}}
	if t.spacePrefix {
		decoders = append(decoders, object{"type": "Strip", "content": " ", "start": 1, "stop": 0})
	}
	switch {
	case t.spacePrefix && t.algorithm == unigram && t.prependScheme != "first":
		file["pre_tokenizer"] = object{"type": "Metaspace", "replacement": space, "prepend_scheme": "always",
			"split": false}
	case t.spacePrefix && (t.prependScheme == "first" || t.prependScheme == "always"):
		file["pre_tokenizer"] = object{"type": "Metaspace", "replacement": space, "prepend_scheme": t.prependScheme,
			"split": false}
	case t.spacePrefix:
		normalizers = append(normalizers, object{"type": "Prepend", "prepend": space})
		fallthrough
	default:
		normalizers = append(normalizers, replace("String", " ", space))
	}
	file["normalizer"] = object{"type": "Sequence", "normalizers": normalizers}
	file["decoder"] = object{"type": "Sequence", "decoders": decoders}

	if t.algorithm != unigram {
		merges := t.pairs
		if t.algorithm == sentencePiece {
			merges = t.mergesByScore(ids)
		}
		file["model"] = object{
			"type": "BPE", "vocab": t.vocabulary(), "merges": merges,
			"unk_token": t.textOf("unk"), "fuse_unk": true, "byte_fallback": t.hasBytes(),
		}
		return file
	}
	pieces := make([][2]any, len(t.tokens))
	for id, token := range t.tokens {
		pieces[id] = [2]any{token.text, token.score}
	}
	file["model"] = object{"type": "Unigram", "vocab": pieces, "unk_id": t.ids["unk"], "byte_fallback": t.hasBytes()}
	return file
}

// postProcessor puts bos and eos around each text, as far as they are wanted.
func (t *tokenizer) postProcessor() object {
	specials := object{}
	special := func(role string, wanted bool) []object {
		id, known := t.ids[role]
		if !known || !wanted {
			return nil
		}
		text := t.tokens[id].text
		specials[text] = object{"id": text, "ids": []int{id}, "tokens": []string{text}}
		return []object{{"SpecialToken": object{"id": text, "type_id": 0}}}
	}
	text := func(id string) []object { return []object{{"Sequence": object{"id": id, "type_id": 0}}} }
	first, last, between := special("bos", t.addBOS), special("eos", t.addEOS), special("bos", t.addBOS)
	if t.addSEP {
		between = special("sep", true)
	}
	single := slices.Concat(first, text("A"), last)
	pair := slices.Concat(single, between, text("B"), last)
	return object{"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": specials}
}

// writeIDs sets absent ids to null, since a family's defaults may lie outside this vocabulary.
func (t *tokenizer) writeIDs(config *fields.Fields) {
	for _, role := range []string{"bos", "eos", "pad"} {
		config.Set(role+"_token_id", nil)
		if id, ok := t.ids[role]; ok {
			config.Set(role+"_token_id", id)
		}
	}
	if eos, ok := t.ids["eos"]; ok && len(t.otherStops()) > 0 {
		stops := []any{int64(eos)}
		for _, id := range t.otherStops() {
			stops = append(stops, int64(id))
		}
		config.Set("eos_token_id", stops)
	}
}
