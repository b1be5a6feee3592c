package model

import (
	"path"
	"strings"
)

// A projector is a second GGUF, which holds a model's vision tower. It travels as one of the model's files.

// ProjectorOf returns the name of the projector that belongs beside the GGUF called name.
func ProjectorOf(name string) string { return "mmproj-" + name }

// IsProjector reports whether a file at the top of a model's folder is named as a projector.
func IsProjector(name string) bool {
	return strings.HasPrefix(name, "mmproj") && path.Ext(name) == ".gguf" && !strings.Contains(name, "/")
}

// Projectors returns those of the model's files that are projectors.
func (m *Model) Projectors() (files []File) {
	for _, file := range m.Files {
		if IsProjector(file.Name) {
			files = append(files, file)
		}
	}
	return files
}
