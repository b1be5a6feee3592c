package step

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"ztfs/formats/model"
)

// Spec is an index in NumPy's basic indexing.
type Spec struct{ terms []term }

type termKind uint8

const (
	rangeTerm termKind = iota
	indexTerm
	ellipsisTerm
	newAxisTerm
)

// A term is what stands between two commas.
type term struct {
	kind              termKind
	start, stop, step int64 // an index is its start
	hasStart, hasStop bool
}

// everything is the term ":".
var everything = term{step: 1}

// ParseSpec reads what stands between NumPy's brackets: "0:8", ":, 128:256", "-1", "..., ::2", "None".
func ParseSpec(text string) (Spec, error) {
	var spec Spec
	ellipses := 0
	for field := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(text), ","), ",") {
		t, err := parseTerm(strings.TrimSpace(field))
		if t.kind == ellipsisTerm {
			ellipses++
		}
		switch {
		case ellipses > 1:
			err = errors.New(`"..." may stand only once`)
		case len(spec.terms) > 2*model.MaxRank:
			err = errors.New("it has too many indices")
		}
		if err != nil {
			return Spec{}, fmt.Errorf("%q is not a slice: %w; write it as in NumPy, such as 0:8 or :,128:256", text, err)
		}
		spec.terms = append(spec.terms, t)
	}
	return spec, nil
}

func parseTerm(text string) (term, error) {
	switch text {
	case "":
		return term{}, errors.New("an index is missing")
	case "...":
		return term{kind: ellipsisTerm}, nil
	case "None":
		return term{kind: newAxisTerm}, nil
	}
	fields := strings.SplitN(text, ":", 3)
	values, given := [3]int64{2: 1}, [3]bool{}
	for i, field := range fields {
		if field = strings.TrimSpace(field); field == "" || field == "None" {
			continue
		}
		// Python clamps a huge bound, as ParseInt does.
		value, err := strconv.ParseInt(field, 10, 64)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return term{}, fmt.Errorf("%q is not a whole number", field)
		}
		values[i], given[i] = value, true
	}
	if values[2] == 0 {
		return term{}, errors.New("a step cannot be zero")
	}
	t := term{start: values[0], stop: values[1], step: values[2], hasStart: given[0], hasStop: given[1]}
	if len(fields) == 1 {
		t.kind = indexTerm
	}
	return t, nil
}

// A pick is the indices taken along one axis. Its step is 1 unless it has several.
type pick struct{ start, count, step int64 }

// A selection is a spec applied to a shape.
type selection struct {
	picks []pick // one for each axis of the source
	shape []int64
}

// apply reports false where NumPy raises IndexError.
func (s Spec) apply(shape []int64) (selection, bool) {
	unnamed := len(shape)
	for _, t := range s.terms {
		if t.kind == rangeTerm || t.kind == indexTerm {
			unnamed--
		}
	}
	if unnamed < 0 {
		return selection{}, false
	}
	result := selection{picks: make([]pick, 0, len(shape)), shape: make([]int64, 0, len(shape))}
	take := func(t term) {
		p := t.pick(shape[len(result.picks)])
		result.picks, result.shape = append(result.picks, p), append(result.shape, p.count)
	}
	for _, t := range s.terms {
		switch t.kind {
		case rangeTerm:
			take(t)
		case indexTerm:
			length := shape[len(result.picks)]
			if t.start < -length || t.start >= length {
				return selection{}, false
			}
			result.picks = append(result.picks, pick{fromEnd(t.start, length), 1, 1})
		case ellipsisTerm:
			for range unnamed {
				take(everything)
			}
		case newAxisTerm:
			result.shape = append(result.shape, 1)
		}
	}
	for len(result.picks) < len(shape) {
		take(everything)
	}
	return result, len(result.shape) <= model.MaxRank
}

func fromEnd(index, length int64) int64 {
	if index < 0 {
		return index + length
	}
	return index
}

// pick follows Python's slice.indices.
func (t term) pick(length int64) pick {
	start, stop, sign := int64(0), length, int64(1)
	if t.step < 0 {
		start, stop, sign = length-1, -1, -1
	}
	lowest, highest := min(start, stop), max(start, stop)
	if t.hasStart {
		start = min(max(fromEnd(t.start, length), lowest), highest)
	}
	if t.hasStop {
		stop = min(max(fromEnd(t.stop, length), lowest), highest)
	}
	if (stop-start)*sign <= 0 {
		return pick{step: 1}
	}
	if count := (stop-start-sign)/t.step + 1; count > 1 {
		return pick{start, count, t.step}
	}
	return pick{start, 1, 1}
}
