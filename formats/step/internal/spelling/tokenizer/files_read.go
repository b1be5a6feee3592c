package tokenizer

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// roles are those of transformers' special tokens that GGUF has keys for.
var roles = []string{"bos", "eos", "unk", "sep", "pad", "mask"}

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

// readFiles prefers tokenizer.json, as transformers does, to the older files that it was made from.
func (t *tokenizer) readFiles(folder *fields.Folder, config *fields.Fields, size int) {
	settings := folder.Object("tokenizer_config.json")
	for _, entry := range folder.Object("special_tokens_map.json").Entries {
		settings.Default(entry.Key, entry.Value)
	}
	var added []addedToken
	switch {
	case folder.Has("tokenizer.json"):
		added = t.readPipeline(folder, settings)
	case folder.Has("tokenizer.model"):
		t.readSentencePiece(folder, settings, config)
	case folder.Has("vocab.json") && folder.Has("merges.txt"):
		t.readMerges(folder, settings, config)
	case folder.Has("vocab.txt"):
		t.readWordPieces(folder, settings)
	default:
		t.Failf("the model has no tokenizer; put its tokenizer.json or tokenizer.model beside config.json")
	}
	if t.Err != nil {
		return
	}
	t.add(slices.Concat(listedTokens(folder, settings), added))
	folder.Take("tokenizer.model", "vocab.json", "merges.txt", "vocab.txt")
	t.readRoles(settings)
	t.resize(size, config)
	t.readIDs(config, folder.Object("generation_config.json"))
	t.readTemplates(folder, settings)
}

// readMerges reads the files of GPT-2's tokenizer, which leave the splitter to the tokenizer's class.
func (t *tokenizer) readMerges(folder *fields.Folder, settings, config *fields.Fields) {
	settings.Default("tokenizer_class", map[string]string{"gpt2": "GPT2Tokenizer", "qwen2": "Qwen2Tokenizer"}[config.Text("model_type")])
	class := strings.TrimSuffix(settings.Text("tokenizer_class"), "Fast")
	t.splitter = splitterNamed(map[string]string{"GPT2Tokenizer": "gpt-2", "Qwen2Tokenizer": "qwen2"}[class])
	if t.splitter == nil || settings.Flag("add_prefix_space", false) {
		t.Failf("the pre-tokenizer of this %q is unknown; save the tokenizer with transformers, which writes tokenizer.json", class)
		return
	}
	t.algorithm, t.nfc = byteLevel, t.splitter.nfc
	t.addBOS, t.addEOS = settings.Flag("add_bos_token", false), settings.Flag("add_eos_token", false)
	var ids map[string]int
	folder.Decode("vocab.json", &ids)
	t.putAll(ids)
	for line := range strings.Lines(folder.Text("merges.txt")) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#version") {
			t.merges = append(t.merges, line)
		}
	}
	settings.Default("eos_token", "<|endoftext|>")
}

func (t *tokenizer) readWordPieces(folder *fields.Folder, settings *fields.Fields) {
	t.algorithm, t.addBOS, t.addEOS = wordPiece, true, true
	t.lowercase = settings.Flag("do_lower_case", true)
	t.stripAccents = settings.Flag("strip_accents", t.lowercase)
	for line := range strings.Lines(folder.Text("vocab.txt")) {
		t.put(len(t.tokens), token{text: strings.TrimSuffix(line, "\n"), kind: normal})
	}
}

func (t *tokenizer) putAll(ids map[string]int) {
	t.grow(min(len(ids), maxTokens))
	for text, id := range ids {
		if id >= 0 && id < len(t.tokens) && t.tokens[id].kind != 0 {
			t.Failf("the tokenizer gives the id %d to two tokens; save it again", id)
		}
		t.put(id, token{text: text, kind: normal})
	}
}

