package pack

import (
	"ztfs/formats/model"
	"ztfs/formats/step"
)

// checkFit refuses a new model that would not load, where the source did. m has the files that are written with it.
func (p *Plan) checkFit(m *model.Model) {
	if p.job.Source != nil {
		step.CheckStillFits(p.job.Source.Model, m, p.format, p.Report.Removed, p.findings)
	}
}

// checkFitInPlace is [Plan.checkFit] for a model that stays among the source's files.
func (p *Plan) checkFitInPlace(m *model.Model) {
	if len(p.job.Changes) == 0 {
		return
	}
	source, result := step.WithConfigBeside(p.job.Source.Model), step.WithConfigBeside(m)
	if !p.job.Patch {
		result = step.Widened(result, p.format)
	}
	step.CheckStillFits(source, result, p.format, p.Report.Removed, p.findings)
}
