package tokenizer

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
	"ztfs/mmapio"
)

type files = map[string]string

func folderOf(texts files, report *fields.Report) *fields.Folder {
	var list []model.File
	for name, text := range texts {
		list = append(list, model.File{Name: name, Data: mmapio.Bytes([]byte(text))})
	}
	return fields.NewFolder(list, report)
}

func keysOf(texts files, size int64) (*fields.Fields, *fields.Report) {
	report := &fields.Report{Notices: &model.Notices{}}
	folder, keys := folderOf(texts, report), fields.New("keys", nil, report)
	ToGGUF(folder, folder.Object("config.json"), size, keys, report)
	return keys, report
}

func filesOf(keys *fields.Fields) (files, *fields.Report) {
	report := &fields.Report{Notices: &model.Notices{}}
	folder, config := folderOf(nil, report), fields.New("config", nil, report)
	FromGGUF(fields.New("keys", keys.Entries, report), folder, config, config, report)
	folder.Write("config.json", config)
	texts := files{}
	for _, name := range folder.Under("") {
		texts[name] = folder.Text(name)
	}
	return texts, report
}

// requireKeys checks some keys, and that all are the same after a trip through files.
func requireKeys(t *testing.T, texts files, size int64, want map[string]string) files {
	t.Helper()
	keys, report := keysOf(texts, size)
	require.NoError(t, report.Err)
	for key, value := range want {
		assert.JSONEq(t, value, string(model.AppendJSON(nil, keys.Get(key))), key)
	}
	returned, report := filesOf(keys)
	require.NoError(t, report.Err)
	again, report := keysOf(returned, size)
	require.NoError(t, report.Err)
	assert.Equal(t, keys.Entries.Without(scoresKey, kindsKey), again.Entries.Without(scoresKey, kindsKey))
	return returned
}

const byteLevelFile = `{
	"added_tokens": [{"id": 3, "content": "<|end|>"}, {"id": 5, "content": "<tool>"}, {"id": 6, "content": "<s>", "special": true},
		{"id": 9, "content": "<image>"}],
	"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
		{"type": "ByteLevel", "add_prefix_space": false}]},
	"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
		"special_tokens": {"<s>": {"ids": [6]}}},
	"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}}`

func TestByteLevel(t *testing.T) {
	texts := files{
		"tokenizer.json":                       "\xef\xbb\xbf" + byteLevelFile,
		"tokenizer_config.json":                `{"eos_token": {"content": "<|end|>"}, "chat_template": "old"}`,
		"generation_config.json":               `{"eos_token_id": [3, 5]}`,
		"chat_template.jinja":                  "one\r\ntwo",
		"additional_chat_templates/tool.jinja": "three",
	}
	returned := requireKeys(t, texts, 8, map[string]string{
		modelKey: `"gpt2"`, splitterKey: `"smollm"`, mergesKey: `["a b"]`,
		tokensKey: `["a", "b", "ab", "<|end|>", "[PAD4]", "<tool>", "<s>", "[PAD7]"]`, kindsKey: `[1, 1, 1, 3, 5, 4, 3, 5]`,
		idKey("bos"): "6", idKey("eos"): "3", idKey("eot"): "5", addBOSKey: "true", addEOSKey: "false",
		templateKey: `"one\ntwo"`, templateKey + ".tool": `"three"`,
	})
	assert.NotContains(t, returned["tokenizer.json"], "[PAD7]")
	_, report := keysOf(texts, 8)
	assert.Equal(t, []string{"the model has no embeddings for these added tokens, so they are left out: <image>"}, report.All())
}

func TestEachSplitterComesBack(t *testing.T) {
	for _, s := range splitters {
		keys, _ := keysOf(files{"tokenizer.json": byteLevelFile}, 10)
		keys.Set(splitterKey, s.names[len(s.names)-1])
		returned, _ := filesOf(keys)
		again, report := keysOf(returned, 10)
		require.NoError(t, report.Err)
		written := splitterNamed(again.Text(splitterKey))
		assert.Equal(t, s.patterns, written.patterns)
		assert.Equal(t, s.wholeWords, written.wholeWords)
	}
}

func TestOlderFiles(t *testing.T) {
	requireKeys(t, files{
		"config.json": `{"model_type": "gpt2"}`, "vocab.json": `{"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}`,
		"merges.txt": "#version: 0.2\r\na b\r\n\r\n", "added_tokens.json": `{"new": 4}`,
	}, 5, map[string]string{splitterKey: `"gpt-2"`, mergesKey: `["a b"]`, kindsKey: `[1, 1, 1, 3, 4]`, idKey("eos"): "3"})

	requireKeys(t, files{"vocab.txt": "[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\nplay\r\n##ing\r\n"}, 7, map[string]string{
		modelKey: `"bert"`, tokensKey: `["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "▁play", "ing"]`,
		idKey("bos"): "2", idKey("sep"): "3", idKey("unk"): "1",
	})
}

