// Package spelling spells a model as llama.cpp or transformers does: the names and row
// order of its tensors, its settings and its tokenizer. Each [family] is declared
// once, and serves both directions.
//
// A translation reads the config and the tokenizer, and no weights. It refuses what it
// does not know, since a model that loads and talks nonsense is the worst result.
package spelling

import (
	"errors"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
	"ztfs/formats/step/internal/spelling/tokenizer"
)

const (
	architectureKey = "general.architecture"
	configFile      = "config.json"
	generationFile  = "generation_config.json"
)

// translation is one model on its way, in either direction.
type translation struct {
	*fields.Report
	family *family
	// config is config.json, and keys the GGUF's metadata. One is read and the other written.
	config, keys *fields.Fields
	folder       *fields.Folder
	// source has the tensors that nothing has taken yet, by their canonical names.
	source map[string]*model.Tensor
	result []*model.Tensor
	// missing are the tensors that the settings call for and the source lacks.
	missing []string
}

func start(c *model.Model, notices *model.Notices) *translation {
	report := &fields.Report{Notices: notices}
	return &translation{Report: report, folder: fields.NewFolder(c.Files, report), source: map[string]*model.Tensor{}}
}

// key returns the full name of one of the architecture's keys.
func (t *translation) key(name string) string { return t.family.architecture + "." + name }

// translated is the Origin.Native of a result.
type translated struct{}

// Translated reports whether c is the result of a translation.
func Translated(c *model.Model) bool { return c.Origin.Native == translated{} }

// SpelledForLlamaCpp reports whether c names an architecture of llama.cpp, whatever its container.
func SpelledForLlamaCpp(c *model.Model) bool { return c.Metadata.Get(architectureKey) != nil }

var errNoConfig = errors.New("the model has neither a config.json nor the key general.architecture, so its family is unknown; " +
	"give the folder that holds its config.json and tokenizer")

// ForLlamaCpp returns c, whose tensors are plain and need no scales, as llama.cpp spells it.
func ForLlamaCpp(c *model.Model, notices *model.Notices) (*model.Model, error) {
	if SpelledForLlamaCpp(c) {
		return c, nil
	}
	t := start(c, notices)
	if !t.folder.Has(configFile) {
		return nil, errNoConfig
	}
	if t.readConfig(); t.Err != nil {
		return nil, t.Err
	}
	t.keys = fields.New("the metadata", model.Metadata{{Key: architectureKey, Value: t.family.architecture}}, t.Report)
	t.keys.Set("general.type", "model")
	for _, s := range slices.Concat(t.family.settings, sharedSettings) {
		s.toGGUF(t)
	}
	if t.tensorsToGGUF(c); t.Err != nil {
		return nil, t.Err
	}
	t.keys.Entries = gguf.WithFileType(t.keys.Entries, mainType(t.result))
	tokenizer.ToGGUF(t.folder, t.config, t.config.Count("vocab_size"), t.keys, t.Report)
	for _, entry := range c.Metadata.Without("format") {
		if !t.keys.Has(entry.Key) {
			t.keys.Entries = append(t.keys.Entries, entry)
		}
	}
	for i, entry := range t.keys.Entries {
		if entry.Type == "" {
			t.keys.Entries[i] = typed(entry)
		}
	}
	return t.finish(c, "gguf", t.keys.Entries)
}

// ForTransformers returns c, whose tensors are plain, as transformers spells it.
func ForTransformers(c *model.Model, notices *model.Notices) (*model.Model, error) {
	t := start(c, notices)
	if !SpelledForLlamaCpp(c) {
		if !t.folder.Has(configFile) {
			return nil, errNoConfig
		}
		for _, tensor := range c.Tensors {
			t.result = append(t.result, t.dequantized(tensor))
		}
		return c.WithTensors(t.result), t.Err
	}
	t.keys = fields.New("the metadata", c.Metadata, t.Report)
	if t.startConfig(); t.Err != nil {
		return nil, t.Err
	}
	for _, tensor := range c.Tensors {
		t.source[tensor.Name] = tensor
	}
	for _, s := range slices.Concat(t.family.settings, sharedSettings) {
		s.toConfig(t)
	}
	if t.tensorsFromGGUF(c); t.Err != nil {
		return nil, t.Err
	}
	// transformers 5 reads the first, and 4 the second.
	t.config.Set("dtype", string(mainType(t.result)))
	t.config.Set("torch_dtype", t.config.Get("dtype"))
	generation := t.generationConfig()
	tokenizer.FromGGUF(t.keys, t.folder, t.config, generation, t.Report)
	t.folder.Write(configFile, t.config)
	if !t.family.encoder {
		t.folder.Write(generationFile, generation)
	}
	return t.finish(c, "safetensors", t.remainingKeys())
}

// storageKeys describe the GGUF, and not the model.
var storageKeys = []string{"general.type", "general.file_type", "general.quantization_version", "general.alignment"}

// remainingKeys returns the metadata that no setting has taken, such as the name and the licence.
func (t *translation) remainingKeys() model.Metadata {
	remaining := t.keys.Unused().Without(storageKeys...)
	for _, entry := range remaining {
		if strings.HasPrefix(entry.Key, t.key("")) {
			t.keys.Refuse(entry.Key, "ztfs knows no such setting of transformers' %s; if it does not matter, remove it with `ztfs meta rm`",
				t.family.modelType)
		}
	}
	return remaining.With(model.Entry{Key: "format", Value: "pt"})
}

func (t *translation) finish(c *model.Model, format string, metadata model.Metadata) (*model.Model, error) {
	if t.Err != nil {
		return nil, t.Err
	}
	result := c.WithTensors(t.result)
	result.Metadata, result.Files = metadata, t.folder.Rest()
	result.Origin = model.Origin{Format: format, LeftOut: c.Origin.LeftOut, Verify: c.Origin.Verify, Native: translated{}}
	result.Origin.Incomplete = c.Origin.Incomplete
	return result, nil
}

// typed gives an entry the type that llama.cpp expects: uint32 for an integer, and float32 for another number.
func typed(entry model.Entry) model.Entry {
	if t, ok := model.InferType(entry.Value); ok {
		if value, err := t.Fit(entry.Value); err == nil {
			entry.Value, entry.Type = value, t
		}
	}
	return entry
}

// mainType returns the type that holds the most elements.
func mainType(tensors []*model.Tensor) convert.DType {
	main, elements := convert.Float32, map[convert.DType]int64{}
	for _, tensor := range tensors {
		count, _ := convert.Elements(tensor.Shape)
		if elements[tensor.DType()] += count; elements[tensor.DType()] > elements[main] {
			main = tensor.DType()
		}
	}
	return main
}
