package step

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats/model"
)

// glob is a pattern for [path.Match]. Slashes are replaced, in it and in names, so that * crosses them.
type glob string

const slashStandIn = "\uffff"

func newGlob(pattern string) glob {
	return glob(strings.NewReplacer(`\[`, `\[`, "[!", "[^", "/", slashStandIn).Replace(pattern))
}

func parseGlobs(patterns []string) ([]glob, error) {
	globs := make([]glob, len(patterns))
	for i, pattern := range patterns {
		globs[i] = newGlob(pattern)
		if _, err := path.Match(string(globs[i]), ""); err != nil {
			return nil, fmt.Errorf(`%q is not a shell pattern; close each [, or write it as \[`, pattern)
		}
	}
	return globs, nil
}

func (g glob) matches(name string) bool {
	matched, _ := path.Match(string(g), strings.ReplaceAll(name, "/", slashStandIn)) // The pattern has been checked.
	return matched
}

// tensorsMatching fails if there are none, unless the pattern matches a tensor that was dropped.
func tensorsMatching(m *model.Model, pattern string) ([]*model.Tensor, error) {
	g := newGlob(pattern)
	matching := slices.DeleteFunc(slices.Clone(m.Tensors), func(t *model.Tensor) bool { return !g.matches(t.Name) })
	if len(matching) == 0 && !slices.ContainsFunc(m.Dropped, g.matches) {
		return nil, noMatchError(pattern)
	}
	return matching, nil
}

// noMatchError is a pattern that matches no tensor.
type noMatchError string

func (pattern noMatchError) Error() string {
	return fmt.Sprintf("%q matches no tensor; a pattern covers the whole name, as in '*.bias', "+
		"and `ztfs ls` lists the names", string(pattern))
}