func sentencePieceModel() string {
	field := func(number protowire.Number, data []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), data)
	}
	varint := func(number protowire.Number, value uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value)
	}
	var file []byte
	for _, piece := range []token{
		{text: "<unk>", kind: unknown}, {text: "<s>", kind: control}, {text: "</s>", kind: control}, {text: "<0x0A>", kind: singleByte},
		{text: "▁a", score: -2, kind: normal}, {text: "ab", score: -1, kind: normal}, {text: "▁ab", score: -3, kind: normal},
		{text: "▁", score: -4, kind: normal}, {text: "a", score: -5, kind: normal}, {text: "b", score: -6, kind: normal},
		{text: "▁▁", kind: userDefined},
	} {
		message := protowire.AppendFixed32(append(field(1, []byte(piece.text)), 2<<3|5), math.Float32bits(piece.score))
		file = append(file, field(1, append(message, varint(3, uint64(piece.kind))...))...)
	}
	return string(file) + string(field(2, varint(3, 2))) + string(field(3, varint(4, 0)))
}

func TestSentencePiece(t *testing.T) {
	returned := requireKeys(t, files{"tokenizer.model": sentencePieceModel()}, 11, map[string]string{
		modelKey: `"llama"`, tokensKey: `["<unk>", "<s>", "</s>", "<0x0A>", "▁a", "ab", "▁ab", "▁", "a", "b", "  "]`,
		kindsKey: `[2, 3, 3, 6, 1, 1, 1, 1, 1, 1, 4]`, scoresKey: `[0, 0, 0, 0, -2, -1, -3, -4, -5, -6, 0]`,
		spacePrefixKey: "true", addBOSKey: "true", idKey("bos"): "1", idKey("eos"): "2",
	})
	var p pipeline
	require.NoError(t, json.Unmarshal([]byte(returned["tokenizer.json"]), &p))
	assert.JSONEq(t, `[["a", "b"], ["▁", "a"], ["▁", "ab"], ["▁a", "b"]]`, string(p.Model.Merges))

	keys, _ := keysOf(returned, 11)
	assert.Equal(t, []float64{-1, 0, -2, -4}, keys.Numbers(scoresKey)[4:8], "tokenizer.json alone keeps the order of merges")

	keys, _ = keysOf(files{"tokenizer.model": sentencePieceModel(), "config.json": `{"model_type": "gemma2"}`}, 11)
	assert.Equal(t, false, keys.Get(spacePrefixKey))
}

func TestUnigram(t *testing.T) {
	requireKeys(t, files{"tokenizer.json": `{
		"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AP8="},
		"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]},
		"model": {"unk_id": 2, "vocab": [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁a", -1.5]]}}`,
		"tokenizer_config.json": `{"pad_token": "<pad>", "eos_token": "</s>"}`,
	}, 4, map[string]string{modelKey: `"t5"`, scoresKey: `[0, 0, 0, -1.5]`, charsMapKey: `[0, 255]`, squeezeKey: "true", idKey("unk"): "2"})
}

func TestWhatIsUnknownIsNamed(t *testing.T) {
	edited := func(old, replacement string) files {
		return files{"tokenizer.json": strings.Replace(byteLevelFile, old, replacement, 1)}
	}
	for want, texts := range map[string]files{
		"has no tokenizer":                  nil,
		"tokenizer.json: unexpected end":    {"tokenizer.json": byteLevelFile[:50]},
		"tokenizer.model is not":            {"tokenizer.model": "version https://git-lfs"},
		"its pre-tokenizer Punctuation":     edited("Digits", "Punctuation"),
		"splits by `[a-z]+` and":            edited(`"Digits"`, `"Split", "behavior": "Isolated", "pattern": {"Regex": "[a-z]+"}`),
		"add_prefix_space":                  edited(`"add_prefix_space": false`, `"add_prefix_space": true`),
		"its normalizer NFKC":               edited(`"pre_tokenizer"`, `"normalizer": {"type": "NFKC"}, "pre_tokenizer"`),
		"its model is WordLevel":            edited("BPE", "WordLevel"),
		"puts the ids [6 6] before":         edited("[6]", "[6, 6]"),
		"gives the id 1 to two tokens":      edited(`"a": 0`, `"a": 1`),
		"has the id 99999999999":            edited(`"a": 0`, `"a": 99999999999`),
		"the tokenizer has 13 tokens":       edited(`"a": 0`, `"a": 12`),
		`tokens 2 and 5 would both be "ab"`: edited("<tool>", "ab"),
	} {
		_, report := keysOf(texts, 10)
		assert.ErrorContains(t, report.Err, want)
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(true, byteLevelFile, `{"eos_token": "a", "added_tokens_decoder": {"4": {"content": "x"}}}`)
	f.Add(false, sentencePieceModel(), `{"chat_template": [{"name": "default", "template": "x"}]}`)
	f.Fuzz(func(_ *testing.T, isJSON bool, text, settings string) {
		name := map[bool]string{true: "tokenizer.json", false: "tokenizer.model"}[isJSON]
		if keys, report := keysOf(files{name: text, "tokenizer_config.json": settings}, 12); report.Err == nil {
			filesOf(keys)
		}
	})
}
