package listing

import (
	"strings"

	"ztfs/formats/model"
)

// StemOf returns the NAME in NAME.bin, NAME.json, NAME@ROLE.npy and the like.
func StemOf(file string) string {
	stem, _ := splitName(file)
	stem, _, _ = strings.Cut(stem, "@")
	return stem
}

// Owner returns the tensor that a file is named after, or nil.
func (l *Listing) Owner(file string) *model.Tensor { return l.tensor(StemOf(file)) }
