package gguf

import (
	"ztfs/convert"
	"ztfs/formats/model"
)

// storedType keeps vectors at least float32, because llama.cpp aborts on 16-bit norms.
func storedType(*model.Container) func(*model.Tensor, convert.DType) convert.DType {
	return func(t *model.Tensor, wanted convert.DType) convert.DType {
		switch {
		case len(t.Shape) >= 2 || wanted == convert.Float64:
			return wanted
		case t.DType() == convert.Float64:
			return convert.Float64
		}
		return convert.Float32
	}
}
