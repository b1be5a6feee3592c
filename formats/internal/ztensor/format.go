// Package ztensor reads .zt files of every generation, and writes container
// version 2 and version 1.2.
package ztensor

import (
	"bytes"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	magic0    = "ZTEN0001"
	magic1    = "ZTEN1000"
	magic2    = "\x89ZT2\r\n\x1a\n"
	magicSize = 8

	zstdCodec = "zstd"
)

// generation is a family of versions whose stored parts are interchangeable, under the name of its format.
type generation string

const (
	generation1 generation = "zt1" // 0.1 to 1.2
	generation2 generation = "zt"
)

// Format is container version 2.
var Format = &model.Format{
	Name:       string(generation2),
	Extensions: []string{".zt"},
	// The rest of the magic is there to be damaged by a transfer in text mode, and read2 says so.
	Detect:         func(head []byte, _ mmapio.Source) bool { return bytes.HasPrefix(head, []byte(magic2[:4])) },
	Read:           read2,
	Shards:         shardFiles,
	Codecs:         []string{zstdCodec},
	HoldsAttribute: func(string) bool { return true },
	Check:          generation2.check,
	Layout:         formatkit.Streamed(write2),
}

// Format1 reads versions 0.1 to 1.2, and writes 1.2.
var Format1 = &model.Format{
	Name: string(generation1),
	Detect: func(head []byte, _ mmapio.Source) bool {
		return bytes.HasPrefix(head, []byte(magic0)) || bytes.HasPrefix(head, []byte(magic1))
	},
	Read:           read1,
	Codecs:         []string{zstdCodec},
	HoldsAttribute: func(string) bool { return true },
	Check:          generation1.check,
	Layout:         formatkit.Streamed(write1),
}
