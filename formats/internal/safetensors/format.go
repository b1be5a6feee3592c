// Package safetensors reads and writes safetensors files, alone or sharded.
package safetensors

import (
	"bytes"
	"regexp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/shardindex"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	formatName  = "safetensors"
	extension   = ".safetensors"
	metadataKey = "__metadata__"
	lengthSize  = 8
	// maxHeader is the limit of the reference reader.
	maxHeader = 100_000_000
)

// Format is the row of this format in the table.
var Format = &model.Format{
	Name:        formatName,
	Extensions:  []string{extension},
	Detect:      detect,
	Read:        shardindex.Reader(readFile),
	Shards:      shardindex.Shards,
	OnlyStrings: true,
	Check:       check,
	Layout:      layOut,
	Exported:    true,
	Splits:      true,
	Patches:     true,
}

var dtypes = map[string]convert.DType{
	"BOOL": convert.Bool, "C64": convert.Complex64,
	"U8": convert.Uint8, "U16": convert.Uint16, "U32": convert.Uint32, "U64": convert.Uint64,
	"I8": convert.Int8, "I16": convert.Int16, "I32": convert.Int32, "I64": convert.Int64,
	"F16": convert.Float16, "BF16": convert.BFloat16, "F32": convert.Float32, "F64": convert.Float64,
	"F8_E4M3": convert.Float8E4M3FN, "F8_E4M3FNUZ": convert.Float8E4M3FNUZ,
	"F8_E5M2": convert.Float8E5M2, "F8_E5M2FNUZ": convert.Float8E5M2FNUZ, "F8_E8M0": convert.Float8E8M0FNU,
	"F6_E2M3": convert.Float6E2M3FN, "F6_E3M2": convert.Float6E3M2FN, "F4": convert.Float4E2M1FN,
}

var dtypeIDs = func() map[convert.DType]string {
	ids := make(map[convert.DType]string, len(dtypes))
	for id, dtype := range dtypes {
		ids[dtype] = id
	}
	return ids
}()

var headerStart = regexp.MustCompile(`^\s*\{\s*("|\}|$)`)

func detect(head []byte, src mmapio.Source) bool {
	shards, isIndex := shardindex.Detect(head, src)
	return isIndex && (shards == extension || shards == "") || isFile(head)
}

// isFile has no magic to go by. It takes a length, which is not text, followed by the start of an object.
func isFile(head []byte) bool {
	binary := func(b byte) bool { return b > '~' || b < ' ' && bytes.IndexByte([]byte("\t\r\n"), b) < 0 }
	return len(head) > lengthSize && slices.ContainsFunc(head[3:lengthSize], binary) && headerStart.Match(head[lengthSize:])
}
