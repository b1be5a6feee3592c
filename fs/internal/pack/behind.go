package pack

import (
	"slices"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// leaveBehind returns c without what belongs only to the source, and names that.
func (p *Plan) leaveBehind(c *model.Model) *model.Model {
	source := p.job.Source
	if source == nil {
		return c
	}
	if source.Origin.Program != nil && !p.format.HoldsFiles {
		p.findings.Addf("left out the ONNX graph (%s): %s holds only the weights; a .tsar would have both",
			printable.Size(source.Origin.Program().Size()), p.format.Name)
	}
	if hasSteps := p.job.Base.Model != source.Model || p.job.DType != ""; !hasSteps {
		return c
	}
	var left []string
	kept := *c
	kept.Files = slices.DeleteFunc(slices.Clone(c.Files), func(file model.File) bool {
		isStale := formats.IsTrainerState(file.Name) && p.edit.Files[file.Name] == nil
		if isStale {
			left = append(left, file.Name)
		}
		return isStale
	})
	if len(left) > 0 {
		p.findings.Addf("left out %s: a trainer's state belongs to the weights as they were", printable.Some(left))
	}
	return &kept
}
