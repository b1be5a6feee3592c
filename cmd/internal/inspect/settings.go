package inspect

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// maxSettingsBytes is several times the largest tokenizer_config.json in use.
const maxSettingsBytes = 16 << 20

// FindFile returns the file of c with the given name, or nil.
func FindFile(c *model.Container, name string) mmapio.Source {
	if i := slices.IndexFunc(c.Files, func(file model.File) bool { return file.Name == name }); i >= 0 {
		return c.Files[i].Data
	}
	return nil
}

// Settings returns the keys of a JSON file of c, such as config.json, or none if it is absent.
func Settings(c *model.Container, name string) (model.Metadata, error) {
	file := FindFile(c, name)
	if file == nil {
		return nil, nil
	}
	keys, err := readObject(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return keys, nil
}

func readObject(file mmapio.Source) (model.Metadata, error) {
	if file.Size() > maxSettingsBytes {
		return nil, fmt.Errorf("it has %s, over the limit of %s", printable.Size(file.Size()), printable.Size(maxSettingsBytes))
	}
	text, err := mmapio.ReadAll(file)
	if err != nil {
		return nil, err
	}
	value, err := model.ParseJSON(text)
	keys, isObject := value.(model.Metadata)
	if err == nil && !isObject {
		err = errors.New("it does not hold a JSON object")
	}
	return keys, err
}
