package arraytext

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"ztfs/convert"
)

// words returns the elements in raw, all of one width.
func words(dtype convert.DType, raw []byte) []string {
	switch dtype.Kind() {
	case convert.KindFloat:
		return floatWords(precisionOf(dtype), widen(dtype, raw), "")
	case convert.KindComplex:
		return complexWords(precisionOf(dtype), widen(dtype, raw))
	}
	var all []string
	width := 0
	if dtype == convert.Bool {
		width = len("False")
	}
	for element := range slices.Chunk(raw, dtype.Block().Bytes) {
		word := scalarWord(dtype, element)
		all, width = append(all, word), max(width, len(word))
	}
	for i, word := range all {
		all[i] = fmt.Sprintf("%*s", width, word)
	}
	return all
}

func widen(dtype convert.DType, raw []byte) []float64 {
	values := make([]float64, len(raw)/dtype.Block().Bytes)
	if dtype.Kind() == convert.KindComplex {
		values = append(values, values...)
	}
	convert.Widen(dtype, values, raw)
	return values
}

// complexWords aligns the real parts and the imaginary ones each among themselves.
func complexWords(p precision, parts []float64) []string {
	var reals, imaginaries []float64
	for pair := range slices.Chunk(parts, 2) {
		reals, imaginaries = append(reals, pair[0]), append(imaginaries, pair[1])
	}
	all := floatWords(p, reals, "")
	for i, padded := range floatWords(p, imaginaries, "+") {
		word := strings.TrimRight(padded, " ")
		all[i] += word + "j" + padded[len(word):]
	}
	return all
}

// scalarWord returns one element as it is printed outside an array.
func scalarWord(dtype convert.DType, raw []byte) string {
	var wide [8]byte
	copy(wide[:], raw)
	bits, spare := binary.LittleEndian.Uint64(wide[:]), 64-8*len(raw)
	switch dtype.Kind() {
	case convert.KindBool:
		if bits == 0 {
			return "False"
		}
		return "True"
	case convert.KindInt:
		return strconv.FormatInt(int64(bits<<spare)>>spare, 10)
	case convert.KindUint:
		return strconv.FormatUint(bits, 10)
	}
	p, parts := precisionOf(dtype), widen(dtype, raw)
	word := p.scalar(parts[0], "")
	switch {
	case len(parts) == 1 && strings.Trim(word, "-0123456789") == "":
		return word + ".0"
	case len(parts) == 1:
		return word
	case math.Float64bits(parts[0]) == 0:
		return p.scalar(parts[1], "") + "j"
	}
	return "(" + word + p.scalar(parts[1], "+") + "j)"
}
