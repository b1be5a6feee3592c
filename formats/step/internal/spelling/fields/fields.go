// Package fields reads and writes the named values that describe a model: JSON
// files on transformers' side, and GGUF metadata on llama.cpp's.
//
// The first error sticks, so a translation reads as a list of statements and is checked once.
package fields

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"ztfs/formats/model"
)

// ErrMissing marks a key that must be there, and is not.
var ErrMissing = errors.New("add it, or get the model again")

// Report holds the notices and the first error of a translation.
type Report struct {
	*model.Notices
	Err error
}

// Failf records an error, unless there is one already.
func (r *Report) Failf(format string, args ...any) {
	if r.Err == nil {
		r.Err = fmt.Errorf(format, args...)
	}
}

// Fields is an ordered map. A getter returns zero for a value of the wrong
// type, and fails the report. A null counts as absent.
type Fields struct {
	Entries model.Metadata

	where  string
	report *Report
	used   map[string]bool
}

// New returns fields that errors will say are in where, such as "config.json".
func New(where string, entries model.Metadata, report *Report) *Fields {
	return &Fields{Entries: slices.Clone(entries), where: where, report: report, used: map[string]bool{}}
}

// Get returns the value of key, or nil.
func (f *Fields) Get(key string) any {
	f.Ignore(key)
	return f.Entries.Get(key)
}

// Has reports whether key has a value.
func (f *Fields) Has(key string) bool { return f.Get(key) != nil }

// Ignore counts keys as used.
func (f *Fields) Ignore(keys ...string) {
	for _, key := range keys {
		f.used[key] = true
	}
}

// Unused returns the entries that nothing has asked for.
func (f *Fields) Unused() model.Metadata {
	return slices.DeleteFunc(slices.Clone(f.Entries), func(e model.Entry) bool { return f.used[e.Key] })
}

// Set gives key a value. An int, a []string and a []float64 are taken besides the values of metadata.
func (f *Fields) Set(key string, value any) {
	switch v := value.(type) {
	case int:
		value = int64(v)
	case []string:
		value = List(v)
	case []float64:
		value = List(v)
	}
	f.Entries = f.Entries.With(model.Entry{Key: key, Value: value})
}

// Default gives key a value unless it is there, even as null.
func (f *Fields) Default(key string, value any) {
	if _, found := f.Entries.Find(key); !found {
		f.Set(key, value)
	}
}

// List returns items as a value for [Fields.Set].
func List[T any](items []T) []any {
	values := make([]any, len(items))
	for i, item := range items {
		values[i] = item
	}
	return values
}

// Refuse fails the report because of the value of key. The reason follows "but".
func (f *Fields) Refuse(key, reason string, args ...any) {
	f.report.Failf("%s: %s is %.80s, but %s", f.where, key, model.AppendJSON(nil, f.Get(key)), fmt.Sprintf(reason, args...))
}

func (f *Fields) expect(ok bool, key, kind string) {
	if !f.Has(key) {
		f.report.Failf("%s has no %s; %w", f.where, key, ErrMissing)
	} else if !ok {
		f.Refuse(key, "must be %s", kind)
	}
}

// Count returns a positive integer that fits 31 bits. It returns 1 on failure, which is safe to divide by.
func (f *Fields) Count(key string) int64 {
	n, _ := asNumber(f.Get(key))
	ok := n >= 1 && n <= math.MaxInt32 && n == math.Trunc(n)
	if f.expect(ok, key, "a positive integer"); !ok {
		return 1
	}
	return int64(n)
}

// CountOr is [Fields.Count] for a key that may be absent or 0.
func (f *Fields) CountOr(key string, otherwise int64) int64 {
	if !f.Has(key) || f.Get(key) == int64(0) {
		return otherwise
	}
	return f.Count(key)
}

// Number returns a number that is finite as a float32.
func (f *Fields) Number(key string) float64 {
	n, ok := asNumber(f.Get(key))
	f.expect(ok, key, "a number")
	return n
}

// NumberOr is [Fields.Number] for a key that may be absent.
func (f *Fields) NumberOr(key string, otherwise float64) float64 {
	if !f.Has(key) {
		return otherwise
	}
	return f.Number(key)
}

// Numbers returns a list of numbers.
func (f *Fields) Numbers(key string) []float64 { return listOf(f, key, "numbers", asNumber) }

// Texts returns a list of strings.
func (f *Fields) Texts(key string) []string { return listOf(f, key, "strings", model.Text) }

func listOf[T any](f *Fields, key, kind string, as func(any) (T, bool)) []T {
	items, ok := f.Get(key).([]any)
	list := make([]T, len(items))
	for i := 0; ok && i < len(items); i++ {
		list[i], ok = as(items[i])
	}
	f.expect(ok, key, "a list of "+kind)
	return list
}

// Text returns a string, which is empty if key is absent.
func (f *Fields) Text(key string) string { return optional(f, key, "a string", "") }

// Flag returns a boolean.
func (f *Fields) Flag(key string, otherwise bool) bool {
	return optional(f, key, "true or false", otherwise)
}

// Object returns a nested object, which is empty if key is absent.
func (f *Fields) Object(key string) *Fields {
	return New(f.where+": "+key, optional(f, key, "an object", model.Metadata(nil)), f.report)
}

// Nested is [Fields.Object] for a value that lies deeper within key.
func (f *Fields) Nested(key string, value any) *Fields {
	return New(f.where, model.Metadata{{Key: key, Value: value}}, f.report).Object(key)
}

func optional[T any](f *Fields, key, kind string, otherwise T) T {
	if !f.Has(key) {
		return otherwise
	}
	value, ok := f.Get(key).(T)
	f.expect(ok, key, kind)
	return value
}

func asNumber(value any) (float64, bool) {
	var n float64
	switch v := value.(type) {
	case int64:
		n = float64(v)
	case float64:
		n = v
	case float32:
		n = Decimal(v)
	default:
		return 0, false
	}
	return n, math.Abs(n) <= math.MaxFloat32
}

// Decimal returns the number that a float32 was written as: 1e-05, and not 9.999999747e-06.
func Decimal(f float32) float64 {
	n, _ := strconv.ParseFloat(strconv.FormatFloat(float64(f), 'g', -1, 32), 64)
	return n
}
