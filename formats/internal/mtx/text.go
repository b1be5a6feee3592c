package mtx

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"

	"ztfs/mmapio"
)

// blockSize is the most text that is parsed at a time, and so the longest line.
const blockSize = 256 << 10

// text is the content of a file as UTF-8.
type text struct {
	io.Reader
	gzipped, utf16 bool
}

func openText(src mmapio.Source) (*text, error) {
	r := bufio.NewReaderSize(mmapio.NewReader(src), 32<<10)
	t := &text{Reader: r}
	if head, err := r.Peek(2); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	} else if string(head) == "\x1f\x8b" {
		inflated, err := gzip.NewReader(r)
		if err != nil {
			return nil, err
		}
		r = bufio.NewReader(inflated)
		t.Reader, t.gzipped = r, true
	}
	// PowerShell saves redirected output as UTF-16.
	switch head, _ := r.Peek(2); string(head) {
	case "\xff\xfe":
		t.Reader, t.utf16 = &utf16Reader{src: r, order: binary.LittleEndian}, true
	case "\xfe\xff":
		t.Reader, t.utf16 = &utf16Reader{src: r, order: binary.BigEndian}, true
	}
	return t, nil
}

// encoding names what must be undone to get the numbers.
func (t *text) encoding() string {
	if t.gzipped {
		return "text+gzip"
	}
	return "text"
}

type utf16Reader struct {
	src     *bufio.Reader
	order   binary.ByteOrder
	decoded bytes.Buffer
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for u.decoded.Len() < len(p) {
		units, err := u.src.Peek(4)
		if len(units) < 2 || err != nil && err != io.EOF {
			if err == io.EOF && u.decoded.Len() > 0 {
				break
			}
			return 0, err
		}
		r, size := rune(u.order.Uint16(units)), 2
		if utf16.IsSurrogate(r) && len(units) == 4 {
			r, size = utf16.DecodeRune(r, rune(u.order.Uint16(units[2:]))), 4
		}
		u.decoded.WriteRune(r)
		_, _ = u.src.Discard(size) // The bytes are in the buffer.
	}
	return u.decoded.Read(p)
}

// newBlockScanner splits text into blocks of whole lines.
func newBlockScanner(r io.Reader) *bufio.Scanner {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(make([]byte, blockSize), blockSize)
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if !atEOF {
			if end < blockSize {
				return 0, nil, nil
			}
			// A carriage return at the very end may be half of a line's end.
			end = bytes.LastIndexAny(bytes.TrimSuffix(data, []byte("\r")), "\r\n") + 1
		}
		if end == 0 {
			return 0, nil, nil
		}
		return end, data[:end], nil
	})
	return scanner
}

// cutLine splits off the first line, whichever way it ends.
func cutLine(text []byte) (line, rest []byte) {
	for i, c := range text {
		if c > '\r' {
			continue
		}
		if c == '\r' && i+1 < len(text) && text[i+1] == '\n' {
			return text[:i], text[i+2:]
		}
		if c == '\r' || c == '\n' {
			return text[:i], text[i+1:]
		}
	}
	return text, nil
}

// appendWords splits a line up to its comment, if it has one.
func appendWords(words [][]byte, line []byte) [][]byte {
	for len(line) > 0 && line[0] != '%' {
		end, blank := 0, 0
		for ; end < len(line); end++ {
			if c := line[end]; c <= '%' || c >= utf8.RuneSelf {
				if blank = blankLength(line[end:]); blank > 0 || c == '%' {
					break
				}
			}
		}
		if end > 0 {
			words = append(words, line[:end])
		}
		line = line[end+blank:]
	}
	return words
}

// blankLength returns the size of the first character if it shows as nothing, or 0.
func blankLength(text []byte) int {
	if text[0] == ' ' {
		return 1
	}
	if r, size := utf8.DecodeRune(text); isBlank(r) {
		return size
	}
	return 0
}

func isBlank(r rune) bool {
	const byteOrderMark, zeroWidthSpace, dosEndOfFile = '\ufeff', '\u200b', '\x1a'
	return unicode.IsSpace(r) || r == byteOrderMark || r == zeroWidthSpace || r == dosEndOfFile
}
