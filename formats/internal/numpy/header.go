package numpy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
)

const (
	magic = "\x93NUMPY"
	// alignment is that of the data in a file that NumPy writes.
	alignment = 64
	// maxHeader is the most that version 1 holds; NumPy itself stops at 10,000 bytes by default.
	maxHeader = 1<<16 - 1
)

var le = binary.LittleEndian

// codes are NumPy's names for the types that it has, without the byte order.
var codes = map[convert.DType]string{
	convert.Bool: "b1",
	convert.Int8: "i1", convert.Int16: "i2", convert.Int32: "i4", convert.Int64: "i8",
	convert.Uint8: "u1", convert.Uint16: "u2", convert.Uint32: "u4", convert.Uint64: "u8",
	convert.Float16: "f2", convert.Float32: "f4", convert.Float64: "f8",
	convert.Complex64: "c8", convert.Complex128: "c16",
}

// Header returns what precedes the data in a .npy file, or false for a type that NumPy lacks.
func Header(dtype convert.DType, shape []int64) ([]byte, bool) {
	code, ok := codes[dtype]
	if !ok {
		return nil, false
	}
	order, dims := "<", strings.Trim(convert.FormatShape(shape), "[]")
	if dtype.Block().Bytes == 1 {
		order = "|"
	}
	if len(shape) == 1 {
		dims += ","
	}
	header := fmt.Appendf([]byte(magic+"\x01\x00??"), "{'descr': '%s%s', 'fortran_order': False, 'shape': (%s), }", order, code, dims)
	header = append(header, bytes.Repeat([]byte{' '}, alignment-1-len(header)%alignment)...)
	header = append(header, '\n')
	le.PutUint16(header[len(magic)+2:], uint16(len(header)-len(magic)-4))
	return header, true
}

// header describes the array of a .npy file.
type header struct {
	descr   string
	fortran bool
	shape   []int64
	size    int64 // of all that precedes the data
}

// readHeader reads from the start of a file of the given size.
func readHeader(r io.Reader, fileSize int64) (header, error) {
	var consumed int64
	next := func(n int64) ([]byte, error) {
		if consumed += n; consumed > fileSize {
			return nil, formatkit.CutOff("the header", consumed, fileSize)
		}
		p := make([]byte, n)
		_, err := io.ReadFull(r, p)
		return p, err
	}
	prefix, err := next(int64(len(magic)) + 2)
	if err != nil {
		return header{}, err
	}
	if !bytes.HasPrefix(prefix, []byte(magic)) {
		return header{}, errors.New("it does not start as a .npy file does; write it with numpy.save")
	}
	version := int64(prefix[len(magic)])
	if version < 1 || version > 3 {
		return header{}, fmt.Errorf("it is a .npy file of version %d, and ztfs reads 1 to 3; save it again with numpy.save", version)
	}
	lengthField, err := next(min(2*version, 4)) // version 1 has a 16-bit length
	if err != nil {
		return header{}, err
	}
	length := int64(le.Uint32(append(lengthField, 0, 0)))
	if length > maxHeader {
		return header{}, fmt.Errorf("its header of %d bytes exceeds the limit of %d; save it again with numpy.save", length, maxHeader)
	}
	text, err := next(length)
	if err != nil {
		return header{}, err
	}
	h, err := parseHeader(string(text))
	h.size = consumed
	return h, err
}

// field matches one key of the header's dict, and its value: a string, a tuple, a truth value or the start of a list.
var field = regexp.MustCompile(`^\s*u?['"](\w+)['"]\s*:\s*(?:u?['"]([^'"]*)['"]|\(([^()]*)\)|(True|False|\[))\s*,?`)

// parseHeader reads the Python dict that a header is, in any order and spacing.
func parseHeader(text string) (header, error) {
	var h header
	damaged := fmt.Errorf("its header %.100q is damaged; save it again with numpy.save", strings.TrimSpace(text))
	rest, ok := strings.CutPrefix(squeeze(text), "{")
	seen := map[string]bool{}
	for ok && strings.TrimSpace(rest) != "}" {
		match := field.FindStringSubmatch(rest)
		if match == nil || seen[match[1]] {
			return h, damaged
		}
		key, quoted, tuple, word := match[1], match[2], match[3], match[4]
		switch {
		case key == "descr" && word == "[":
			return h, unsupported("it is a structured array, which is not a tensor; save each field as an array of its own")
		case key == "descr":
			h.descr, ok = quoted, quoted != ""
		case key == "fortran_order":
			h.fortran, ok = word == "True", word == "True" || word == "False"
		case key == "shape" && strings.Contains(match[0], "(") && quoted == "":
			h.shape, ok = parseShape(tuple)
		default:
			ok = false
		}
		rest, seen[key] = rest[len(match[0]):], true
	}
	if !ok || len(seen) != 3 {
		return h, damaged
	}
	return h, nil
}

// squeeze keeps what can matter of a header. A small archive can hold many long ones, and a pattern is slow.
func squeeze(text string) string {
	const longest = 2048 // enough for the highest rank
	text = strings.Join(strings.Fields(text), " ")
	return text[:min(len(text), longest)]
}

func parseShape(tuple string) ([]int64, bool) {
	shape := []int64{}
	for dim := range strings.FieldsSeq(strings.ReplaceAll(tuple, ",", " ")) {
		length, err := strconv.ParseUint(strings.TrimSuffix(dim, "L"), 10, 63) // Python 2 wrote 3L
		if err != nil {
			return nil, false
		}
		shape = append(shape, int64(length))
	}
	return shape, true
}
