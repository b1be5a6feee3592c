// Package gguf reads .gguf files.
package gguf

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "gguf", Extensions: []string{".gguf"}}
