// Package onnx reads .onnx files.
package onnx

import "ztfs/internal/formats/model"

// Format is the row of this format in the table.
var Format = &model.Format{Name: "onnx", Extensions: []string{".onnx"}}
