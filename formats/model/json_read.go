package model

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// ParseJSON undoes [AppendJSON]. Unlike encoding/json it keeps the order of keys,
// refuses a repeated key, and loses neither large integers nor bytes that are not
// UTF-8. It takes the NaN and Infinity that Python writes, and a byte order mark.
func ParseJSON(text []byte) (any, error) {
	// A newline that a shell appended to UTF-16 is half a character.
	p := jsonParser{text: bytes.TrimSuffix(ToUTF8(text), []byte(string(utf8.RuneError)))}
	value, err := p.value(0)
	if p.skipSpace(); err == nil && p.at < len(p.text) {
		err = p.unexpected("the end of the text")
	}
	return value, err
}

// ParseObject is [ParseJSON] for text that should hold an object. The result is nil if it does not.
func ParseObject(text []byte) (Metadata, error) {
	value, err := ParseJSON(text)
	if err != nil {
		return nil, err
	}
	object, _ := value.(Metadata)
	return object, nil
}

// jsonNesting leaves room for the documents that wrap a value of the greatest depth.
const jsonNesting = MaxNesting + 4

type jsonParser struct {
	text []byte
	at   int
}

func (p *jsonParser) errorf(format string, args ...any) error {
	line := 1 + bytes.Count(p.text[:p.at], []byte("\n"))
	return fmt.Errorf("invalid JSON on line %d: %s", line, fmt.Sprintf(format, args...))
}

func (p *jsonParser) unexpected(wanted string) error {
	if p.at == len(p.text) {
		return p.errorf("the text ends where %s should follow", wanted)
	}
	return p.errorf("expected %s, found %.12q", wanted, p.text[p.at:])
}

func (p *jsonParser) skipSpace() {
	for p.at < len(p.text) && strings.IndexByte(" \t\r\n", p.text[p.at]) >= 0 {
		p.at++
	}
}

func (p *jsonParser) take(c byte) bool {
	if p.skipSpace(); p.at < len(p.text) && p.text[p.at] == c {
		p.at++
		return true
	}
	return false
}

func (p *jsonParser) value(depth int) (any, error) {
	switch {
	case depth > jsonNesting:
		return nil, p.errorf("values are nested deeper than the limit of %d", MaxNesting)
	case p.take('"'):
		return p.stringRest()
	case p.take('['):
		items := []any{}
		err := p.list(']', func() error {
			item, err := p.value(depth + 1)
			items = append(items, item)
			return err
		})
		return items, err
	case p.take('{'):
		return p.objectRest(depth)
	}
	return p.word()
}

// list calls item for each element of a list that has been opened.
func (p *jsonParser) list(closer byte, item func() error) error {
	for first := true; !p.take(closer); first = false {
		if !first && !p.take(',') {
			return p.unexpected(fmt.Sprintf("a comma or %c", closer))
		}
		if err := item(); err != nil {
			return err
		}
	}
	return nil
}

func (p *jsonParser) objectRest(depth int) (any, error) {
	object, seen := Metadata{}, map[string]bool{}
	err := p.list('}', func() error {
		if !p.take('"') {
			return p.unexpected("a key in double quotes")
		}
		key, err := p.stringRest()
		switch {
		case err != nil:
			return err
		case seen[key]:
			return p.errorf("the key %q appears twice", key)
		case !p.take(':'):
			return p.unexpected("a colon")
		}
		seen[key] = true
		value, err := p.value(depth + 1)
		object = append(object, Entry{Key: key, Value: value})
		return err
	})
	if err != nil || len(object) != 1 {
		return object, err
	}
	return untag(object), nil
}

// untag returns what an object of one key stands for, which is mostly itself.
func untag(object Metadata) any {
	text, isText := object[0].Value.(string)
	switch object[0].Key {
	case bytesTag:
		if decoded, err := base64.StdEncoding.DecodeString(text); isText && err == nil {
			return decoded
		}
	case floatTag:
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return f
		}
	case mapTag:
		if pairs, _ := object[0].Value.([]any); len(pairs) == 1 {
			if pair, _ := pairs[0].([]any); len(pair) == 2 {
				if key, ok := pair[0].(string); ok {
					return Metadata{{Key: key, Value: pair[1]}}
				}
			}
		}
	}
	return object
}

var jsonFloat = regexp.MustCompile(`^(-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity)$`)

func (p *jsonParser) word() (any, error) {
	end := p.at
	for end < len(p.text) && strings.IndexByte(" \t\r\n,:]}", p.text[end]) < 0 {
		end++
	}
	word := string(p.text[p.at:end])
	var value any
	digits := strings.TrimPrefix(word, "-")
	if n, err := strconv.ParseInt(word, 10, 64); err == nil && (digits == "0" || digits[0] > '0') {
		value = n
	} else if word == "true" || word == "false" {
		value = word == "true"
	} else if word != "null" {
		if !jsonFloat.MatchString(word) {
			return nil, p.unexpected("a value")
		}
		if value, err = strconv.ParseUint(word, 10, 64); err != nil {
			if value, err = strconv.ParseFloat(word, 64); err != nil {
				return nil, p.errorf("the number %.40s is too large", word)
			}
		}
	}
	p.at = end
	return value, nil
}

func (p *jsonParser) stringRest() (string, error) {
	var unescaped []byte
	for start := p.at; p.at < len(p.text) && p.text[p.at] >= ' '; {
		switch c, plain := p.text[p.at], p.text[start:p.at]; {
		case c != '"' && c != '\\':
			p.at++
		case !utf8.Valid(plain):
			return "", p.errorf("a string is not UTF-8; save the file as UTF-8")
		case c == '"':
			p.at++
			return string(unescaped) + string(plain), nil
		default:
			var ok bool
			if unescaped, ok = p.escape(append(unescaped, plain...)); !ok {
				return "", p.unexpected(`an escape such as \\ or \u00e9`)
			}
			start = p.at
		}
	}
	return "", p.unexpected("a closing quote")
}

func (p *jsonParser) escape(out []byte) ([]byte, bool) {
	if rest := p.text[p.at:]; len(rest) > 1 {
		if i := strings.IndexByte(`"\/bfnrt`, rest[1]); i >= 0 {
			p.at += 2
			return append(out, "\"\\/\b\f\n\r\t"[i]), true
		}
	}
	r, ok := p.codeUnit()
	if 0xdc80 <= r && r <= 0xdcff {
		return append(out, byte(r)), true
	}
	if utf16.IsSurrogate(r) {
		low, _ := p.codeUnit()
		r = utf16.DecodeRune(r, low)
		ok = r != utf8.RuneError
	}
	return utf8.AppendRune(out, r), ok
}

func (p *jsonParser) codeUnit() (rune, bool) {
	rest := p.text[p.at:]
	if len(rest) < 6 || !bytes.HasPrefix(rest, []byte(`\u`)) {
		return 0, false
	}
	unit, err := strconv.ParseUint(string(rest[2:6]), 16, 16)
	if err == nil {
		p.at += 6
	}
	return rune(unit), err == nil
}
