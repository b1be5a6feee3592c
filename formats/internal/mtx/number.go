package mtx

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
)

// number is a value of any field. An integer is in whole alone, an unsigned one
// by its bits, and other values leave whole zero.
type number struct {
	re, im float64
	whole  int64
}

// entry is a value and its place, counted from 0.
type entry struct {
	row, col int64
	value    number
}

func (v number) plus(w number) number { return number{v.re + w.re, v.im + w.im, v.whole + w.whole} }

// equal takes NaN to equal NaN.
func (v number) equal(w number) bool {
	same := func(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }
	return same(v.re, w.re) && same(v.im, w.im) && v.whole == w.whole
}

// put stores v as an element of the field's dtype.
func (f field) put(dst []byte, v number) {
	bits := math.Float64bits(v.re)
	if f.integral() {
		bits = uint64(v.whole)
	} else if f == complexField {
		binary.LittleEndian.PutUint64(dst[8:], math.Float64bits(v.im))
	}
	binary.LittleEndian.PutUint64(dst, bits)
}

// get undoes put.
func (f field) get(src []byte) (v number) {
	bits := binary.LittleEndian.Uint64(src)
	if f.integral() {
		return number{whole: int64(bits)}
	}
	if v.re = math.Float64frombits(bits); f == complexField {
		v.im = math.Float64frombits(binary.LittleEndian.Uint64(src[8:]))
	}
	return v
}

// parse reads a value from as many words as the field has.
func (f field) parse(words [][]byte) (v number, err error) {
	switch f {
	case patternField:
		v.re = 1
	case integerField:
		v.whole, err = parseInteger(words[0])
	case unsignedField:
		if n, err := strconv.ParseUint(string(words[0]), 10, 64); err == nil {
			return number{whole: int64(n)}, nil
		}
		v.whole, err = parseNatural(words[0])
	default:
		if v.re, err = parseFloat(words[0]); err == nil && f == complexField {
			v.im, err = parseFloat(words[1])
		}
	}
	return v, err
}

// parseInteger also takes a whole number that is spelled as a float, as
// numpy.savetxt and MATLAB spell indices.
func parseInteger(word []byte) (int64, error) {
	if n, err := strconv.Atoi(string(word)); err == nil { // It has a fast path that ParseInt lacks.
		return int64(n), nil
	}
	f, err := parseFloat(word)
	switch {
	case err != nil:
		return 0, err
	case f != math.Trunc(f):
		return 0, fmt.Errorf("%.40q is not a whole number", word)
	case math.Abs(f) >= 1<<53:
		return 0, fmt.Errorf("%.40q is too large to be read exactly as an integer", word)
	}
	return int64(f), nil
}

func parseNatural(word []byte) (int64, error) {
	n, err := parseInteger(word)
	if n < 0 {
		err = fmt.Errorf("%.40q is negative", word)
	}
	return n, err
}

// quietNaN is the NaN of C and NumPy. Go's own has a payload.
var quietNaN = math.Float64frombits(0x7ff8 << 48)

var (
	// Fortran marks an exponent with D or Q, and drops the mark before three digits.
	bareExponent = regexp.MustCompile(`^([-+]?[\d.]+)([-+]\d{3})$`)
	// C libraries print a sign, and some a payload.
	notANumber = regexp.MustCompile(`^[-+]?(?i:nan)(\(\w*\))?$`)
)

func parseFloat(word []byte) (float64, error) {
	f, err := strconv.ParseFloat(string(word), 64)
	if err == nil && !math.IsNaN(f) {
		return f, nil
	}
	if i := bytes.IndexAny(word, "DdQq"); i > 0 {
		f, err = strconv.ParseFloat(string(word[:i])+"e"+string(word[i+1:]), 64)
	} else if parts := bareExponent.FindSubmatch(word); parts != nil {
		f, err = strconv.ParseFloat(string(parts[1])+"e"+string(parts[2]), 64)
	}
	switch {
	case err == nil && !math.IsNaN(f):
		return f, nil
	case notANumber.Match(word) && word[0] == '-':
		return math.Copysign(quietNaN, -1), nil
	case notANumber.Match(word):
		return quietNaN, nil
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%.40q is too large for a float64", word)
	case bytes.ContainsAny(word, ",;"):
		return 0, fmt.Errorf("%.40q is not a number (the decimal mark is a point, and spaces separate numbers)", word)
	}
	return 0, fmt.Errorf("%.40q is not a number", word)
}

// floatWidth is the most that appendFloat writes: -2.2250738585072014e-308.
const floatWidth = 24

// appendFloat writes the shortest decimal that reads back as f.
func appendFloat(out []byte, f float64) []byte {
	if !math.IsNaN(f) && !math.IsInf(f, 0) {
		return strconv.AppendFloat(out, f, 'g', -1, 64)
	}
	if math.Signbit(f) {
		out = append(out, '-')
	}
	if math.IsNaN(f) {
		return append(out, "nan"...)
	}
	return append(out, "inf"...)
}
