package step

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
)

// typeRules are the arguments of --dtype.
type typeRules struct {
	// plain is a type or a mix, or empty if only single tensors change.
	plain convert.DType
	// The tensors that match patterns[i] get types[i]. The first match wins.
	patterns []string
	types    []convert.DType
	// fromOther says that the other tensors get their types from --types-from, if that has them.
	fromOther bool
}

// parseTypeRules reads arguments of the forms T and GLOB=T. Of several plain types the last counts.
func parseTypeRules(arguments []string) (typeRules, error) {
	var rules typeRules
	for _, argument := range arguments {
		if argument == fromOther {
			rules.fromOther = true
			continue
		}
		sign := strings.LastIndexByte(argument, '=')
		to, err := ParseTarget(argument[sign+1:])
		if err != nil {
			return rules, err
		}
		if sign < 0 {
			rules.plain = to
			continue
		}
		if slices.Contains(gguf.Mixes(), to) {
			return rules, fmt.Errorf("%s is a mix, which goes for a whole model; give %q a type, such as q4_k",
				to, argument[:sign])
		}
		rules.patterns, rules.types = append(rules.patterns, argument[:sign]), append(rules.types, to)
	}
	_, err := parseGlobs(rules.patterns)
	return rules, err
}

// ownTypes returns the types that the user gave to single tensors of m.
func (rules typeRules) ownTypes(m *model.Model, notices *model.Notices) (map[*model.Tensor]convert.DType, error) {
	own := map[*model.Tensor]convert.DType{}
	if rules.fromOther {
		types, err := typesInOther(m, notices)
		if err != nil {
			return nil, err
		}
		own = types
	}
	for i, pattern := range slices.Backward(rules.patterns) {
		matching, err := tensorsMatching(m, pattern)
		if err != nil {
			return nil, err
		}
		for _, t := range matching {
			own[t] = rules.types[i]
		}
	}
	return own, checkWritable(m, own)
}

// ParseTarget reads the T of .as/T/ and of --dtype: one of [convert.Targets], or the name of one of llama.cpp's mixes.
func ParseTarget(spelling string) (convert.DType, error) {
	dtype, err := convert.Parse(spelling)
	if err != nil {
		dtype = convert.DType(strings.ToLower(strings.TrimSpace(spelling)))
	}
	if !slices.Contains(targetNames(), string(dtype)) {
		return "", fmt.Errorf("ztfs does not convert to %q; use one of %s", spelling, strings.Join(targetNames(), ", "))
	}
	return dtype, nil
}

// targetSuits reports whether m can be given the named type or mix.
func targetSuits(m *model.Model, name string) bool {
	to := convert.DType(name)
	return (m.Architecture() != "" || !slices.Contains(gguf.Mixes(), to)) &&
		(m.Importance != nil || !gguf.NeedsImportance("", gguf.SmallestType(to), to))
}

func targetNames() (names []string) {
	for _, dtype := range slices.Concat(convert.Targets(), gguf.Mixes()) {
		names = append(names, string(dtype))
	}
	return names
}

// Types holds the arguments of --dtype, one on each line, so that settings that hold it can be compared.
type Types string

// With checks an argument, and adds it.
func (t Types) With(argument string) (Types, error) {
	more := Types(strings.Join(append(t.Arguments(), strings.TrimSpace(argument)), "\n"))
	_, err := parseTypeRules(more.Arguments())
	if more == "" {
		_, err = ParseTarget(argument)
	}
	return more, err
}

// Arguments returns the arguments in order.
func (t Types) Arguments() []string {
	return strings.FieldsFunc(string(t), func(r rune) bool { return r == '\n' })
}
