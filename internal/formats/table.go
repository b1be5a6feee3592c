// Package formats finds the format of a container and opens it.
package formats

import (
	"ztfs/internal/formats/gguf"
	"ztfs/internal/formats/hpt"
	"ztfs/internal/formats/model"
	"ztfs/internal/formats/mtx"
	"ztfs/internal/formats/numpy"
	"ztfs/internal/formats/onnx"
	"ztfs/internal/formats/pytorch"
	"ztfs/internal/formats/safetensors"
	"ztfs/internal/formats/tsar"
	"ztfs/internal/formats/ztensor"
)

// table lists the formats in the order of detection. A safetensors file can start
// with any bytes, so it comes before those with a short magic; ONNX has none.
var table = []*model.Format{
	gguf.Format,
	ztensor.Format,
	ztensor.Format1,
	hpt.Format,
	safetensors.Format,
	tsar.Format,
	pytorch.Format,
	numpy.Format,
	mtx.Format,
	onnx.Format,
}
