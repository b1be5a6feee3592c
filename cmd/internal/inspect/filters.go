package inspect

import (
	"ztfs/formats/model"
	"ztfs/formats/step"
)

// TakeLateFilters removes --include and --exclude from steps that have --for, and returns them.
// Two models may be spelled differently before --for, and then no pattern would match both.
func TakeLateFilters(steps step.Flags) step.Flags {
	filters := step.Flags{}
	for _, name := range []string{"include", "exclude"} {
		if steps[name] != nil && steps["for"] != nil {
			filters[name] = steps[name]
			delete(steps, name)
		}
	}
	return filters
}

// Filter applies the result of [TakeLateFilters].
func Filter(m *model.Model, filters step.Flags) (*model.Model, error) {
	chain, err := step.Start(m, step.Env{}).Apply(filters)
	return chain.Model, err
}
