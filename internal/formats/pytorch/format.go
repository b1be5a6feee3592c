// Package pytorch reads .pt files.
package pytorch

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "pytorch", Extensions: []string{".pt"}}
