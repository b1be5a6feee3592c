// Package ztensor reads .zt files.
package ztensor

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "zt", Extensions: []string{".zt"}}

// Format1 is the row of the generations before container version 2.
var Format1 = &model.Format{Name: "zt1"}
