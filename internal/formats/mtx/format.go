// Package mtx reads .mtx files.
package mtx

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "mtx", Extensions: []string{".mtx"}}
