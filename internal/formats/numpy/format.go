// Package numpy reads .npy files.
package numpy

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "numpy", Extensions: []string{".npy"}}
