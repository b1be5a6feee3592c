// Package tsar reads .tsar files.
package tsar

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "tsar", Extensions: []string{".tsar"}}
