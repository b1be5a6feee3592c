package tokenizer

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// roles are those of transformers' special tokens that GGUF has keys for.
var roles = []string{"bos", "eos", "unk", "sep", "pad", "mask"}

const addedTokensKey = "added_tokens_decoder"

// addedToken is an entry of tokenizer.json's added_tokens.
type addedToken struct {
	ID         int    `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	StripLeft  bool   `json:"lstrip"`
	StripRight bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`
}

// addTokens puts the added tokens over the vocabulary. inPipeline are those of tokenizer.json.
func (t *tokenizer) addTokens(folder *fields.Folder, settings *fields.Fields, inPipeline []addedToken) {
	var older map[string]int
	folder.Decode("added_tokens.json", &older)
	if !settings.Has(addedTokensKey) {
		for _, text := range slices.Sorted(maps.Keys(older)) {
			t.add(addedToken{ID: older[text], Content: text, Normalized: true})
		}
	}
	for _, a := range inPipeline {
		t.add(a)
	}
	// tokenizer_config.json sets a token's flags, but cannot take an id that tokenizer.json has given away.
	ids := t.idsByText()
	for _, a := range listedTokens(settings) {
		if id, known := ids[a.Content]; known && folder.Has("tokenizer.json") {
			a.ID = id
		} else if folder.Has("tokenizer.json") && a.ID >= 0 && a.ID < len(t.tokens) && t.tokens[a.ID].kind != 0 {
			a.ID = len(t.tokens)
		}
		t.add(a)
		ids[a.Content] = a.ID
	}
	for _, text := range t.namedTokens(settings) {
		id, known := ids[text]
		if !known {
			id, ids[text] = len(t.tokens), len(t.tokens)
		}
		if !known || t.tokens[id].kind == normal {
			t.add(addedToken{ID: id, Content: text, Special: true})
		}
	}
}

func (t *tokenizer) idsByText() map[string]int {
	ids := make(map[string]int, len(t.tokens))
	for id, token := range t.tokens {
		if token.kind != 0 {
			ids[token.text] = id
		}
	}
	return ids
}

// listedTokens returns the added tokens of tokenizer_config.json, by id.
func listedTokens(settings *fields.Fields) (added []addedToken) {
	byID := settings.Object(addedTokensKey)
	for _, entry := range byID.Entries {
		id, err := strconv.Atoi(entry.Key)
		if err != nil {
			byID.Refuse(entry.Key, "its key must be an id")
		}
		item := byID.Nested(entry.Key, entry.Value)
		special := item.Flag("special", false)
		added = append(added, addedToken{
			ID: id, Content: item.Text("content"), Special: special, Normalized: item.Flag("normalized", !special),
			SingleWord: item.Flag("single_word", false),
			StripLeft:  item.Flag("lstrip", false), StripRight: item.Flag("rstrip", false),
		})
	}
	slices.SortStableFunc(added, func(a, b addedToken) int { return cmp.Compare(a.ID, b.ID) })
	return added
}

// namedTokens returns the special tokens that the settings name, in the order in which transformers adds new ones.
func (t *tokenizer) namedTokens(settings *fields.Fields) (texts []string) {
	var values []any
	for _, role := range []string{"bos", "eos", "unk", "sep", "pad", "cls", "mask"} {
		values = append(values, settings.Get(role+"_token"))
	}
	extra := settings.Get("extra_special_tokens")
	byName, _ := extra.(model.Metadata)
	for _, entry := range settings.Entries {
		if strings.HasSuffix(entry.Key, "_token") {
			values = append(values, entry.Value)
		}
	}
	for _, entry := range byName {
		values = append(values, entry.Value)
	}
	list, _ := extra.([]any)
	if len(list) == 0 {
		list, _ = settings.Get("additional_special_tokens").([]any)
	}
	for _, value := range append(values, list...) {
		if text := contentOf(value); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

// contentOf returns the text of a token that is given as a string or as an object.
func contentOf(value any) string {
	if object, ok := value.(model.Metadata); ok {
		return object.Text("content")
	}
	text, _ := value.(string)
	return text
}

func (t *tokenizer) add(a addedToken) {
	token := token{
		text: a.Content, kind: userDefined, stripsRight: a.StripRight,
		needsContext: a.SingleWord || a.StripLeft, normalized: a.Normalized,
	}
	// Some models leave their markers unflagged, and llama.cpp would print those.
	if a.Special || strings.HasPrefix(a.Content, "<|") && strings.HasSuffix(a.Content, "|>") {
		token.kind = control
	}
	if a.ID >= 0 && a.ID < len(t.tokens) {
		token.score = t.tokens[a.ID].score
	}
	t.put(a.ID, token)
}

// noteInexactTokens names the added tokens that llama.cpp, which looks for them as written, finds elsewhere.
func (t *tokenizer) noteInexactTokens() {
	var inContext, normalized []string
	normalizes := t.lowercase || t.stripAccents || len(t.charsMap) > 0 || t.spacePrefix && t.prependScheme == ""
	for _, token := range t.tokens {
		if token.needsContext {
			inContext = append(inContext, token.text)
		}
		if token.normalized && normalizes {
			normalized = append(normalized, token.text)
		}
	}
	t.AddAbout("llama.cpp has neither lstrip nor single_word, so the ids may differ around these tokens: %s",
		inContext...)
	t.AddAbout("llama.cpp finds these added tokens only as written, and not in normalized text: %s", normalized...)
}

// readRoles finds the special tokens that the settings name, unless the pipeline has fixed them.
func (t *tokenizer) readRoles(settings *fields.Fields) {
	if t.algorithm == wordPiece {
		for _, role := range []string{"cls", "sep", "unk", "pad", "mask"} {
			settings.Default(role+"_token", "["+strings.ToUpper(role)+"]")
		}
		settings.Set("bos_token", settings.Get("cls_token"))
		settings.Set("eos_token", settings.Get("sep_token"))
	}
	for _, role := range roles {
		text := contentOf(settings.Get(role + "_token"))
		id := t.find(text)
		if text == "" || id < 0 {
			continue
		}
		if t.tokens[id].kind != unknown {
			t.tokens[id].kind = control
		}
		if _, fixed := t.ids[role]; !fixed {
			t.ids[role] = id
		} else if role == "eos" {
			t.stops = append(t.stops, id)
		}
	}
}
