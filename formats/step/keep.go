package step

import "ztfs/formats/model"

// keepStep only marks tensors. The steps that change types heed the marks.
var keepStep = &Step{
	Flag: "keep", Argument: "GLOB", Repeatable: true,
	Help: "spare the tensors whose names match GLOB from --dtype and --quantize",
	parse: func(patterns []string) (function, error) {
		_, err := parseGlobs(patterns)
		return func(m *model.Model, _ Env) (*model.Model, error) { return keep(m, patterns) }, err
	},
}

func keep(m *model.Model, patterns []string) (*model.Model, error) {
	marked := *m
	marked.Kept = map[string]bool{}
	for _, pattern := range patterns {
		matching, err := tensorsMatching(m, pattern)
		if err != nil {
			return nil, err
		}
		for _, t := range matching {
			marked.Kept[t.Name] = true
		}
	}
	return &marked, nil
}
