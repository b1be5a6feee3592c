package mtx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

var bannerStart = regexp.MustCompile(`^%+\s*(?i:matrix\s?market)`)

func detect(head []byte, src mmapio.Source) bool {
	t, err := openText(src)
	if err != nil {
		return false
	}
	if !t.verbatim {
		head, _ = io.ReadAll(io.LimitReader(t, model.HeadSize)) // Read reports a damaged stream.
	}
	return bannerStart.Match(bytes.TrimLeftFunc(head, isBlank))
}

// lineError is a mistake in the text.
type lineError struct {
	line  int64
	cause error
}

func (e *lineError) Error() string {
	return fmt.Sprintf("line %d: %v; correct the line, or export the matrix again", e.line, e.cause)
}

// maxCommentBytes is ample for the metadata of any model.
const maxCommentBytes = 64 << 20

// preamble collects the lines before the data.
type preamble struct {
	header
	comments           []byte // each line without its %, and with a newline
	hasBanner, hasSize bool
}

func (p *preamble) addLine(line []byte) error {
	line = bytes.TrimLeftFunc(line, isBlank)
	switch {
	case len(line) == 0:
		return nil
	case !p.hasBanner:
		p.hasBanner = true
		return p.parseBanner(line)
	case line[0] != '%':
		p.hasSize = true
		return p.parseSize(appendWords(nil, line))
	case len(p.comments)+len(line) > maxCommentBytes:
		return fmt.Errorf("the comments exceed the limit of %d bytes", maxCommentBytes)
	}
	p.comments = append(append(p.comments, line[1:]...), '\n')
	return nil
}

func (h *header) parseBanner(line []byte) error {
	start := bannerStart.Find(line)
	var words []string
	for _, word := range appendWords(nil, line[len(start):]) {
		words = append(words, strings.ToLower(string(word)))
	}
	if len(words) == 3 {
		words = append(words, string(general))
	}
	if start == nil || len(words) != 4 || words[0] != "matrix" || words[1] != "coordinate" && words[1] != "array" {
		return fmt.Errorf("the banner %.80q is not %q", line, "%%MatrixMarket matrix coordinate|array FIELD SYMMETRY")
	}
	h.coordinate, h.field, h.symmetry = words[1] == "coordinate", field(words[2]), symmetry(words[3])
	if h.field == "double" {
		h.field = realField
	}
	return h.validateKind()
}

func (h *header) parseSize(words [][]byte) (err error) {
	sizes := []*int64{&h.rows, &h.cols, &h.entries}
	if h.coordinate && len(words) != 3 {
		return errors.New("the size line must have the numbers of rows, columns and entries")
	}
	if !h.coordinate && len(words) != 2 {
		return errors.New("the size line of an array must have the numbers of rows and columns")
	}
	for i, word := range words {
		if *sizes[i], err = parseNatural(word); err != nil {
			return fmt.Errorf("the size %w", err)
		}
	}
	if !h.coordinate {
		h.entries = h.columnStart(h.cols)
	}
	return h.validateShape()
}
