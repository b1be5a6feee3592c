// Package mtx reads and writes Matrix Market files, plain or gzipped, as one
// tensor named "matrix": a COO tensor for the coordinate form, and a plain one
// for the array form.
//
// Neither direction holds the text or the matrix in memory. One pass checks the
// file and notes where its blocks lie, and a read works out just the blocks it needs.
package mtx

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
)

const (
	formatName = "mtx"
	gzipCodec  = "gzip"
	bzip2Magic = "BZh"
)

// Format is the row of this format in the table.
var Format = &model.Format{
	Name:       formatName,
	Extensions: []string{".mtx", ".mtx.gz"},
	Detect:     detect,
	Read:       read,
	Codecs:     []string{gzipCodec},
	Check:      check,
	Layout:     layOut,
	Exported:   true,
}

// field is the kind of number in a file.
type field string

const (
	realField     field = "real"
	complexField  field = "complex"
	integerField  field = "integer"
	unsignedField field = "unsigned-integer" // SciPy's addition
	patternField  field = "pattern"
)

func (f field) integral() bool { return f == integerField || f == unsignedField }

func (f field) dtype() convert.DType {
	switch f {
	case complexField:
		return convert.Complex128
	case integerField:
		return convert.Int64
	case unsignedField:
		return convert.Uint64
	}
	return convert.Float64
}

func (f field) width() int64 { return int64(f.dtype().Block().Bytes) }

// words returns how many words spell a value.
func (f field) words() int {
	switch f {
	case patternField:
		return 0
	case complexField:
		return 2
	}
	return 1
}

// symmetry says how the upper triangle follows from the lower, which alone is stored.
type symmetry string

const (
	general   symmetry = "general"
	symmetric symmetry = "symmetric"
	skew      symmetry = "skew-symmetric"
	hermitian symmetry = "hermitian"
)

// mirror returns the value across the diagonal from v. It subtracts from zero,
// rather than negates, so that 0 does not become -0.
func (s symmetry) mirror(v number) number {
	switch s {
	case skew:
		return number{0 - v.re, 0 - v.im, -v.whole}
	case hermitian:
		v.im = 0 - v.im
	}
	return v
}

// allowsOnDiagonal reports whether v can be its own mirror.
func (s symmetry) allowsOnDiagonal(v number) bool {
	return s == skew && v == number{} || s == hermitian && v.im == 0 || s == general || s == symmetric
}

// header is what the banner and the size line say.
type header struct {
	coordinate bool
	field      field
	symmetry   symmetry
	rows, cols int64
	entries    int64 // lines of data
}

func (h *header) validateKind() error {
	switch {
	case !slices.Contains([]field{realField, complexField, integerField, unsignedField, patternField}, h.field):
		return fmt.Errorf("the field %.40q is not real, complex, integer or pattern", h.field)
	case !slices.Contains([]symmetry{general, symmetric, skew, hermitian}, h.symmetry):
		return fmt.Errorf("the symmetry %.40q is not general, symmetric, skew-symmetric or hermitian", h.symmetry)
	case h.field == patternField && !h.coordinate:
		return errors.New("a dense array cannot have the field pattern")
	case h.symmetry == skew && (h.field == patternField || h.field == unsignedField):
		return fmt.Errorf("a matrix with the field %s cannot be skew-symmetric", h.field)
	}
	return nil
}

func (h *header) validateShape() error {
	if h.symmetry != general && h.rows != h.cols {
		return fmt.Errorf("a %s matrix must be square, and this one is %d by %d", h.symmetry, h.rows, h.cols)
	}
	_, err := convert.Complex128.Size([]int64{h.rows, h.cols})
	if h.coordinate {
		_, err = convert.Elements([]int64{h.rows, h.cols})
	}
	return err
}

// firstRow returns the first row that the array form stores of a column.
func (h *header) firstRow(col int64) int64 {
	switch h.symmetry {
	case general:
		return 0
	case skew:
		return col + 1
	}
	return col
}

// columnStart returns how many values the array form stores before a column.
func (h *header) columnStart(col int64) int64 {
	return col*h.rows - col*(h.firstRow(0)+h.firstRow(col-1))/2
}
