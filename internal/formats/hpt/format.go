// Package hpt reads .ftz files.
package hpt

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "hpt", Extensions: []string{".ftz"}}
