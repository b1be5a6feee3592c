package mtx

import (
	"bytes"
	"fmt"
	"math"
	"sync"
)

// parsed is a block of lines and the entries on them.
type parsed struct {
	text    []byte
	entries []entry
	// lineOf has the line of each entry, and lines is their number. They count from the block's start.
	lineOf []int32
	lines  int32
	// mistake is what is wrong with the last line, if parsing stopped there.
	mistake error
}

var parsedPool = sync.Pool{New: func() any { return &parsed{text: make([]byte, blockSize+1+lookAhead)} }}

// detail says what is needed of the entries. Floats are checked in either case.
type detail bool

const (
	withValues detail = false
	placesOnly detail = true
)

func (p *parsed) parse(h *header, detail detail) {
	p.entries, p.lineOf, p.lines, p.mistake = p.entries[:0], p.lineOf[:0], 0, nil
	plain := h.plainLines(detail)
	words := make([][]byte, 0, 4)
	rest := p.text
	if !bytes.HasSuffix(rest, []byte("\n")) {
		rest = append(rest, '\n')
	}
	for len(rest) > 0 && p.mistake == nil {
		p.lines++
		p.entries = append(p.entries, entry{})
		e := &p.entries[len(p.entries)-1]
		if length := plain.parse(rest, e); length > 0 {
			p.lineOf, rest = append(p.lineOf, p.lines), rest[length:]
			continue
		}
		var line []byte
		line, rest = cutLine(rest)
		if words = appendWords(words[:0], line); len(words) > 0 {
			if *e, p.mistake = h.parseEntry(words); p.mistake == nil {
				p.lineOf = append(p.lineOf, p.lines)
			}
		}
		p.entries = p.entries[:len(p.lineOf)]
	}
}

// parseEntry moves an entry of the upper triangle to the lower, if the one follows from the other.
func (h *header) parseEntry(words [][]byte) (e entry, err error) {
	indices := 0
	if h.coordinate {
		indices = 2
	}
	if want := indices + h.field.words(); len(words) != want {
		return e, fmt.Errorf("the count of numbers is %d, but an entry of this %s matrix has %d", len(words), h.field, want)
	}
	if e.value, err = h.field.parse(words[indices:]); err != nil {
		return e, err
	}
	if h.symmetry == skew && e.value.whole == math.MinInt64 {
		return e, fmt.Errorf("the opposite of %d is too large for an int64", e.value.whole)
	}
	if !h.coordinate {
		return e, nil
	}
	if e.row, err = parseIndex(words[0], h.rows); err != nil {
		return e, fmt.Errorf("the row %w", err)
	}
	if e.col, err = parseIndex(words[1], h.cols); err != nil {
		return e, fmt.Errorf("the column %w", err)
	}
	if e.row < e.col && h.symmetry != general {
		e = h.mirrored(e)
	}
	return e, nil
}

func (h *header) mirrored(e entry) entry { return entry{e.col, e.row, h.symmetry.mirror(e.value)} }

func (h *header) hasMirror(e entry) bool { return h.symmetry != general && e.row != e.col }

func parseIndex(word []byte, size int64) (int64, error) {
	n, err := parseInteger(word)
	if err == nil && (n < 1 || n > size) {
		err = fmt.Errorf("%d is outside 1 to %d", n, size)
	}
	return n - 1, err
}
