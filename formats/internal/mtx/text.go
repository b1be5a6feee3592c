package mtx

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"
	"unicode"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"

	"golang.org/x/text/transform"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// blockSize is the most text that is parsed at a time, and so the longest line.
const blockSize = 256 << 10

// text is the content of a file as UTF-8.
type text struct {
	io.Reader
	// codec is empty if the file is not compressed.
	codec string
	// verbatim says that the text is the file's own bytes.
	verbatim bool
}

func openText(src mmapio.Source) (*text, error) {
	head, err := mmapio.Head(src, 4)
	if err != nil {
		return nil, err
	}
	t := &text{Reader: bufio.NewReaderSize(mmapio.NewReader(src), 32<<10)}
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		t.codec = gzipCodec
		t.Reader, err = gzip.NewReader(t.Reader)
	case bytes.HasPrefix(head, []byte(bzip2Magic)):
		t.codec, t.Reader = "bzip2", bzip2.NewReader(t.Reader)
	case bytes.Equal(model.ToUTF8(head), head):
		t.verbatim = true
		return t, nil
	}
	t.Reader = transform.NewReader(t.Reader, model.TextDecoder())
	return t, err
}

// encoding names what must be undone to get the numbers.
func (t *text) encoding() string {
	if t.codec != "" {
		return "text+" + t.codec
	}
	return "text"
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

// commentBytes returns the length of all comments in whole lines of text.
func commentBytes(text []byte) (total int64) {
	for start := bytes.IndexByte(text, '%'); start >= 0; start = bytes.IndexByte(text, '%') {
		var comment []byte
		comment, text = cutLine(text[start:])
		total += int64(len(comment))
	}
	return total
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
// A newline that a shell appended to UTF-16 is half a character, and decodes as U+FFFD.
func blankLength(text []byte) int {
	if text[0] == ' ' {
		return 1
	}
	if r, size := utf8.DecodeRune(text); isBlank(r) || r == utf8.RuneError && size > 1 {
		return size
	}
	return 0
}

func isBlank(r rune) bool {
	const byteOrderMark, zeroWidthSpace, dosEndOfFile = '\ufeff', '\u200b', '\x1a'
	return unicode.IsSpace(r) || r == byteOrderMark || r == zeroWidthSpace || r == dosEndOfFile
}
