package spelling

import (
	"math"
	"path"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// The settings in this file are not in config.json, but in files beside it.

// poolingMode is a way to make one embedding of a text, by its old and new names in sentence-transformers.
type poolingMode struct{ flag, name string }

// poolingModes are llama.cpp's pooling types 1 to 3.
var poolingModes = []poolingMode{
	{"pooling_mode_mean_tokens", "mean"}, {"pooling_mode_cls_token", "cls"}, {"pooling_mode_lasttoken", "lasttoken"},
}

// sentenceModule is an entry of modules.json.
type sentenceModule struct {
	Index int    `json:"idx"`
	Name  string `json:"name"`
	Path  string `json:"path"`
	Type  string `json:"type"`
}

const modulesFile = "modules.json"

func (t *translation) readModules() {
	var modules []sentenceModule
	t.folder.Decode(modulesFile, &modules)
	for _, m := range modules {
		switch path.Ext(m.Type) {
		case ".Transformer", ".Normalize": // llama.cpp's programs normalize by a flag.
		case ".Pooling":
			t.readPooling(path.Join(m.Path, model.ConfigFile))
		default:
			t.Failf("%s: ztfs cannot give llama.cpp its module %s; remove the file to convert the model without it",
				modulesFile, m.Type)
		}
	}
}

func (t *translation) readPooling(file string) {
	if !t.folder.Has(file) {
		t.Failf("%s names %s, which is missing; download or copy it too", modulesFile, file)
	}
	config := t.folder.Object(file)
	var chosen []string
	for _, entry := range config.Entries {
		if strings.HasPrefix(entry.Key, "pooling_mode_") && entry.Value == true {
			chosen = append(chosen, entry.Key)
		}
	}
	if config.Has("pooling_mode") {
		chosen = []string{config.Text("pooling_mode")}
	}
	i := slices.IndexFunc(poolingModes, func(m poolingMode) bool {
		return len(chosen) == 1 && (chosen[0] == m.flag || chosen[0] == m.name)
	})
	if i < 0 {
		t.Failf("%s: the pooling modes are %q, but llama.cpp needs one of mean, cls and lasttoken", file, chosen)
	}
	t.keys.Set(t.key("pooling_type"), i+1)
}

func (t *translation) writeModules() {
	key := t.key("pooling_type")
	mode := t.keys.CountOr(key, 0)
	if mode == 0 {
		return
	}
	if mode > int64(len(poolingModes)) {
		t.keys.Refuse(key, "ztfs knows 1 (mean), 2 (cls) and 3 (last)")
		return
	}
	config := map[string]any{"word_embedding_dimension": hidden(t)}
	for i, m := range poolingModes {
		config[m.flag] = int64(i+1) == mode
	}
	t.folder.Write("1_Pooling/"+model.ConfigFile, config)
	t.folder.Write(modulesFile, []sentenceModule{
		{0, "0", "", "sentence_transformers.models.Transformer"},
		{1, "1", "1_Pooling", "sentence_transformers.models.Pooling"},
	})
}

// samplingKeys pair the numbers of generation_config.json with GGUF's keys.
var samplingKeys = [][2]string{
	{"temperature", "general.sampling.temp"}, {"top_p", "general.sampling.top_p"}, {"min_p", "general.sampling.min_p"},
	{"repetition_penalty", "general.sampling.penalty_repeat"},
}

const topKKey = "general.sampling.top_k"

func (t *translation) readSampling() {
	generation := t.folder.Object(generationFile)
	for _, pair := range samplingKeys {
		if generation.Has(pair[0]) {
			t.keys.Set(pair[1], generation.Number(pair[0]))
		}
	}
	if k := int64(generation.NumberOr("top_k", 0)); k > 0 && k <= math.MaxInt32 {
		t.keys.Entries = t.keys.Entries.With(model.Entry{Key: topKKey, Value: k, Type: "int32"})
	}
}

func (t *translation) generationConfig() *fields.Fields {
	generation := fields.New(generationFile, nil, t.Report)
	for _, pair := range samplingKeys {
		if t.keys.Has(pair[1]) {
			generation.Set(pair[0], t.keys.Number(pair[1]))
		}
	}
	if k := int64(t.keys.NumberOr(topKKey, 0)); k > 0 {
		generation.Set("top_k", k)
	}
	if len(generation.Entries.Without("repetition_penalty")) > 0 {
		generation.Set("do_sample", true)
	}
	return generation
}
