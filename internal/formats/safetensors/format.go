// Package safetensors reads .safetensors files.
package safetensors

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "safetensors", Extensions: []string{".safetensors"}}
