package tokenizer

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const metaspaceFile = `{
	"added_tokens": [{"id": 5, "content": "<s>", "special": true}, {"id": 6, "content": "</s>", "special": true}],
	"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false},
	"model": {"type": "BPE", "vocab": {"▁": 0, "a": 1, "b": 2, "ab": 3, "▁a": 4}, "merges": ["▁ a", "a b"]}}`

func TestSettingsWinWhereTheClassReadsThem(t *testing.T) {
	for class, wins := range map[string]bool{"LlamaTokenizerFast": true, "PreTrainedTokenizerFast": false} {
		keys, report := keysOf(files{"tokenizer.json": metaspaceFile, "tokenizer_config.json": `{"tokenizer_class": "` +
			class + `", "add_prefix_space": false, "add_eos_token": true, "eos_token": "</s>"}`}, 7)
		require.NoError(t, report.Err)
		assert.Equal(t, !wins, keys.Get(spacePrefixKey), class)
		assert.Equal(t, wins, keys.Get(addEOSKey), class)
		assert.Contains(t, report.All()[0], "disagree on add_eos_token")
	}
}

func TestTokensThatOnlyTheSettingsNameGetTheNextIDs(t *testing.T) {
	requireKeys(t, files{
		"tokenizer.json":          metaspaceFile,
		"tokenizer_config.json":   `{"additional_special_tokens": ["<x>", "<s>"], "eos_token": "<s>"}`,
		"special_tokens_map.json": `{"pad_token": "<pad>", "eos_token": "</s>"}`,
	}, 9, map[string]string{
		tokensKey: `["▁", "a", "b", "ab", "▁a", "<s>", "</s>", "<pad>", "<x>"]`, idKey("pad"): "7", idKey("eos"): "6",
	})
}

func TestNoStopTokenIsDropped(t *testing.T) {
	withStops := func(ids string) files {
		return files{
			"tokenizer.json": metaspaceFile, "generation_config.json": `{"eos_token_id": ` + ids + `}`,
			"tokenizer_config.json": `{"eos_token": "</s>", "additional_special_tokens": ["<|im_end|>"]}`,
		}
	}
	keys, _ := keysOf(withStops("3"), 8)
	assert.EqualValues(t, 3, keys.Get(idKey("eot")))
	requireKeys(t, withStops("[7, 3, 4]"), 8, map[string]string{idKey("eot"): "3", idKey("eom"): "4"})
	_, report := keysOf(withStops("[2, 3, 4]"), 8)
	assert.ErrorContains(t, report.Err, `no key for "▁a"`)
}

func TestNoOrderOfMergesIsGuessed(t *testing.T) {
	_, report := keysOf(files{"tokenizer.json": strings.Replace(metaspaceFile, `, "a b"`, "", 1)}, 7)
	assert.ErrorContains(t, report.Err, `no merge of "a" with "b"`)

	keys, _ := keysOf(files{"tokenizer.json": metaspaceFile}, 7)
	keys.Set(scoresKey, make([]float64, 7))
	_, report = filesOf(keys)
	assert.ErrorContains(t, report.Err, "the order of merges is lost")
	keys.Set(mergesKey, []string{"▁ a", "a b"})
	returned, report := filesOf(keys)
	require.NoError(t, report.Err)
	assert.Contains(t, strings.Join(strings.Fields(returned["tokenizer.json"]), ""), `[["▁","a"],["a","b"]]`)
}

func TestPhi3IsNamedOnlyIfThatSuitsItsTemplate(t *testing.T) {
	for used, name := range map[string]any{"<|end|>": "Phi-3", "<|im_end|>": nil} {
		tok := &tokenizer{templates: []template{{Text: used}}}
		keys, report := keysOf(files{"tokenizer.json": metaspaceFile}, 7)
		tok.Report = report
		for _, text := range append(phi3Keeps, "</s>", "<|end|>", "<|im_end|>") {
			tok.put(len(tok.tokens), token{text: text, kind: control, stripsRight: text == "</s>" || text == "<|end|>"})
		}
		keys.Set("general.architecture", "phi3")
		tok.writeStripping(keys)
		assert.Equal(t, name, keys.Get(nameKey))
	}
}
