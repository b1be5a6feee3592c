package step

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats/model"
)

var includeStep = &Step{
	Flag: "include", View: ".only", Argument: "GLOB", Example: "*.0.*", Repeatable: true,
	Help:  "keep only the tensors whose names match GLOB",
	parse: parseFilter(true),
}

var excludeStep = &Step{
	Flag: "exclude", Argument: "GLOB", Repeatable: true,
	Help:  "drop the tensors whose names match GLOB",
	parse: parseFilter(false),
}

// parseFilter returns the parser of a step that keeps the matching tensors, or the others.
func parseFilter(keepMatching bool) func([]string) (function, error) {
	return func(patterns []string) (function, error) {
		globs := make([]glob, len(patterns))
		for i, pattern := range patterns {
			globs[i] = newGlob(pattern)
			if _, err := path.Match(string(globs[i]), ""); err != nil {
				return nil, fmt.Errorf(`%q is not a shell pattern; close each [, or write it as \[`, pattern)
			}
		}
		return func(c *model.Model, _ Env) (*model.Model, error) {
			for i, g := range globs {
				if !slices.ContainsFunc(c.Tensors, func(t *model.Tensor) bool { return g.matches(t.Name) }) &&
					(keepMatching || !slices.ContainsFunc(c.Dropped, g.matches)) {
					return nil, fmt.Errorf("%q matches no tensor; a pattern covers the whole name, as in '*.bias', and `ztfs ls` lists the names", patterns[i])
				}
			}
			return filter(c, func(name string) bool {
				return keepMatching == slices.ContainsFunc(globs, func(g glob) bool { return g.matches(name) })
			}), nil
		}, nil
	}
}

func filter(c *model.Model, keep func(name string) bool) *model.Model {
	dropped := slices.Clone(c.Dropped)
	kept := mapTensors(c, func(t *model.Tensor) *model.Tensor {
		if keep(t.Name) {
			return t
		}
		dropped = append(dropped, t.Name)
		return nil
	})
	kept.Dropped = dropped
	return kept
}

// glob is a pattern for [path.Match]. Slashes are replaced, in it and in names, so that * crosses them.
type glob string

const slashStandIn = "\uffff"

func newGlob(pattern string) glob {
	return glob(strings.NewReplacer(`\[`, `\[`, "[!", "[^", "/", slashStandIn).Replace(pattern))
}

func (g glob) matches(name string) bool {
	matched, _ := path.Match(string(g), strings.ReplaceAll(name, "/", slashStandIn)) // The pattern has been checked.
	return matched
}