// listedTokens returns the added tokens of the older files.
func listedTokens(folder *fields.Folder, settings *fields.Fields) (added []addedToken) {
	var ids map[string]int
	folder.Decode("added_tokens.json", &ids)
	for _, text := range slices.Sorted(maps.Keys(ids)) {
		added = append(added, addedToken{ID: ids[text], Content: text})
	}
	byID := settings.Object("added_tokens_decoder")
	for _, entry := range byID.Entries {
		id, err := strconv.Atoi(entry.Key)
		if err != nil {
			byID.Refuse(entry.Key, "its key must be an id")
		}
		item := byID.Nested(entry.Key, entry.Value)
		added = append(added, addedToken{
			ID: id, Content: item.Text("content"), Special: item.Flag("special", false), SingleWord: item.Flag("single_word", false),
			StripLeft: item.Flag("lstrip", false), StripRight: item.Flag("rstrip", false),
		})
	}
	return added
}

// add puts the added tokens over the vocabulary. The last for an id wins.
func (t *tokenizer) add(added []addedToken) {
	var inexact []string
	for _, a := range added {
		token := token{text: a.Content, kind: userDefined, stripsRight: a.StripRight}
		// Some models leave their markers unflagged, and llama.cpp would print those.
		if a.Special || strings.HasPrefix(a.Content, "<|") && strings.HasSuffix(a.Content, "|>") {
			token.kind = control
		}
		if a.ID >= 0 && a.ID < len(t.tokens) {
			token.score = t.tokens[a.ID].score
		}
		t.put(a.ID, token)
		if a.SingleWord || a.StripLeft {
			inexact = append(inexact, a.Content)
		}
	}
	t.AddAbout("llama.cpp has neither lstrip nor single_word, so the ids may differ around these tokens: %s", inexact...)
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
		name := settings.Get(role + "_token")
		if object, ok := name.(model.Metadata); ok {
			name = object.Get("content")
		}
		text, named := name.(string)
		id := t.find(text)
		if !named || id < 0 {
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

// resize gives each row of the embeddings one token.
func (t *tokenizer) resize(size int, config *fields.Fields) {
	t.grow(size)
	var beyond []string
	for _, token := range t.tokens[size:] {
		if token.kind.added() {
			beyond = append(beyond, token.text)
		} else if token.kind != 0 {
			config.Refuse("vocab_size", "the tokenizer has %d tokens; use the model's own tokenizer", len(t.tokens))
		}
	}
	t.AddAbout("the model has no embeddings for these added tokens, so they are left out: %s", beyond...)
	t.tokens = t.tokens[:size]
	for id, token := range t.tokens {
		if token.kind == 0 {
			t.tokens[id] = padding(id)
		}
	}
	maps.DeleteFunc(t.ids, func(_ string, id int) bool { return id >= size })
}

// readIDs takes from the model's configs the special ids that the tokenizer does not name, and those that end generation.
func (t *tokenizer) readIDs(configs ...*fields.Fields) {
	for _, config := range configs {
		for _, role := range roles {
			values, isList := config.Get(role + "_token_id").([]any)
			if !isList {
				values = []any{config.Get(role + "_token_id")}
			}
			for _, value := range values {
				id, ok := value.(int64)
				if !ok || id < 0 || id >= int64(len(t.tokens)) {
					continue
				}
				if _, named := t.ids[role]; !named {
					t.ids[role] = int(id)
				} else if role == "eos" && (isList || t.tokens[id].kind == control) {
					t.stops = append(t.stops, int(id))
				}
			}
		}
	}
}

func (t *tokenizer) readTemplates(folder *fields.Folder, settings *fields.Fields) {
	if legacy := folder.Object("chat_template.json"); legacy.Has("chat_template") {
		settings.Set("chat_template", legacy.Get("chat_template"))
	}
	if folder.Has("chat_template.jinja") {
		settings.Set("chat_template", folder.Text("chat_template.jinja"))
	}
	if list, several := settings.Get("chat_template").([]any); several {
		for _, item := range list {
			named := settings.Nested("chat_template", item)
			t.templates = append(t.templates, template{named.Text("name"), named.Text("template")})
		}
	} else if text := settings.Text("chat_template"); text != "" {
		t.templates = []template{{defaultTemplate, text}}
	}
	for _, name := range folder.Under("additional_chat_templates/") {
		t.templates = append(t.templates, template{strings.TrimSuffix(path.Base(name), ".jinja"), folder.Text(name)})
	}
}
