package mtx

// Nearly every line is as a program printed it: plain decimals with spaces between them. Those are
// parsed here, in one pass. Any other line, and any mistake, is left to [header.parseEntry].

// plainLines parses such lines of one matrix.
type plainLines struct {
	*header
	// floats is how many of them a value has. Otherwise it is one integer, or none in a pattern.
	floats        int
	whole, signed bool
	symmetric     bool
	detail        detail
}

func (h *header) plainLines(detail detail) *plainLines {
	l := &plainLines{header: h, whole: h.field.integral(), signed: h.field != unsignedField}
	l.symmetric = h.symmetry != general
	if !l.whole {
		l.floats = h.field.words()
	}
	// Only these two have rules for the values on the diagonal.
	if h.symmetry != skew && h.symmetry != hermitian {
		l.detail = detail
	}
	return l
}

// parse returns the length of the first line of text, or 0 if that is no plain one.
// The text ends in a newline, and has a capacity of [lookAhead] beyond that.
func (l *plainLines) parse(text []byte, e *entry) (length int) {
	at := 0
	if l.coordinate {
		if e.row, at = plainNatural(text, skipSpaces(text, at)); e.row < 1 || e.row > l.rows {
			return 0
		}
		if e.col, at = plainNatural(text, skipSpaces(text, at)); e.col < 1 || e.col > l.cols {
			return 0
		}
		e.row, e.col = e.row-1, e.col-1
	}
	switch at = skipSpaces(text, at); {
	case l.whole && l.signed && text[at] == '-':
		e.value.whole, at = plainNatural(text, at+1)
		e.value.whole = -e.value.whole
	case l.whole:
		e.value.whole, at = plainNatural(text, at)
	case l.floats == 0:
		e.value.re = 1
	default:
		if e.value.re, at = plainFloat(text, at, l.detail); l.floats == 2 && at >= 0 {
			e.value.im, at = plainFloat(text, skipSpaces(text, at), l.detail)
		}
	}
	if at < 0 {
		return 0
	}
	if at = skipSpaces(text, at); text[at] == '\r' {
		at++
	}
	if text[at] != '\n' {
		return 0
	}
	if l.symmetric && e.row < e.col {
		*e = l.mirrored(*e)
	}
	return at + 1
}
