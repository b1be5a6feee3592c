// Package tsar reads and writes tsar archives: zip files that hold an index (the
// bundle), raw files, and the chunks that each tensor (a blob) is encoded into.
package tsar

import (
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// The entries that are not raw files. Other readers never look at metadataEntry,
// because the bundle does not list it.
const (
	reservedFolder = ".tsar/"
	bundleEntry    = reservedFolder + "bundle"
	chunkFolder    = reservedFolder + "chunks/"
	metadataEntry  = reservedFolder + "metadata.json"
)

// The attributes of a tensor.
const (
	blobKey   = "blob_name"
	targetKey = "target_file"
	offsetKey = "target_offset"
)

const formatName = "tsar"

// Format is the row of this format in the table.
var Format = &model.Format{
	Name:           formatName,
	Extensions:     []string{".tsar"},
	Detect:         detect,
	Read:           read,
	Codecs:         []string{"zstd"},
	Lossy:          true,
	HoldsFiles:     true,
	HoldsAttribute: func(key string) bool { return key == blobKey || key == targetKey || key == offsetKey },
	Check:          check,
	Layout:         formatkit.Streamed(write),
}

func detect(head []byte, src mmapio.Source) bool {
	if !zipfile.Detect(head) {
		return false
	}
	if strings.HasPrefix(zipfile.FirstName(head), reservedFolder) {
		return true
	}
	archive, err := zipfile.Open(src)
	return err == nil && archive.Find(bundleEntry) != nil
}
