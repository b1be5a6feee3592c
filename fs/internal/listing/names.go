// Package listing turns a container into a flat list of files, NAME.bin and
// NAME.json, and turns changes to those files back into a container.
package listing

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"ztfs/formats/model"
)

// The names in the tree that belong to no tensor.
const (
	MetadataFile = model.MetadataFile
	FilesDir     = "__files__"
)

// ArraySuffix ends the name of a file that holds a tensor with its description.
const ArraySuffix = ".npy"

const (
	dataSuffix    = ".bin"
	sidecarSuffix = ".json"

	// STEM@ROLE.bin must fit the 255 bytes of a file name.
	maxStem = 220
	maxRole = 30
	cutMark = "%~"
)

// Stem returns the NAME of a tensor's files.
func Stem(name string) string { return escape(name, maxStem) }

// PartStem returns the name, without a suffix, of the file of one part of t.
func PartStem(t *model.Tensor, role string) string { return partStem(Stem(t.Name), t.Plain(), role) }

func partStem(stem string, plain bool, role string) string {
	if plain {
		return stem
	}
	return stem + "@" + escape(role, maxRole)
}

func escape(name string, limit int) string {
	if name == "" {
		return "%"
	}
	reserved := name[0] == '.' || name[0] == '-' || strings.HasPrefix(name, "__metadata__")
	if !reserved && len(name) <= limit && !strings.ContainsFunc(name, mayNeedEscape) {
		return name
	}
	const suffixLength = len(cutMark) + 16
	var stem []byte
	cut := 0 // the longest prefix of whole characters that leaves room for the suffix
	for i := 0; i < len(name) && len(stem) <= limit; {
		r, size := utf8.DecodeRuneInString(name[i:])
		if i == 0 && reserved || mayNeedEscape(r) && size != utf8.RuneLen(utf8.RuneError) {
			for _, b := range []byte(name[i : i+size]) {
				stem = fmt.Appendf(stem, "%%%02X", b)
			}
		} else {
			stem = append(stem, name[i:i+size]...)
		}
		if i += size; len(stem) <= limit-suffixLength {
			cut = len(stem)
		}
	}
	if len(stem) <= limit {
		return string(stem)
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%s%x", stem[:cut], cutMark, sum[:8])
}

// mayNeedEscape cannot tell a byte that is not UTF-8 from a true U+FFFD, which needs none.
func mayNeedEscape(r rune) bool {
	return r == '/' || r == '%' || r == '@' || r == utf8.RuneError || unicode.IsControl(r)
}

// unescape undoes [Stem] for a stem that was not cut. A % that starts no escape stands for itself.
func unescape(stem string) string {
	if stem == "%" {
		return ""
	}
	var name []byte
	for i := 0; i < len(stem); i++ {
		if stem[i] == '%' && i+2 < len(stem) {
			if b, err := strconv.ParseUint(stem[i+1:i+3], 16, 8); err == nil {
				name = append(name, byte(b))
				i += 2
				continue
			}
		}
		name = append(name, stem[i])
	}
	return string(name)
}

// splitName takes a file name apart: STEM@ROLE.SUFFIX. Only data files have roles.
func splitName(file string) (stem, suffix string) {
	dot := strings.LastIndexByte(file, '.')
	if dot < 0 {
		return file, ""
	}
	stem, suffix = file[:dot], file[dot:]
	if suffix == dataSuffix {
		stem, _, _ = strings.Cut(stem, "@")
	}
	return stem, suffix
}

// Ignored reports whether a path outside __files__/ is what editors and copying tools leave behind.
func Ignored(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return strings.HasPrefix(first, ".") || strings.HasSuffix(first, "~") ||
		strings.HasSuffix(first, ".swp") || strings.HasSuffix(first, ".tmp")
}

// CompareNatural orders runs of digits by their value, so that blk.2 comes before blk.10.
func CompareNatural(a, b string) int {
	for x, y := a, b; ; {
		if x == "" || y == "" {
			return cmp.Or(len(x)-len(y), strings.Compare(a, b))
		}
		xRest, yRest := strings.TrimLeft(x, "0123456789"), strings.TrimLeft(y, "0123456789")
		order := int(x[0]) - int(y[0])
		if len(xRest) < len(x) && len(yRest) < len(y) {
			xNumber, yNumber := strings.TrimLeft(x[:len(x)-len(xRest)], "0"), strings.TrimLeft(y[:len(y)-len(yRest)], "0")
			order = cmp.Or(len(xNumber)-len(yNumber), strings.Compare(xNumber, yNumber))
		} else {
			xRest, yRest = x[1:], y[1:]
		}
		if order != 0 {
			return order
		}
		x, y = xRest, yRest
	}
}
