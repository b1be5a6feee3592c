package arraytext

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"ztfs/convert"
)

// maxFraction is NumPy's default precision: the most digits after the point in an array.
const maxFraction = 8

// precision is what printing depends on in a float type.
type precision struct {
	bits    int
	epsilon float64
	// From these magnitudes on, an array and a scalar are written with exponents.
	arrayLimit, scalarLimit float64
}

func precisionOf(dtype convert.DType) precision {
	switch dtype {
	case convert.Float16:
		return precision{16, 0x1p-10, 1e3, 1e3}
	case convert.Float64, convert.Complex128:
		return precision{64, 0x1p-52, 1e8, 1e16}
	}
	return precision{32, 0x1p-23, 1e6, 1e6}
}

func (p precision) round(v float64) float64 {
	switch p.bits {
	case 16:
		return float64(float16.Fromfloat32(float32(v)).Float32())
	case 32:
		return float64(float32(v))
	}
	return v
}

// shortest returns the fewest digits that read back as v, in strconv's form 'e' or 'f'. strconv's
// own shortest form knows no float16, and of two that are equally near it does not take the even one.
func (p precision) shortest(v float64, form byte) string {
	if p.bits == 64 || v == 0 {
		return strconv.FormatFloat(v, form, -1, 64)
	}
	candidates := []float64{v}
	if mantissa, _ := math.Frexp(v); math.Abs(mantissa) == 0.5 {
		// At a power of two, what reads back reaches twice as far from zero as towards it.
		candidates = append(candidates, v*(1+p.epsilon/4))
	}
	for digits := 0; ; digits++ {
		for _, near := range candidates {
			if decimal, _ := strconv.ParseFloat(strconv.FormatFloat(near, 'e', digits, 64), 64); p.round(decimal) == v {
				return strconv.FormatFloat(decimal, form, -1, 64)
			}
		}
	}
}

// needsExponents reports whether the values are too large, too small or too far apart to go without.
func (p precision) needsExponents(values []float64) bool {
	least, greatest := math.Inf(1), 0.0
	for _, v := range values {
		if v != 0 && isFinite(v) {
			least, greatest = min(least, math.Abs(v)), max(greatest, math.Abs(v))
		}
	}
	return greatest >= p.arrayLimit || least < p.round(1e-4) || p.round(greatest/least) > 1000
}

func (p precision) scalar(v float64, plus string) string {
	switch size := math.Abs(v); {
	case !isFinite(v):
		return nonFiniteWord(v, plus)
	case v != 0 && (size < 1e-4 || size >= p.scalarLimit):
		return withSign(p.shortest(v, 'e'), plus)
	}
	return withSign(p.shortest(v, 'f'), plus)
}

// decimal is a number's text in three parts. The exponent has its sign.
type decimal struct{ whole, fraction, exponent string }

func split(text, plus string) (d decimal) {
	text, d.exponent, _ = strings.Cut(withSign(text, plus), "e")
	d.whole, d.fraction, _ = strings.Cut(text, ".")
	return d
}

// floatWords aligns the values on their points. plus goes before those that are not negative.
func floatWords(p precision, values []float64, plus string) []string {
	form := byte('f')
	if p.needsExponents(values) {
		form = 'e'
	}
	decimals := make([]decimal, len(values))
	var whole, fraction, exponent int // the widths
	for i, v := range values {
		if !isFinite(v) {
			continue
		}
		d := split(p.shortest(v, form), plus)
		if len(d.fraction) > maxFraction {
			d = split(strconv.FormatFloat(v, form, maxFraction, 64), plus)
			d.fraction = strings.TrimRight(d.fraction, "0")
		}
		decimals[i] = d
		whole, fraction, exponent = max(whole, len(d.whole)), max(fraction, len(d.fraction)), max(exponent, len(d.exponent))
	}
	width := whole + len(".") + fraction
	if form == 'e' {
		width += len("e") + exponent
	}
	if i := slices.IndexFunc(values, func(v float64) bool { return !isFinite(v) }); i >= 0 {
		width = max(width, len(nonFiniteWord(values[i], plus)))
	}
	if slices.Contains(values, math.Inf(-1)) {
		width = max(width, len("-inf"))
	}
	all := make([]string, len(values))
	for i, v := range values {
		d := decimals[i]
		word := fmt.Sprintf("%s.%-*s", d.whole, fraction, d.fraction)
		if !isFinite(v) {
			word = nonFiniteWord(v, plus)
		} else if form == 'e' {
			if len(d.fraction) < fraction { // A mantissa is filled with true digits, not with blanks.
				d = split(strconv.FormatFloat(v, form, fraction, 64), plus)
			}
			word = fmt.Sprintf("%s.%se%c%0*s", d.whole, d.fraction, d.exponent[0], exponent-1, d.exponent[1:])
		}
		all[i] = fmt.Sprintf("%*s", width, word)
	}
	return all
}

func isFinite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func nonFiniteWord(v float64, plus string) string {
	switch {
	case v < 0:
		return "-inf"
	case v > 0:
		return plus + "inf"
	}
	return plus + "nan"
}

func withSign(text, plus string) string {
	if strings.HasPrefix(text, "-") {
		return text
	}
	return plus + text
}
