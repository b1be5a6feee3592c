package meta

import (
	"io/fs"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	templateKey = "chat_template"
	// llamaPrefix comes before llama.cpp's names for the templates.
	llamaPrefix     = "tokenizer."
	defaultTemplate = "default"
	// processorFile is the older place of a processor's template.
	processorFile = "chat_template.json"
)

// templateName reads chat_template and chat_template.NAME.
func templateName(key string) (name string, isTemplate bool) {
	if key == templateKey {
		return defaultTemplate, true
	}
	name, isTemplate = strings.CutPrefix(key, templateKey+".")
	return name, isTemplate && fs.ValidPath(name) && !strings.Contains(name, "/")
}

// loadersName lets a template go by the name that either runtime has for it.
func loadersName(m *model.Model, key string) string {
	bare := strings.TrimPrefix(key, llamaPrefix)
	_, isTemplate := templateName(bare)
	_, inMetadata := m.Metadata.Find(key)
	switch {
	case !isTemplate || inMetadata:
		return key
	case m.Architecture() != "":
		return llamaPrefix + bare
	case m.File(tokenizerFile) != nil:
		return bare
	}
	return key
}

func templateFile(name string) string {
	if name == defaultTemplate {
		return "chat_template.jinja"
	}
	return "additional_chat_templates/" + name + ".jinja"
}

func templatePlaces(m *model.Model, key string) ([]place, error) {
	name, _ := templateName(key)
	var places []place
	if data := m.File(templateFile(name)); data != nil {
		text, err := model.ReadText(templateFile(name), data)
		if err != nil {
			return nil, err
		}
		places = append(places, filePlace(templateFile(name), string(text)))
	}
	for _, file := range []string{tokenizerFile, processorFile} {
		settings, err := m.Settings(file)
		if err != nil {
			return nil, err
		}
		if settings != nil && m.File(file) == nil {
			return nil, besideError(key, "the tokenizer's files")
		}
		// Any .jinja file hides all of the tokenizer's listed templates.
		hidden := len(places) == 0 && file == tokenizerFile && m.File(templateFile(defaultTemplate)) != nil
		if p := listedPlace(file, settings, name); p.value != nil && !hidden {
			places = append(places, p)
		}
	}
	return places, nil
}

// placeForNewTemplate returns nothing unless key is a template and m has a tokenizer.
func placeForNewTemplate(m *model.Model, key string) []place {
	name, isTemplate := templateName(key)
	if !isTemplate || m.File(tokenizerFile) == nil {
		return nil
	}
	settings, _ := m.Settings(tokenizerFile) // placesOf has read it.
	p := filePlace(templateFile(name), "")
	if settings.Get(templateKey) != nil && m.File(templateFile(defaultTemplate)) == nil {
		p = listedPlace(tokenizerFile, settings, name)
		p.value = ""
	}
	return []place{p}
}

func filePlace(file, old string) place {
	return place{file: file, value: old, set: func(m *model.Model, value any) (*model.Model, error) {
		if text, isText := value.(string); isText {
			return m.WithFile(file, mmapio.Bytes([]byte(text))), nil
		}
		return m.WithoutFile(file), nil
	}}
}

// listedPlace is a template in a JSON file, which holds either the default one or a list of named ones.
func listedPlace(file string, settings model.Metadata, name string) place {
	path := []string{templateKey}
	list, isList := settings.Get(templateKey).([]any)
	if !isList && name == defaultTemplate {
		return settingPlace(file, path, settings.Get(templateKey))
	}
	if only := settings.Text(templateKey); only != "" {
		list = []any{listItem(defaultTemplate, only)}
	}
	p := place{file: file}
	start := slices.IndexFunc(list, func(item any) bool {
		fields, _ := item.(model.Metadata)
		return fields.Text("name") == name
	})
	end := start + 1
	if start >= 0 {
		p.value = list[start].(model.Metadata).Text("template")
	} else {
		start, end = len(list), len(list)
	}
	p.set = func(m *model.Model, value any) (*model.Model, error) {
		var items []any
		if text, isText := value.(string); isText {
			items = append(items, listItem(name, text))
		}
		return m.WithSettings(file, model.Setting{Path: path, Value: slices.Concat(list[:start], items, list[end:])})
	}
	return p
}

func listItem(name, template string) model.Metadata {
	return model.Metadata{{Key: "name", Value: name}, {Key: "template", Value: template}}
}
