package tokenizer

import (
	"maps"
	"path"
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

// readFiles prefers tokenizer.json, as transformers does, to the older files that it was made from.
func (t *tokenizer) readFiles(folder *fields.Folder, config *fields.Fields, size int) {
	settings := readSettings(folder)
	t.class = classOf(settings, config)
	var added []addedToken
	switch {
	case folder.Has("tokenizer.json"):
		added = t.readPipeline(folder, settings)
	case sentencePieceFile(folder) != "":
		t.readSentencePiece(folder, settings)
	case folder.Has("vocab.json") && folder.Has("merges.txt"):
		t.readMerges(folder, settings)
	case folder.Has("vocab.txt"):
		t.readWordPieces(folder, settings)
	default:
		t.Failf("the model has no tokenizer; put its tokenizer.json or tokenizer.model beside config.json")
	}
	if t.Err != nil {
		return
	}
	t.addTokens(folder, settings, added)
	folder.Take(VocabularyFiles...)
	t.readRoles(settings)
	t.resize(size, config)
	t.noteInexactTokens()
	t.readIDs(config, folder.Object("generation_config.json"))
	t.readTemplates(folder, settings)
}

// readMerges reads the files of GPT-2's tokenizer, which leave the splitter to the tokenizer's class.
func (t *tokenizer) readMerges(folder *fields.Folder, settings *fields.Fields) {
	t.splitter = splitterNamed(map[string]string{"GPT2": "gpt-2", "Qwen2": "qwen2"}[t.class])
	if t.splitter == nil || settings.Flag("add_prefix_space", false) {
		t.Failf("the pre-tokenizer of this %sTokenizer is unknown; save it with transformers, which writes "+
			"tokenizer.json", t.class)
		return
	}
	t.algorithm, t.nfc = byteLevel, t.splitter.nfc
	t.addBOS, t.addEOS = settings.Flag("add_bos_token", false), settings.Flag("add_eos_token", false)
	t.readVocabularyFile(folder)
	for line := range strings.Lines(folder.Text("merges.txt")) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#version") {
			t.merges = append(t.merges, line)
		}
	}
	settings.Default("eos_token", "<|endoftext|>")
}

func (t *tokenizer) readVocabularyFile(folder *fields.Folder) {
	var ids map[string]int
	folder.Decode("vocab.json", &ids)
	t.putAll(ids)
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

// readIDs takes from the model's configs the special ids that the tokenizer does not name, and the stop tokens.
func (t *tokenizer) readIDs(config, generation *fields.Fields) {
	for _, role := range roles {
		stated := slices.Concat(t.statedIDs(config, role), t.statedIDs(generation, role))
		if _, named := t.ids[role]; !named && len(stated) > 0 {
			t.ids[role] = stated[0]
		}
	}
	stops := t.statedIDs(generation, "eos")
	for _, id := range t.statedIDs(config, "eos") {
		// transformers goes by generation_config.json if there is one, so an ordinary token here is a stale default.
		if t.tokens[id].kind == control || !generation.Has("eos_token_id") {
			t.stops = append(t.stops, id)
		}
	}
	t.stops = append(t.stops, stops...)
}

// statedIDs returns the id that a config gives to a role, or its list of ids.
func (t *tokenizer) statedIDs(config *fields.Fields, role string) (ids []int) {
	value := config.Get(role + "_token_id")
	values, isList := value.([]any)
	if !isList {
		values = []any{value}
	}
	for _, value := range values {
		if id, ok := value.(int64); ok && id >= 0 && id < int64(len(t.tokens)) {
			ids = append(ids, int(id))
		}
	}
	return ids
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
		t.templates = []template{{DefaultTemplate, text}}
	}
	for _, name := range folder.Under(templatesFolder) {
		t.templates = append(t.templates, template{strings.TrimSuffix(path.Base(name), ".jinja"), folder.Text(name)})
	}
}
