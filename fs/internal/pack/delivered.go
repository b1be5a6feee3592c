package pack

import (
	"ztfs/formats/model"
)

// Outputs returns the files of a job that is [Job.Delivered], with the entry first.
func (p *Plan) Outputs() []model.Output {
	outputs := make([]model.Output, len(p.outputs))
	for i, out := range p.outputs {
		outputs[(i+1)%len(outputs)] = out.Output // A plan has the entry last.
	}
	return outputs
}

// Delivered returns the report once those files have been written, with the notices that arose meanwhile.
func (p *Plan) Delivered() *Report {
	report := p.Report
	report.Warnings = p.findings.All()
	return &report
}
