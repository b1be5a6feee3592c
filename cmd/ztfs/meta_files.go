package main

import (
	"errors"
	"fmt"
	"os"

	"ztfs/formats/model"
	"ztfs/fs"
	"ztfs/mmapio"
)

// transformers takes no setting from a container's metadata, but from the files beside it.

const (
	templateKey = "chat_template"
	// templateFile overrides the key in tokenizerFile. A processor prefers processorFile to both.
	templateFile  = "chat_template.jinja"
	tokenizerFile = "tokenizer_config.json"
	processorFile = "chat_template.json"
	// llamaTemplateKey is llama.cpp's name for it.
	llamaTemplateKey = "tokenizer.chat_template"
)

var settingsFiles = []string{"config.json", "generation_config.json", tokenizerFile, processorFile, "adapter_config.json"}

// whereRead says where a runtime looks for a key, if that is not the metadata. Otherwise it returns "".
func whereRead(c *model.Model, key string) string {
	if key == templateKey && isForLlamaCpp(c) {
		return "llama.cpp reads the key " + llamaTemplateKey
	}
	if key == llamaTemplateKey && !isForLlamaCpp(c) {
		key = templateKey
	}
	if key == templateKey && c.File(templateFile) != nil {
		return fmt.Sprintf("transformers reads %s from the file %s", key, templateFile)
	}
	for _, name := range settingsFiles {
		keys, _ := c.Settings(name) // A file that cannot be read gives no hint.
		if _, found := keys.Find(key); found {
			return fmt.Sprintf("transformers reads %s from the file %s", key, name)
		}
	}
	if key == templateKey && hasBeside(c, tokenizerFile) {
		return fmt.Sprintf("transformers reads %s from %s or %s; name the model's folder to reach those", key, templateFile, tokenizerFile)
	}
	return ""
}

// hasBeside reports whether a container that was named by its file lies next to another.
func hasBeside(c *model.Model, name string) bool {
	if c.Beside == nil {
		return false
	}
	_, err := c.Beside(name)
	return !errors.Is(err, os.ErrNotExist)
}

func isForLlamaCpp(c *model.Model) bool { return c.Architecture() != "" }

// followKey makes a new chat template reach transformers. Of any other key that is read from elsewhere, it warns.
func followKey(c *model.Model, key, text string, request *fs.Request) {
	if key == templateKey && !isForLlamaCpp(c) {
		files, err := filesWithTemplate(c, text)
		if err != nil {
			messages.Printf("warning: only the metadata changes, which transformers does not read: %v; edit that file", err)
			return
		}
		for _, file := range files {
			request.SetFile(file)
			messages.Printf("the template also goes into %s, where transformers reads it", file.Name)
		}
		if len(files) > 0 {
			return
		}
	}
	warnIfReadElsewhere(c, key)
}

func warnIfReadElsewhere(c *model.Model, key string) {
	if where := whereRead(c, key); where != "" {
		messages.Printf("warning: only the metadata changes, and %s", where)
	}
}

// filesWithTemplate returns, with the new template, each file of c that holds one, so that no loader finds the old.
func filesWithTemplate(c *model.Model, template string) (files []model.File, err error) {
	for _, name := range []string{tokenizerFile, processorFile} {
		if c.File(name) == nil {
			continue
		}
		keys, err := c.Settings(name)
		if err != nil {
			return nil, err
		}
		switch keys.Get(templateKey).(type) {
		case nil:
		case string:
			edited, err := c.WithSettings(name, model.Setting{Path: []string{templateKey}, Value: template})
			if err != nil {
				return nil, err
			}
			files = append(files, model.File{Name: name, Data: edited.File(name)})
		default:
			if c.File(templateFile) == nil {
				return nil, fmt.Errorf("%s holds several named templates", name)
			}
		}
	}
	tokenizerHasOne := len(files) > 0 && files[0].Name == tokenizerFile
	if c.File(templateFile) != nil || c.File(tokenizerFile) != nil && !tokenizerHasOne {
		files = append(files, model.File{Name: templateFile, Data: mmapio.Bytes([]byte(template))})
	}
	return files, nil
}
