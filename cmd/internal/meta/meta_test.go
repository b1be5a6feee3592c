package meta

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

type files = map[string]string

const (
	config, generation = "config.json", "generation_config.json"
	jinja, toolJinja   = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
	twoTemplates       = `{"chat_template": [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]}`
)

func folder(content files) *model.Model {
	m := model.Of()
	for name, text := range content {
		m = m.WithFile(name, mmapio.Bytes([]byte(text)))
	}
	return m
}

func filesOf(t *testing.T, m *model.Model) files {
	content := files{}
	for _, file := range m.Files {
		content[file.Name] = string(modeltest.Bytes(t, file.Data))
	}
	return content
}

func TestAKeyChangesWhereTransformersReadsIt(t *testing.T) {
	for name, c := range map[string]struct {
		key, text       string
		before, changed files
		got             any
	}{
		"in two files": {
			"eos_token_id", "[2, 3]",
			files{config: `{"eos_token_id": 1}`, generation: `{"eos_token_id": 2}`},
			files{config: `{"eos_token_id": [2, 3]}`, generation: `{"eos_token_id": [2, 3]}`},
			[]any{int64(2), int64(3)},
		},
		"nested": {
			"rope_theta", "5e5",
			files{config: `{"text_config": {"rope_parameters": {"rope_theta": 1}}, "vision_config": {"rope_theta": 1}}`},
			files{config: `{"text_config": {"rope_parameters": {"rope_theta": 500000.0}}, "vision_config": {"rope_theta": 1}}`},
			5e5,
		},
		"by its path": {
			"rope_scaling.factor", "4",
			files{config: `{"rope_scaling": {"factor": 2}}`}, files{config: `{"rope_scaling": {"factor": 4}}`}, int64(4),
		},
		"a string stays one": {"name", "7", files{config: `{"name": "a"}`}, files{config: `{"name": "7"}`}, "7"},
		"a token with options": {
			"eos_token", "<end>",
			files{tokenizerFile: `{"eos_token": {"content": "</s>", "lstrip": true}}`},
			files{tokenizerFile: `{"eos_token": {"content": "<end>", "lstrip": true}}`}, "<end>",
		},
		"every copy of a template": {
			"tokenizer.chat_template", "1",
			files{tokenizerFile: "\ufeff" + `{"chat_template" : "a"}`, jinja: "a", processorFile: `{"chat_template": "a"}`},
			files{tokenizerFile: `{"chat_template" : "1"}`, jinja: "1", processorFile: `{"chat_template": "1"}`}, "1",
		},
		"a first template": {templateKey, "new", files{tokenizerFile: "{}"}, files{jinja: "new"}, "new"},
		"a listed template": {
			templateKey, "new", files{tokenizerFile: twoTemplates},
			files{tokenizerFile: `{"chat_template": [{"name": "default", "template": "new"}, {"name": "tool_use", "template": "b"}]}`},
			"new",
		},
		"a second template": {
			"chat_template.tool_use", "b", files{tokenizerFile: `{"chat_template": "a"}`}, files{tokenizerFile: twoTemplates}, "b",
		},
		"a list that a file hides": {
			"chat_template.tool_use", "new", files{tokenizerFile: twoTemplates, jinja: "a"}, files{toolJinja: "new"}, "new",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := Set(folder(c.before), &model.Format{OnlyStrings: true}, c.key, c.text, "")
			require.NoError(t, err)
			maps.Copy(c.before, c.changed)
			assert.Equal(t, c.before, filesOf(t, m))
			assert.Empty(t, m.Metadata)
			got, err := Get(m, c.key)
			require.NoError(t, err)
			assert.Equal(t, c.got, got)

			m, err = Remove(m, c.key)
			require.NoError(t, err)
			_, err = Get(m, c.key)
			assert.ErrorContains(t, err, "no key")
		})
	}
}

func TestLlamaCppReadsTheMetadata(t *testing.T) {
	m := folder(files{config: `{"name": "a"}`}).WithMetadata(model.Metadata{{Key: "general.architecture", Value: "llama"}})
	m, err := Set(m, &model.Format{}, templateKey, "new", "")
	require.NoError(t, err)
	assert.Equal(t, "new", m.Metadata.Get("tokenizer.chat_template"))
	_, err = Get(m, "name")
	assert.ErrorContains(t, err, "no key")
}

func TestWhatWouldNotReachTheLoaderIsRefused(t *testing.T) {
	_, err := Set(folder(files{config: `{"layers": 2}`}), &model.Format{}, "layers", "two", "")
	assert.ErrorContains(t, err, `key "layers": "two" is not a JSON value`)
	_, err = Set(folder(files{tokenizerFile: "{"}), &model.Format{}, templateKey, "new", "")
	assert.ErrorContains(t, err, tokenizerFile+": invalid JSON")

	lone := model.Of()
	lone.Beside = func(string) (mmapio.Source, error) { return mmapio.Bytes([]byte(`{"layers": 2}`)), nil }
	for _, key := range []string{"layers", templateKey} {
		_, err = Set(lone, &model.Format{}, key, "3", "")
		assert.ErrorContains(t, err, "name the model's folder")
	}
}
