// Package onnx reads the initializers and constants of ONNX models. It walks the protobuf on
// disk and keeps only where things are, so a model of any size opens quickly.
package onnx

import (
	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

const formatName = "onnx"

// Format is the row of this format in the table.
var Format = &model.Format{Name: formatName, Extensions: []string{".onnx"}, Detect: detect, Read: read}

// detect looks for what every model starts with, having no magic: a small IR
// version, a few descriptive fields, and the start of the graph.
func detect(head []byte, src mmapio.Source) bool {
	const maxIRVersion, maxFields = 63, 64
	if len(head) < 2 || head[0] != byte(protowire.EncodeTag(modelIRVersion, protowire.VarintType)) || head[1] > maxIRVersion {
		return false
	}
	wire := &wireReader{src: src}
	for at, i := int64(2), 0; i < maxFields; i++ {
		f, err := wire.header(at)
		wantsBytes := f.number != modelVersion
		if err != nil || wantsBytes != (f.kind == protowire.BytesType) {
			return false
		}
		if f.number == modelGraph {
			return true
		}
		at = f.end
	}
	return false
}
