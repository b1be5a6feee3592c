package step

import (
	"slices"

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
		globs, err := parseGlobs(patterns)
		if err != nil {
			return nil, err
		}
		return func(c *model.Model, _ Env) (*model.Model, error) {
			for i, g := range globs {
				if !slices.ContainsFunc(c.Tensors, func(t *model.Tensor) bool { return g.matches(t.Name) }) &&
					(keepMatching || !slices.ContainsFunc(c.Dropped, g.matches)) {
					return nil, noMatchError(patterns[i])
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
