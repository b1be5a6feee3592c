package model

import (
	"math"
	"slices"

	"pgregory.net/rapid"
)

// anyText is partial to what ztfs gives a meaning to, and need not be UTF-8.
var anyText = rapid.OneOf(
	rapid.SampledFrom([]string{"", "a", "b", "1", "null", `"a"`, "\xff", bytesTag, floatTag, mapTag, NotesKey, NotesKey + ".key0", "nan"}),
	rapid.String(),
	rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
)

var anyFloat = rapid.OneOf(rapid.Float64(), rapid.Map(rapid.Uint64(), math.Float64frombits),
	rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 0.1, 1e16, 1e300}))

// anyValue generates the values of untyped entries.
func anyValue(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Int64().AsAny(), rapid.Map(rapid.Uint64(), Uint),
		anyFloat.AsAny(), anyText.AsAny(), rapid.SliceOf(rapid.Byte()).AsAny(),
	}
	if depth > 0 {
		inner := anyValue(depth - 1)
		kinds = append(kinds, rapid.SliceOfN(inner, 0, 3).AsAny(), metadataOf(rapid.Map(inner, func(v any) Entry { return Entry{Value: v} })).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func metadataOf(values *rapid.Generator[Entry]) *rapid.Generator[Metadata] {
	keyed := rapid.Custom(func(t *rapid.T) Entry {
		entry := values.Draw(t, "entry")
		entry.Key = anyText.Draw(t, "key")
		return entry
	})
	return rapid.Map(rapid.SliceOfNDistinct(keyed, 0, 5, func(e Entry) string { return e.Key }), func(m []Entry) Metadata { return m })
}

var scalarsByType = func() map[Type]*rapid.Generator[any] {
	scalars := map[Type]*rapid.Generator[any]{
		"bool": rapid.Bool().AsAny(), "string": anyText.AsAny(), "float64": anyFloat.AsAny(),
		"float32": rapid.OneOf(rapid.Float32(), rapid.Map(rapid.Uint32(), math.Float32frombits)).AsAny(),
	}
	for t, limits := range integerRanges {
		scalars[t] = rapid.OneOf(rapid.Int64Range(limits.least, 0).AsAny(), rapid.Map(rapid.Uint64Max(limits.greatest), Uint))
	}
	return scalars
}()

// typedEntry generates entries as a typed format gives them, without keys.
var typedEntry = rapid.Custom(func(t *rapid.T) Entry {
	var types []Type
	for scalar := range scalarsByType {
		types = append(types, scalar)
	}
	slices.Sort(types)
	array := func() Entry {
		element := rapid.SampledFrom(types).Draw(t, "element")
		return Entry{Value: rapid.SliceOfN(scalarsByType[element], 0, 3).Draw(t, "items"), Type: ArrayOf(element)}
	}
	switch rapid.IntRange(0, 2).Draw(t, "rank") {
	case 0:
		scalar := rapid.SampledFrom(types).Draw(t, "type")
		return Entry{Value: scalarsByType[scalar].Draw(t, "value"), Type: scalar}
	case 1:
		return array()
	}
	a, b := array(), array()
	return Entry{Value: []any{a.Value, b.Value}, Type: ArrayOf(a.Type, b.Type)}
})

var anyMetadata = metadataOf(rapid.OneOf(typedEntry, rapid.Map(anyValue(2), func(v any) Entry { return Entry{Value: v} })))
