// Package hpt reads and writes the FASTTENSOR files of the Rust library Hpt.
//
// A file is the magic, the offset of the header in decimal, chunks of whole rows,
// and the header. That is JSON: an object of named records, or a saved Rust
// struct with a record in the place of each tensor.
package hpt

import (
	"bytes"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	formatName = "hpt"

	magic        = "FASTTENSOR"
	placeholder  = "FASTTENSORHPLACEHOLD" // stands for the header's offset until the save ends
	preambleSize = int64(len(magic) + len(placeholder))
)

// Fields that ztfs adds to a record. Hpt's reader skips fields that it does not know.
const (
	metadataField = "ztfs.metadata" // in the first record: the container's metadata
	scalarField   = "ztfs.scalar"   // the shape [1] stands for [], on which Hpt panics
	fillerField   = "ztfs.filler"   // the record is there only to hold the metadata
)

// Format is the row of this format in the table.
var Format = &model.Format{
	Name:       formatName,
	Extensions: []string{".ftz"},
	Detect:     func(head []byte, _ mmapio.Source) bool { return bytes.HasPrefix(head, []byte(magic)) },
	Read:       read,
	Codecs:     []string{gzipCodec.name, deflateCodec.name, zlibCodec.name},
	Check:      check,
	Layout:     formatkit.Streamed(write),
}

type dtypeID struct {
	id    string
	dtype convert.DType
}

// dtypes lists the id that is written before others for the same type. Hpt names
// a complex type after the width of one component.
var dtypes = []dtypeID{
	{"bool", convert.Bool},
	{"i8", convert.Int8}, {"i16", convert.Int16}, {"i32", convert.Int32}, {"i64", convert.Int64},
	{"u8", convert.Uint8}, {"u16", convert.Uint16}, {"u32", convert.Uint32}, {"u64", convert.Uint64},
	{"f16", convert.Float16}, {"bf16", convert.BFloat16}, {"f32", convert.Float32}, {"f64", convert.Float64},
	{"c32", convert.Complex64}, {"c64", convert.Complex128},
	{"isize", convert.Int64}, {"usize", convert.Uint64},
}

func dtypeOf(id string) convert.DType {
	for _, known := range dtypes {
		if known.id == id {
			return known.dtype
		}
	}
	return convert.Unknown(id)
}

func idOf(dtype convert.DType) (string, bool) {
	for _, known := range dtypes {
		if known.dtype == dtype {
			return known.id, true
		}
	}
	return "", false
}
