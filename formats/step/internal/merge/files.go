package merge

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/tokenizer"
	"ztfs/mmapio"
)

const generationFile = "generation_config.json"

// settingsFiles are those that a trainer saves beside an adapter, other than the tokenizer's.
var settingsFiles = []string{
	generationFile, "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json",
}

// trainedSettings are taken from a config.json beside an adapter. Its others may describe a quantized base.
var trainedSettings = []string{"id2label", "label2id", "problem_type", "pad_token_id"}

// saved is what a trainer saved beside an adapter.
type saved struct {
	*model.Model
	source    string
	tokenizer tokenizer.Summary
	// settings are the objects in settingsFiles, and the trainedSettings of config.json.
	settings map[string]model.Metadata
}

// takeFiles gives the model the tokenizer, templates and settings that its adapters were trained with.
func (b *base) takeFiles(adapters []*adapter) error {
	// transformers would apply an adapter that lies in the model's folder a second time.
	b.removeFiles(func(name string) bool { return name == peftConfigName || strings.HasPrefix(name, "adapter_model.") })
	if b.File(model.ConfigFile) == nil {
		return nil
	}
	var earlier []*saved
	for _, a := range adapters {
		if a.config.settings == nil {
			continue
		}
		s, err := readSaved(a)
		if err != nil {
			return fmt.Errorf("%s: %w", a.Source, err)
		}
		for _, other := range earlier {
			if what := s.differsFrom(other); what != "" {
				return fmt.Errorf("%s and %s were saved with different %s; remove those files from the adapter that "+
					"should yield", other.source, s.source, what)
			}
		}
		earlier = append(earlier, s)
		if err := b.take(s); err != nil {
			return fmt.Errorf("%s: %w", a.Source, err)
		}
	}
	return nil
}

func readSaved(a *adapter) (*saved, error) {
	files, err := savedFiles(a.Model)
	if err != nil {
		return nil, err
	}
	s := &saved{Model: model.New(model.Container{Files: files}), source: a.Source,
		settings: map[string]model.Metadata{}}
	for _, name := range settingsFiles {
		settings, err := s.Settings(name)
		if err != nil {
			return nil, err
		}
		s.settings[name] = settings.Without("transformers_version", "_from_model_config")
	}
	config, err := a.Config()
	if err != nil {
		return nil, err
	}
	s.settings[model.ConfigFile] = slices.DeleteFunc(config, func(e model.Entry) bool {
		return e.Value == nil || !slices.Contains(trainedSettings, e.Key)
	})
	s.tokenizer, err = tokenizer.Summarize(files)
	return s, err
}

// savedFiles returns the files of the tokenizer and of settings, in an adapter's folder or beside its weights.
func savedFiles(m *model.Model) ([]model.File, error) {
	names := slices.Concat(tokenizer.VocabularyFiles, tokenizer.SettingsFiles, tokenizer.TemplateFiles, settingsFiles)
	files := slices.DeleteFunc(slices.Clone(m.Files), func(f model.File) bool {
		return !slices.Contains(names, f.Name) && !tokenizer.IsTemplate(f.Name)
	})
	if m.Beside == nil {
		return files, nil
	}
	for _, name := range names {
		data, err := m.Beside(name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, fmt.Errorf("%w; give the adapter's folder", err)
		case strings.HasSuffix(name, ".model"): // Beside reads only text.
			return nil, fmt.Errorf("its tokenizer, %s, lies beside it; give the adapter's folder", name)
		default:
			files = append(files, model.File{Name: name, Data: data})
		}
	}
	return files, nil
}

// differsFrom names what both adapters have saved, and saved differently. It returns "" if they agree.
func (s *saved) differsFrom(other *saved) string {
	ours, theirs := s.tokenizer, other.tokenizer
	if ours.Tokens != nil && theirs.Tokens != nil {
		if !slices.Equal(ours.Tokens, theirs.Tokens) || ours.IDs["eos"] != theirs.IDs["eos"] {
			return "tokenizers"
		}
	}
	if len(ours.Templates) > 0 && len(theirs.Templates) > 0 && !maps.Equal(ours.Templates, theirs.Templates) {
		return "chat templates"
	}
	for name, settings := range s.settings {
		if len(settings) > 0 && len(other.settings[name]) > 0 && !settings.Equal(other.settings[name]) {
			return name
		}
	}
	return ""
}

func (b *base) take(s *saved) error {
	for _, entry := range s.settings[model.ConfigFile] {
		b.set(entry.Key, entry.Value)
	}
	if len(s.Files) == 0 {
		return nil
	}
	before, _ := tokenizer.Summarize(b.Files) // If it is damaged, every special id counts as changed.
	if len(s.tokenizer.Templates) > 0 {
		b.removeFiles(tokenizer.IsTemplate)
	}
	if s.tokenizer.Tokens != nil {
		b.removeFiles(func(name string) bool {
			return slices.Contains(tokenizer.VocabularyFiles, name) || slices.Contains(tokenizer.SettingsFiles, name)
		})
	}
	var names []string
	for _, file := range s.Files {
		b.Model = b.WithFile(file.Name, file.Data)
		names = append(names, file.Name)
	}
	b.env.Notices.AddAbout("the result has these files as they were saved with the adapter: %s", names...)
	after := s.tokenizer
	if after.Tokens == nil { // Its settings may name other special tokens in the model's vocabulary.
		var err error
		after, err = tokenizer.Summarize(b.Files)
		if err != nil {
			return err
		}
	}
	if len(after.Templates) == 0 && before.Templates[tokenizer.DefaultTemplate] != "" {
		b.keepTemplate(before.Templates[tokenizer.DefaultTemplate])
	}
	return b.alignSpecialIDs(before.IDs, after.IDs)
}

// keepTemplate saves the model's template, which may have been in a tokenizer_config.json that was replaced.
func (b *base) keepTemplate(text string) {
	if !slices.ContainsFunc(b.Files, func(f model.File) bool { return tokenizer.IsTemplate(f.Name) }) {
		b.Model = b.WithFile(tokenizer.TemplateFiles[0], mmapio.Bytes([]byte(text)))
	}
}

// alignSpecialIDs writes the ids that the tokenizer has changed into both configs, as transformers' Trainer does.
func (b *base) alignSpecialIDs(before, after map[string]int) error {
	generation, err := b.Settings(generationFile)
	if err != nil {
		return err
	}
	var settings []model.Setting
	for _, role := range []string{"bos", "eos", "pad"} {
		id, named := after[role]
		if old, was := before[role]; !named || was && old == id {
			continue
		}
		key := role + "_token_id"
		var inConfig, inGeneration any = int64(id), int64(id)
		if role == "eos" {
			inGeneration = withStop(generation.Get(key), int64(id))
			if _, isList := b.textSetting(key).([]any); isList {
				inConfig = withStop(b.textSetting(key), int64(id))
			}
		}
		b.setForText(key, inConfig)
		settings = append(settings, model.Setting{Path: []string{key}, Value: inGeneration})
	}
	b.Model, err = b.WithSettings(generationFile, settings...)
	return err
}

// withStop returns a value of eos_token_id that also stops at id.
func withStop(value any, id int64) any {
	stops, isList := value.([]any)
	switch {
	case value == nil || value == id:
		return id
	case !isList:
		return []any{id, value}
	case slices.Contains(stops, any(id)):
		return stops
	}
	return append([]any{id}, stops...)
}

func (b *base) removeFiles(matches func(name string) bool) {
	for _, file := range b.Files {
		if matches(file.Name) {
			b.Model = b.WithoutFile(file.Name)
		}
	}
}
