package mtx

import (
	"encoding/binary"
	"math/bits"
	"strconv"
)

// Nearly every line is as a program printed it: plain decimals with spaces between them. Those are
// parsed here, in one pass. Any other line, and any mistake, is left to [header.parseEntry].

// plainLines parses such lines of one matrix.
type plainLines struct {
	*header
	// floats is how many of them a value has. Otherwise it is one integer, or none in a pattern.
	floats        int
	whole, signed bool
	// placesOnly says to check the spelling of floats, but not to compute them, which is most of the work.
	placesOnly bool
	symmetric  bool
}

func (h *header) plainLines(placesOnly bool) *plainLines {
	l := &plainLines{header: h, whole: h.field.integral(), signed: h.field != unsignedField}
	l.symmetric = h.symmetry != general
	if !l.whole {
		l.floats = h.field.words()
	}
	// Only these two have rules for the values on the diagonal.
	l.placesOnly = placesOnly && h.symmetry != skew && h.symmetry != hermitian
	return l
}

// parse returns the length of the first line of text, or 0 if that is no plain one.
func (l *plainLines) parse(text []byte, e *entry) (length int) {
	at := 0
	if l.coordinate {
		e.row, at = plainNatural(text, at)
		e.col, at = plainNatural(text, at)
		if at < 0 || e.row < 1 || e.row > l.rows || e.col < 1 || e.col > l.cols {
			return 0
		}
		e.row, e.col = e.row-1, e.col-1
	}
	switch {
	case l.whole:
		at = skipSpaces(text, at)
		if l.signed && at+1 < len(text) && text[at] == '-' && isDigit(text[at+1]) {
			e.value.whole, at = plainNatural(text, at+1)
			e.value.whole = -e.value.whole
		} else {
			e.value.whole, at = plainNatural(text, at)
		}
	case l.floats == 0:
		e.value.re = 1
	default:
		e.value.re, at = l.plainFloat(text, at)
		if l.floats == 2 {
			e.value.im, at = l.plainFloat(text, at)
		}
	}
	if at < 0 {
		return 0
	}
	at = skipSpaces(text, at)
	if at < len(text) && text[at] == '\r' {
		at++
	}
	if at == len(text) || text[at] != '\n' {
		return 0
	}
	if l.symmetric && e.row < e.col {
		*e = l.mirrored(*e)
	}
	return at + 1
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func skipSpaces(text []byte, at int) int {
	for at < len(text) && (text[at] == ' ' || text[at] == '\t') {
		at++
	}
	return at
}

// endsWord reports whether a number may end before text[at].
func endsWord(text []byte, at int) bool { return at < len(text) && text[at] <= ' ' }

// plainNatural returns the number at text[at], and where it ends. A negative position stands for a failure.
func plainNatural(text []byte, at int) (n int64, end int) {
	if at < 0 {
		return 0, at
	}
	start := skipSpaces(text, at)
	for end = start; end < len(text) && isDigit(text[end]); end++ {
		n = n*10 + int64(text[end]-'0')
	}
	if end == start || end-start > 18 || !endsWord(text, end) {
		return 0, -1
	}
	return n, end
}

// plainFloat is like plainNatural. It takes only spellings that cannot overflow.
func (l *plainLines) plainFloat(text []byte, at int) (f float64, end int) {
	if at < 0 {
		return 0, at
	}
	start := skipSpaces(text, at)
	if start == len(text) {
		return 0, -1
	}
	digits := start
	if text[start] == '-' { // Alone, this becomes a conditional move. Signs are random, so a branch would cost more.
		digits++
	}
	end = skipDigits(text, digits)
	if end == digits || end-digits > 100 {
		return 0, -1
	}
	if end < len(text) && text[end] == '.' {
		end = skipDigits(text, end+1)
	}
	if end+1 < len(text) && (text[end] == 'e' || text[end] == 'E') {
		exponent := end + 1
		if text[exponent] == '-' || text[exponent] == '+' {
			exponent++
		}
		end = skipDigits(text, exponent)
		if end == exponent || end-exponent > 2 {
			return 0, -1
		}
	}
	if !endsWord(text, end) {
		return 0, -1
	}
	if !l.placesOnly {
		f, _ = strconv.ParseFloat(string(text[start:end]), 64)
	}
	return f, end
}

// skipDigits looks at eight bytes at a time.
func skipDigits(text []byte, at int) int {
	const each = 0x0101010101010101
	for ; at+8 <= len(text); at += 8 {
		values := binary.LittleEndian.Uint64(text[at:]) ^ '0'*each
		// A byte above 9 reaches its top bit. Its carry spoils only later bytes.
		if others := (values + (0x80-10)*each | values) & (0x80 * each); others != 0 {
			return at + bits.TrailingZeros64(others)/8
		}
	}
	for at < len(text) && isDigit(text[at]) {
		at++
	}
	return at
}
