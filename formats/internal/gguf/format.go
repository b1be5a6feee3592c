// Package gguf reads GGUF files of versions 1 to 3, alone or split, and writes version 3.
package gguf

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strconv"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	formatName     = "gguf"
	magic          = "GGUF"
	currentVersion = 3

	alignmentKey     = "general.alignment"
	defaultAlignment = 32

	// maxValues bounds the metadata, where one byte of the file can take 16 of memory.
	maxValues = 1 << 25
)

// Format is the row of this format in the table.
var Format = &model.Format{
	Name:       formatName,
	Extensions: []string{".gguf"},
	Detect:     func(head []byte, _ mmapio.Source) bool { return bytes.HasPrefix(head, []byte(magic)) },
	Read:       read,
	First:      firstPart,
	KeyType:    keyType,
	Check:      check,
	Layout:     layOut,
	Exported:   true,
	Splits:     true,
	Patches:    true,
}

// dtypes is indexed by ggml's type id. The gaps are types that it has removed.
var dtypes = []convert.DType{
	0: convert.Float32, 1: convert.Float16, 2: convert.Q4_0, 3: convert.Q4_1,
	6: convert.Q5_0, 7: convert.Q5_1, 8: convert.Q8_0, 9: convert.Q8_1,
	10: convert.Q2K, 11: convert.Q3K, 12: convert.Q4K, 13: convert.Q5K, 14: convert.Q6K, 15: convert.Q8K,
	16: convert.IQ2XXS, 17: convert.IQ2XS, 18: convert.IQ3XXS, 19: convert.IQ1S,
	20: convert.IQ4NL, 21: convert.IQ3S, 22: convert.IQ2S, 23: convert.IQ4XS,
	24: convert.Int8, 25: convert.Int16, 26: convert.Int32, 27: convert.Int64, 28: convert.Float64,
	29: convert.IQ1M, 30: convert.BFloat16, 34: convert.TQ1_0, 35: convert.TQ2_0,
	39: convert.MXFP4, 40: convert.NVFP4, 41: convert.Q1_0, 42: convert.Q2_0, 43: convert.Float8E4M3FN,
}

func dtypeOf(id uint64) convert.DType {
	if id < uint64(len(dtypes)) && dtypes[id] != "" {
		return dtypes[id]
	}
	return convert.Unknown(strconv.FormatUint(id, 10))
}

func idOf(dtype convert.DType) (uint32, bool) {
	if text, unknown := dtype.UnknownID(); unknown {
		id, err := strconv.ParseUint(text, 10, 32)
		return uint32(id), err == nil && (dtypeOf(id) == dtype || id >= firstReusedID)
	}
	id := slices.Index(dtypes, dtype)
	return uint32(id), id >= 0
}

// valueType is a type of metadata value. Strings and arrays have no width.
type valueType struct {
	name  model.Type
	width int
}

// The ids of the value types.
const (
	typeUint8 = iota
	typeInt8
	typeUint16
	typeInt16
	typeUint32
	typeInt32
	typeFloat32
	typeBool
	typeString
	typeArray
	typeUint64
	typeInt64
	typeFloat64
)

var valueTypes = []valueType{
	typeUint8: {"uint8", 1}, typeUint16: {"uint16", 2}, typeUint32: {"uint32", 4}, typeUint64: {"uint64", 8},
	typeInt8: {"int8", 1}, typeInt16: {"int16", 2}, typeInt32: {"int32", 4}, typeInt64: {"int64", 8},
	typeFloat32: {"float32", 4}, typeFloat64: {"float64", 8},
	typeBool: {"bool", 1}, typeString: {"string", 0}, typeArray: {"array", 0},
}

func alignmentOf(m model.Metadata) (int64, error) {
	entry, found := m.Find(alignmentKey)
	if !found {
		return defaultAlignment, nil
	}
	alignment, _ := entry.Value.(int64)
	if alignment <= 0 || alignment > math.MaxUint32 {
		return 0, fmt.Errorf("%s is %.40s, but must be a positive uint32, such as 32", alignmentKey, model.AppendJSON(nil, entry.Value))
	}
	return alignment, nil
}

func padding(size, alignment int64) int64 { return (alignment - size%alignment) % alignment }
