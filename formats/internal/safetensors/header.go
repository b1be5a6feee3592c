package safetensors

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/model"
)

// maxNumber keeps sums of offsets from overflowing.
const maxNumber = 1 << 62

// entry is what the header says of one tensor.
type entry struct {
	name, dtype string
	shape       []int64
	begin, end  int64
	position    int
}

// scanner walks a header. It knows the header's structure and cuts names from
// its text, so it builds no tree and sees keys that repeat. The first error
// sticks, and ends every loop.
type scanner struct {
	text    string
	at      int
	numbers []int64
	err     error
}

func parseHeader(text string) (entries []*entry, metadata model.Metadata, err error) {
	s := &scanner{text: text}
	seenMetadata := false
	for name := range s.keys {
		switch {
		case name != metadataKey:
			e := &entry{name: name, position: len(entries)}
			if s.tensor(e); s.err != nil {
				return nil, nil, fmt.Errorf("tensor %q: %w; download or export the file again", name, s.err)
			}
			entries = append(entries, e)
		case seenMetadata:
			s.fail(errors.New(metadataKey + " appears twice"))
		default:
			seenMetadata, metadata = true, s.metadata()
		}
	}
	// Some writers pad with NUL, which does no harm.
	if strings.Trim(text[s.at:], " \t\r\n\x00") != "" {
		s.unexpected("the end of the header")
	}
	if s.err != nil {
		return nil, nil, fmt.Errorf("%w; download or export the file again", s.err)
	}
	return entries, metadata, nil
}

func (s *scanner) tensor(e *entry) {
	const hasDType, hasShape, hasOffsets = 1, 2, 4
	seen := 0
	for field := range s.keys {
		var has int
		switch field {
		case "dtype":
			has, e.dtype = hasDType, s.string()
		case "shape":
			has, e.shape = hasShape, slices.Clone(s.list(field, model.MaxRank))
		case "data_offsets":
			offsets := s.list(field, 2)
			if len(offsets) != 2 || offsets[0] > offsets[1] {
				s.fail(fmt.Errorf("its data_offsets %v are no range", offsets))
				return
			}
			has, e.begin, e.end = hasOffsets, offsets[0], offsets[1]
		default:
			s.skip(0)
		}
		if seen&has != 0 {
			s.fail(fmt.Errorf("its field %q appears twice", field))
		}
		seen |= has
	}
	if seen != hasDType|hasShape|hasOffsets {
		s.fail(errors.New("it lacks one of dtype, shape and data_offsets"))
	}
}

// metadata takes any JSON value, although the format has only strings.
func (s *scanner) metadata() (m model.Metadata) {
	if s.peek() == 'n' && strings.HasPrefix(s.text[s.at:], "null") {
		s.at += len("null")
		return nil
	}
	seen := map[string]bool{}
	for key := range s.keys {
		if seen[key] {
			s.fail(fmt.Errorf("the metadata key %q appears twice", key))
		}
		start := s.at
		s.skip(0)
		seen[key], m = true, append(m, model.Entry{Key: key, Value: s.decode(start)})
	}
	return m
}

// keys yields each key of an object. The loop's body reads the value.
func (s *scanner) keys(yield func(string) bool) {
	s.expect('{')
	for first := true; s.more('}', first); first = false {
		key := s.string()
		if s.expect(':'); s.err != nil || !yield(key) {
			return
		}
	}
}

// more reports whether another element follows in an open list or object.
func (s *scanner) more(closer byte, first bool) bool {
	if s.peek() == closer {
		s.at++
		return false
	}
	if !first {
		s.expect(',')
	}
	return s.err == nil
}

// list reads whole numbers, which stay valid until the next call.
func (s *scanner) list(field string, limit int) []int64 {
	s.numbers = s.numbers[:0]
	s.expect('[')
	for first := true; s.more(']', first); first = false {
		if len(s.numbers) == limit {
			s.fail(fmt.Errorf("its %s exceeds the limit of %d numbers", field, limit))
		}
		s.numbers = append(s.numbers, s.number(field))
	}
	return s.numbers
}

func (s *scanner) number(field string) (n int64) {
	if c := s.peek(); c < '0' || c > '9' {
		s.unexpected("a whole number that is not negative in its " + field)
	}
	for ; s.at < len(s.text) && s.text[s.at]-'0' <= 9; s.at++ {
		if n > maxNumber/10 {
			s.fail(fmt.Errorf("a number in its %s is too large", field))
			return 0
		}
		n = n*10 + int64(s.text[s.at]-'0')
	}
	return n
}

func (s *scanner) string() string {
	s.peek()
	start := s.at
	if plain := s.skipString(); plain {
		return s.text[start+1 : s.at-1]
	}
	text, _ := s.decode(start).(string)
	return text
}

// skipString reports whether the string is whole and needs no decoding.
func (s *scanner) skipString() (plain bool) {
	s.expect('"')
	plain = true
	for i := s.at; i < len(s.text); i++ {
		switch c := s.text[i]; {
		case c == '"':
			s.at = i + 1
			return plain && s.err == nil
		case c == '\\':
			plain = false
			i++
		case c < ' ':
			plain = false
		}
	}
	s.unexpected("a string with a closing quote")
	return false
}

func (s *scanner) skip(depth int) {
	switch c := s.peek(); {
	case depth > model.MaxNesting:
		s.fail(fmt.Errorf("values are nested deeper than the limit of %d", model.MaxNesting))
	case c == '"':
		s.skipString()
	case c == '{':
		for range s.keys {
			s.skip(depth + 1)
		}
	case c == '[':
		s.at++
		for first := true; s.more(']', first); first = false {
			s.skip(depth + 1)
		}
	default:
		length := strings.IndexAny(s.text[s.at:], ",]}")
		if length <= 0 {
			s.unexpected("a value")
			return
		}
		s.at += length
	}
}

// decode returns the value that was passed over since start.
func (s *scanner) decode(start int) any {
	if s.err != nil {
		return nil
	}
	value, err := model.ParseJSON([]byte(s.text[start:s.at]))
	if err != nil {
		s.fail(fmt.Errorf("the value at byte %d of the header: %w", start, err))
	}
	return value
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *scanner) expect(c byte) {
	if s.peek() != c {
		s.unexpected(fmt.Sprintf("%q", c))
		return
	}
	s.at++
}

func (s *scanner) unexpected(wanted string) {
	s.fail(fmt.Errorf("invalid JSON at byte %d of the header: expected %s, found %.12q", s.at, wanted, s.text[s.at:]))
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.at = len(s.text)
}
