package model

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"
)

// What JSON cannot say is written as an object with one of these keys.
const (
	bytesTag = "$bytes" // base64 of bytes, or of a string that is not UTF-8
	floatTag = "$float" // "nan", "inf" or "-inf"
	mapTag   = "$map"   // [[key, value], ...], for a map that would be mistaken for one of these
)

// AppendJSON appends a value of an [Entry] as JSON on one line.
func AppendJSON(out []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(out, "null"...)
	case bool:
		return strconv.AppendBool(out, v)
	case int64:
		return strconv.AppendInt(out, v, 10)
	case uint64:
		return strconv.AppendUint(out, v, 10)
	case float32:
		return appendFloat(out, float64(v), 32)
	case float64:
		return appendFloat(out, v, 64)
	case string:
		if utf8.ValidString(v) {
			return AppendString(out, v)
		}
		return AppendJSON(out, []byte(v))
	case []byte:
		return appendTagged(out, bytesTag, base64.StdEncoding.EncodeToString(v))
	case []any:
		out = append(out, '[')
		for i, item := range v {
			out = AppendJSON(appendComma(out, i), item)
		}
		return append(out, ']')
	case Metadata:
		return appendMap(out, v)
	}
	panic(fmt.Sprintf("model: %T is not a metadata value", value))
}

func appendTagged(out []byte, tag string, value any) []byte {
	out = append(AppendString(append(out, '{'), tag), ": "...)
	return append(AppendJSON(out, value), '}')
}

func appendMap(out []byte, m Metadata) []byte {
	if len(m) == 1 && (m[0].Key == bytesTag || m[0].Key == floatTag || m[0].Key == mapTag) {
		return appendTagged(out, mapTag, []any{[]any{m[0].Key, m[0].Value}})
	}
	out = append(out, '{')
	for i, entry := range m {
		out = append(AppendString(appendComma(out, i), entry.Key), ": "...)
		out = AppendJSON(out, entry.Value)
	}
	return append(out, '}')
}

func appendComma(out []byte, i int) []byte {
	if i == 0 {
		return out
	}
	return append(out, ", "...)
}

// appendFloat writes the shortest decimal that reads back as f, and as a float.
func appendFloat(out []byte, f float64, bits int) []byte {
	switch {
	case math.IsNaN(f):
		return appendTagged(out, floatTag, "nan")
	case math.IsInf(f, 1):
		return appendTagged(out, floatTag, "inf")
	case math.IsInf(f, -1):
		return appendTagged(out, floatTag, "-inf")
	case f != 0 && (math.Abs(f) < 1e-4 || math.Abs(f) >= 1e16):
		return strconv.AppendFloat(out, f, 'e', -1, bits)
	}
	start := len(out)
	if out = strconv.AppendFloat(out, f, 'f', -1, bits); bytes.IndexByte(out[start:], '.') < 0 {
		out = append(out, ".0"...)
	}
	return out
}

// AppendString appends s as a JSON string, escaping no more than JSON demands.
// Bytes that are not UTF-8 become \udc80 to \udcff, as in Python's file names.
func AppendString(out []byte, s string) []byte {
	out = append(out, '"')
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', s[0])
		case r == '\n':
			out = append(out, `\n`...)
		case r == '\r':
			out = append(out, `\r`...)
		case r == '\t':
			out = append(out, `\t`...)
		case r < ' ':
			out = fmt.Appendf(out, `\u%04x`, r)
		case r == utf8.RuneError && size == 1:
			out = fmt.Appendf(out, `\udc%02x`, s[0])
		default:
			out = append(out, s[:size]...)
		}
		s = s[size:]
	}
	return append(out, '"')
}
