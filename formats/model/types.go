package model

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Type is the type of a metadata value: uint8 to uint64, int8 to int64, float32,
// float64, bool, string, or array<T>. An array whose inner arrays differ lists the
// type of each: array<array<int32>,array<string>>. An empty array of arrays is array<array>.
type Type string

// integerRanges holds the least and the greatest value of each integer type.
var integerRanges = map[Type]struct {
	least    int64
	greatest uint64
}{
	"uint8": {0, math.MaxUint8}, "int8": {math.MinInt8, math.MaxInt8},
	"uint16": {0, math.MaxUint16}, "int16": {math.MinInt16, math.MaxInt16},
	"uint32": {0, math.MaxUint32}, "int32": {math.MinInt32, math.MaxInt32},
	"uint64": {0, math.MaxUint64}, "int64": {math.MinInt64, math.MaxInt64},
}

// ArrayOf returns the type of an array, given one element type or that of each element.
func ArrayOf(elements ...Type) Type {
	names := make([]string, len(elements))
	for i, element := range elements {
		names[i] = string(element)
	}
	if len(slices.Compact(slices.Clone(names))) == 1 {
		names = names[:1]
	}
	return Type("array<" + strings.Join(names, ",") + ">")
}

// Elements undoes [ArrayOf]. It returns nil if t is not an array type.
func (t Type) Elements() []Type {
	if !strings.HasPrefix(string(t), "array<") || !strings.HasSuffix(string(t), ">") {
		return nil
	}
	inner := t[len("array<") : len(t)-1]
	var elements []Type
	depth, start := 0, 0
	for i, c := range inner {
		switch {
		case c == '<':
			depth++
		case c == '>':
			depth--
		case c == ',' && depth == 0:
			elements = append(elements, inner[start:i])
			start = i + 1
		}
	}
	return append(elements, inner[start:])
}

// ParseType reads a type as a person would write it.
func ParseType(spelling string) (Type, error) {
	t := Type(strings.ToLower(strings.ReplaceAll(spelling, " ", "")))
	if !t.valid(0) {
		return "", fmt.Errorf("unknown type %q: use uint8 to uint64, int8 to int64, float32, float64, bool, "+
			"string or array<T>", spelling)
	}
	return t, nil
}

func (t Type) valid(depth int) bool {
	elements := t.Elements()
	if elements == nil {
		_, integer := integerRanges[t]
		return integer || t == "float32" || t == "float64" || t == "bool" || t == "string"
	}
	for _, element := range elements {
		if depth >= MaxNesting || len(elements) > 1 && element.Elements() == nil {
			return false
		}
		if element != "array" && !element.valid(depth+1) {
			return false
		}
	}
	return true
}

// Fit returns value in the form that an [Entry] of type t holds, or says why it has none.
func (t Type) Fit(value any) (any, error) {
	items, isArray := value.([]any)
	if elements := t.Elements(); isArray && elements != nil && (len(elements) == 1 || len(elements) == len(items)) {
		return fitEach(elements, items)
	}
	if fitted, ok := t.fitScalar(value); ok {
		return fitted, nil
	}
	return nil, fmt.Errorf("%.40s is not a value of type %s", AppendJSON(nil, value), t)
}

func fitEach(elements []Type, items []any) (any, error) {
	fitted := make([]any, len(items))
	for i, item := range items {
		var err error
		if fitted[i], err = elements[i%len(elements)].Fit(item); err != nil {
			return nil, fmt.Errorf("element %d: %w", i, err)
		}
	}
	return fitted, nil
}

func (t Type) fitScalar(value any) (any, bool) {
	limits, integer := integerRanges[t]
	switch v := value.(type) {
	case bool:
		return v, t == "bool"
	case string:
		return value, t == "string"
	case []byte:
		return string(v), t == "string"
	case int64:
		if integer {
			return value, v >= limits.least && (v < 0 || uint64(v) <= limits.greatest)
		}
		return t.fitScalar(float64(v))
	case uint64:
		if integer {
			return value, v <= limits.greatest
		}
		return t.fitScalar(float64(v))
	case float32:
		if t == "float32" {
			return value, true
		}
		return t.fitScalar(float64(v))
	case float64:
		switch {
		case t == "float32":
			return narrow(v)
		case integer && v == math.Trunc(v) && math.Abs(v) < 1<<53:
			return t.fitScalar(int64(v))
		}
		return value, t == "float64"
	}
	return nil, false
}

// narrow rounds the decimal that f was written as. Rounding f itself would round
// twice, and 7.038531e-26 would not come back as the float32 that printed it.
func narrow(f float64) (float32, bool) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return float32(f), true
	}
	rounded, err := strconv.ParseFloat(strconv.FormatFloat(f, 'g', -1, 64), 32)
	return float32(rounded), err == nil
}

// InferType returns the type that a typed format gives to a value without one:
// for integers the first of uint32, int32, int64 and uint64 that fits, and for other
// numbers float32. It reports false for null, bytes, maps and mixed arrays.
func InferType(value any) (Type, bool) {
	items, isArray := value.([]any)
	if !isArray {
		return commonType([]any{value})
	}
	if t, ok := commonType(items); ok {
		return ArrayOf(t), true
	}
	inner := make([]Type, len(items))
	for i, item := range items {
		var ok bool
		if inner[i], ok = InferType(item); !ok || inner[i].Elements() == nil {
			return "", false
		}
	}
	return ArrayOf(inner...), true
}

// commonType returns the first scalar type that suits all values.
func commonType(values []any) (Type, bool) {
candidates:
	for _, t := range []Type{"string", "bool", "uint32", "int32", "int64", "uint64", "float32", "float64"} {
		_, integer := integerRanges[t]
		for _, value := range values {
			switch value.(type) {
			case []byte:
				return "", false
			case float32, float64:
				if integer {
					continue candidates
				}
			}
			if _, ok := t.fitScalar(value); !ok {
				continue candidates
			}
		}
		return t, true
	}
	return "", false
}
