// Package pack judges an edited container and writes it, so that every file is
// whole at every instant.
package pack

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/staging"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// Job is a pack that has been asked for.
type Job struct {
	// Source is nil for a new container, whose Base is empty.
	Source  *formats.Model
	Base    *listing.Listing
	Changes []listing.Change
	// Dest is an absolute path, or empty to pack over Source.
	Dest string
	staging.Settings
	// Confirmed says that --force was given for this very pack, and not at the mount.
	Confirmed bool
}

// Plan is a job that has been judged and can be written.
type Plan struct {
	Report Report

	job      Job
	format   *model.Format
	options  model.Options
	notices  model.Notices
	findings model.Findings
	outputs  []output
}

// output is a file to write, or to remove if it has no write.
type output struct {
	path  string
	write func(*mmapio.Writer) error
	// least is the size that it is sure to reach, and estimate a guess for showing progress.
	least, estimate int64
	// standalone says that it is a whole container, which can be opened to check it.
	standalone bool
}

// Prepare judges a job and reads no tensor data. Its error is [Problems].
func Prepare(job Job) (*Plan, error) {
	p := &Plan{job: job, options: model.Options{Compression: job.Compression, MaxError: job.MaxError}}
	var edited *model.Container
	edited, p.findings = job.Base.Apply(job.Changes)
	if err := edited.Validate(); err != nil {
		p.findings.Problemf("%v", err)
	}
	p.Report.compare(job.Base.Container, edited)
	step.ReportUnappliedScales(edited, &p.notices)
	if len(edited.Tensors) == 0 && len(p.Report.Removed) > 0 && !job.Force {
		p.findings.Problemf("every tensor would be removed; if you mean that, add --force")
	}
	if job.Dest == "" {
		p.prepareInPlace(edited)
	} else {
		p.prepareNew(edited)
	}
	p.Report.Written = []string{}
	for _, out := range p.outputs {
		p.Report.Written = append(p.Report.Written, out.path)
	}
	p.Report.Warnings = append([]string{}, p.findings.Warnings...)
	if len(p.findings.Problems) > 0 {
		return nil, Problems(p.findings.Problems)
	}
	return p, nil
}

func (p *Plan) prepareNew(c *model.Container) {
	p.Report.File = p.job.Dest
	var err error
	if p.format, err = CheckDest(p.job.Dest, p.job.Settings, p.job.Source); err != nil {
		p.findings.Problemf("%v", err)
		return
	}
	if _, err := os.Stat(p.job.Dest); err == nil && p.job.Source == nil && len(c.Tensors) == 0 && !p.job.Confirmed {
		p.findings.Problemf("%s would be replaced by a container without tensors; if you mean that, add --force here too", p.job.Dest)
	}
	if c, err = p.retype(c); err != nil {
		p.findings.Problemf("%v", err)
		return
	}
	formats.CheckRuntime(c, p.format, &p.findings)
	if p.check(c) {
		p.addContainer(p.job.Dest, c)
	}
}

// retype applies --dtype, and gives the tensors the form that they have in the new format.
func (p *Plan) retype(c *model.Container) (_ *model.Container, err error) {
	chain := step.Start(c, step.Env{Notices: &p.notices})
	if p.job.DType != "" {
		if chain, err = chain.Then(step.ByFlag("dtype"), string(p.job.DType)); err != nil {
			return nil, err
		}
	}
	return chain.For(p.format)
}

func (p *Plan) prepareInPlace(c *model.Container) {
	source := p.job.Source
	p.Report.File, p.format = source.Path, source.Format
	c, containerChanged := p.takeLooseFiles(c)
	r := p.Report
	containerChanged = containerChanged || len(r.Added)+len(r.Replaced)+len(r.Removed) > 0 || !c.Metadata.Equal(source.Metadata)
	if err := CheckInPlace(source); err != nil && (containerChanged || len(p.outputs) > 0) {
		p.findings.Problemf("%v; pack to another file with --output", err)
		return
	}
	if !containerChanged || !p.check(c) {
		return
	}
	if notice := source.Origin.Notice; notice != "" {
		p.findings.Warnf("%s", notice)
	}
	p.options.Replaces = source.Container
	p.addContainer(source.Path, c)
}

// check settles the options and asks the format. It reports whether all is well so far.
func (p *Plan) check(c *model.Container) bool {
	if strings.EqualFold(filepath.Ext(p.Report.File), ".gz") && slices.Contains(p.format.Codecs, "gzip") {
		p.options.Compression.Codec = cmp.Or(p.options.Compression.Codec, "gzip")
	}
	p.format.Check(c, p.options, &p.findings)
	if len(c.Files) > 0 && !p.format.HoldsFiles {
		var names []string
		for _, file := range c.Files {
			names = append(names, file.Name)
		}
		p.findings.Warnf("%s cannot carry the files of %s/, so these are left out: %s", p.format.Name, listing.FilesDir, printable.Some(names))
	}
	var attributed []string
	for _, t := range c.Tensors {
		if len(t.Attributes) > 0 && !p.format.HoldsAttributes {
			attributed = append(attributed, t.Name)
		}
	}
	if len(attributed) > 0 {
		p.findings.Warnf("%s cannot carry attributes, so those of these tensors are left out: %s", p.format.Name, printable.Some(attributed))
	}
	return len(p.findings.Problems) == 0
}

func (p *Plan) addFile(path string, data mmapio.Source) {
	out := output{path: path}
	if data != nil {
		out.write = func(w *mmapio.Writer) error { return w.Copy(data) }
		out.least, out.estimate = data.Size(), data.Size()
	}
	p.outputs = append(p.outputs, out)
}

func (p *Plan) addContainer(path string, c *model.Container) {
	outputs, err := p.format.Layout(c, filepath.Base(path), p.options)
	if err != nil {
		p.findings.Problemf("%v", err)
	}
	for _, laidOut := range outputs {
		p.addFile(filepath.Join(filepath.Dir(path), laidOut.Name), laidOut.Data)
		out := &p.outputs[len(p.outputs)-1]
		if laidOut.Stream != nil {
			out.write = laidOut.Stream
			out.least, out.estimate = p.sizeOf(c)
		}
		out.standalone = p.job.Dest != "" || len(p.job.Source.Opened) == 1
	}
}
