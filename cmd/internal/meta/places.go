package meta

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/model"
)

const tokenizerFile = "tokenizer_config.json"

// settingsFiles are in the order in which transformers prefers them, where two have the same key.
var settingsFiles = []string{
	"generation_config.json", model.ConfigFile, tokenizerFile, "special_tokens_map.json",
	"preprocessor_config.json", "processor_config.json", "adapter_config.json",
}

// sections are the objects of a file that hold the language model's settings.
var sections = [][]string{nil, {"rope_parameters"}, {"text_config"}, {"text_config", "rope_parameters"}}

// place is somewhere in a file from which transformers reads a value.
type place struct {
	file  string
	value any
	// set is given [model.Absent] to remove the value.
	set func(m *model.Model, value any) (*model.Model, error)
}

// placesOf returns the places that hold key, with the one that transformers prefers first.
func placesOf(m *model.Model, key string) ([]place, error) {
	if m.Architecture() != "" {
		return nil, nil
	}
	find := settingPlaces
	if _, isTemplate := templateName(key); isTemplate {
		find = templatePlaces
	}
	places, err := find(m, key)
	if err == nil && len(places) > 0 && m.File(places[0].file) == nil {
		return nil, besideError(key, places[0].file)
	}
	return places, err
}

func besideError(key, file string) error {
	return fmt.Errorf("transformers reads %s from %s, not from the weights; name the model's folder instead", key, file)
}

func settingPlaces(m *model.Model, key string) ([]place, error) {
	var places []place
	for _, file := range settingsFiles {
		settings, err := m.Settings(file)
		if err != nil {
			return nil, err
		}
		for _, path := range pathsTo(settings, key) {
			value := settings.Object(path[:len(path)-1]...).Get(path[len(path)-1])
			places = append(places, settingPlace(file, path, value))
		}
	}
	return places, nil
}

// pathsTo finds key in each section. Dots in it lead into objects, as in rope_scaling.factor.
func pathsTo(settings model.Metadata, key string) (paths [][]string) {
	if _, found := settings.Find(key); found && strings.Contains(key, ".") {
		return [][]string{{key}}
	}
	for _, section := range sections {
		path := slices.Concat(section, strings.Split(key, "."))
		entry, found := settings.Object(path[:len(path)-1]...).Find(path[len(path)-1])
		// A part's model_type and the like are its own.
		if found && (len(paths) == 0 || !slices.Contains([]string{"model_type", "architectures"}, entry.Key)) {
			paths = append(paths, path)
		}
	}
	return paths
}

func settingPlace(file string, path []string, old any) place {
	// A special token may be saved as an object that has its text and its options.
	token, _ := old.(model.Metadata)
	isToken := token.Text("content") != ""
	if isToken {
		old = token.Text("content")
	}
	return place{file: file, value: old, set: func(m *model.Model, value any) (*model.Model, error) {
		if _, isText := value.(string); isText && isToken {
			return m.WithSettings(file, model.Setting{Path: append(slices.Clip(path), "content"), Value: value})
		}
		return m.WithSettings(file, model.Setting{Path: path, Value: value})
	}}
}
