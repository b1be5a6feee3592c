package fields

import (
	"math"
	"slices"
)

// Counts returns a list of integers from 0 up that fit 31 bits. A single one counts as a list, and so does none.
func (f *Fields) Counts(key string) []int64 {
	switch f.Get(key).(type) {
	case nil:
		return nil
	case []any:
		return listOf(f, key, "counts", func(value any) (int64, bool) {
			n, ok := value.(int64)
			if !ok || n < 0 || n > math.MaxInt32 {
				return 0, false
			}
			return n, true
		})
	}
	return []int64{f.CountOr(key, 0)}
}

// Flags returns a list of booleans, which may be written as 0 and 1.
func (f *Fields) Flags(key string) []bool {
	return listOf(f, key, "flags", func(value any) (bool, bool) {
		return value == true || value == int64(1), slices.Contains([]any{true, false, int64(0), int64(1)}, value)
	})
}

// IsList reports whether key holds a list.
func (f *Fields) IsList(key string) bool {
	_, is := f.Get(key).([]any)
	return is
}
