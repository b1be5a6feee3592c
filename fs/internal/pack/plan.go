// Package pack judges an edited container and writes it, so that every file is
// whole at every instant.
package pack

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/replace"
	"ztfs/fs/internal/staging"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// Job is a pack that has been asked for.
type Job struct {
	// Source is nil for a new container, whose Base is empty.
	Source  *formats.Opened
	Base    *listing.Listing
	Changes []listing.Change
	// Inputs are the local files of Source, and of the models that steps have opened.
	Inputs []*mmapio.File
	// Loose are the files beside Source as the changes found them. If it is nil, none is checked.
	Loose []staging.LooseFile
	// Dest is a result of [Locate], or empty to pack over Source.
	Dest string
	staging.Settings
	// Tree asks for the files of Base themselves, in the folder Dest, instead of a container.
	Tree bool
	// Delivered says that the caller checks Dest and writes [Plan.Outputs] there. Dest may then be an address.
	Delivered bool
	// Allowed are the losses that the user accepts.
	Allowed model.Allowed
}

// Plan is a job that has been judged and can be written.
type Plan struct {
	Report Report

	job      Job
	format   *model.Format
	options  model.Options
	edit     *listing.Edit
	findings *model.Report
	outputs  []output
	// aside has the names that are planned in FILE.files/.
	aside map[string]bool
	// predecessor is the file whose access is given to those outputs that replace none, or "".
	predecessor string
	// unsynced says that the outputs need not be durable.
	unsynced bool
}

// output is a file to write or to remove.
type output struct {
	model.Output
	path, temporary string
	// least is the size that it is sure to reach, and estimate a guess for showing progress.
	least, estimate int64
	// standalone says that it is a whole container, which can be opened to check it.
	standalone bool
	// replacesLink says that a symlink at path is replaced, and not followed.
	replacesLink bool
	// copyOf is the file that this one is moved from, if any.
	copyOf string
	// patch is set if Data is the redo log of a change in place.
	patch *replace.Patch
}

// Prepare judges a job. Of the tensors it reads only those that were replaced, up to
// the first byte that differs. Its error is [Problems].
func Prepare(job Job) (*Plan, error) {
	base := *job.Base
	base.Allowed = job.Allowed
	edited, edit := base.Apply(job.Changes)
	p := &Plan{job: job, edit: edit, findings: &edit.Report, aside: map[string]bool{}}
	p.options.Compression, p.options.MaxError = job.Compression, job.MaxError
	p.options.MaxShardSize, p.options.Partitions = job.MaxShardSize, job.Partitions
	p.problem(edited.Validate())
	edited = keepUnchanged(job.Base.Model, edited)
	p.Report.compare(job.Base.Model, edited)
	if names := step.WidenedCodes(job.Base.Model, edited); len(names) > 0 {
		p.refuse(model.Mismatch, "wide values replace the codes of %s, whose scales a loader would apply to them; "+
			"remove the scales too, or mount with --dequant", printable.Some(names))
	}
	if len(edited.Tensors) == 0 && len(p.Report.Removed)+len(edited.Dropped) > 0 {
		p.refuse(model.Empty, "every tensor would be removed")
	}
	switch {
	case job.Tree:
		p.problem(p.prepareTree())
	case job.Dest == "":
		p.problem(p.prepareOverSource(edited))
	default:
		p.problem(p.prepareNew(edited))
	}
	p.checkUnshown()
	p.keepScratch(edit.Aside)
	for _, loss := range p.findings.Losses {
		p.refuse(loss.Loss, "%w", loss.Cause)
	}
	p.Report.Written = []string{}
	for _, out := range p.outputs {
		p.Report.Written = append(p.Report.Written, out.path)
	}
	p.Report.Warnings = p.findings.All()
	if len(p.findings.Problems) > 0 {
		return nil, Problems(p.findings.Problems)
	}
	return p, nil
}

// refuse records a loss as a problem, unless the user accepts it.
func (p *Plan) refuse(loss model.Loss, format string, args ...any) {
	p.problem(p.job.Allowed.Check(loss, format, args...))
}

// problem records err, unless it is nil, as something that prevents the pack.
func (p *Plan) problem(err error) {
	if err != nil {
		p.findings.Problemf("%v", err)
	}
}

// Notify adds a notice to the report.
func (p *Plan) Notify(notice string) {
	p.findings.Addf("%s", notice)
	p.Report.Warnings = p.findings.All()
}

// StagedBeside returns the file whose staging folder the pack needs.
func (p *Plan) StagedBeside() string { return cmp.Or(p.job.Dest, p.Report.File) }

func (p *Plan) prepareNew(c *model.Model) (err error) {
	dest := filepath.Join(p.job.Dest, p.job.Folder)
	p.Report.File = dest
	p.format, err = p.job.CheckDest()
	if err != nil {
		return err
	}
	c, err = p.retype(c)
	if err != nil {
		return err
	}
	p.Report.Tensors = len(c.Tensors) // Scales that were applied are gone.
	step.CheckRuntime(c, p.format, p.findings)
	c = p.leaveBehind(c)
	var projector []model.Output
	if p.job.Folder == "" && !p.format.HoldsFiles {
		c, projector = formats.TakeProjector(c, p.format, filepath.Base(dest))
		c = p.withoutFiles(c)
	}
	p.checkFit(c)
	var outputs []model.Output
	dir := dest
	switch {
	case p.job.Folder != "" && p.check(c.WithoutFiles()):
		outputs, err = formats.LayOutFolder(c, p.format, p.options)
	case p.job.Folder == "" && p.check(c):
		dir = filepath.Dir(dest)
		outputs, err = p.format.Layout(&c.Container, filepath.Base(dest), p.options)
	}
	if len(outputs) == 0 || err != nil {
		return err
	}
	p.addNew(dir, append(outputs, projector...), c)
	if len(p.findings.Problems) > 0 {
		return nil
	}
	if len(c.Tensors) == 0 && len(p.Report.Removed) == 0 && p.replacesAnything() {
		p.refuse(model.Empty, "%s would be replaced by a container without tensors", dest)
	}
	isWhole := p.job.Partitions == 0 && formats.WholeName(outputs[0].Name) == outputs[0].Name
	p.outputs[len(p.outputs)-1].standalone = isWhole
	return nil
}

func (p *Plan) replacesAnything() bool {
	return slices.ContainsFunc(p.outputs, func(out output) bool { return exists(out.path) })
}

// retype applies an implied --for and --dtype, and gives the tensors the form that they have in the new format.
func (p *Plan) retype(c *model.Model) (*model.Model, error) {
	env := step.Env{Notices: &p.edit.Notices, Allowed: p.job.Allowed}
	if p.job.Source == nil { // Copying into a new container changes only the container.
		return step.Start(c, env).Copied(p.format, p.job.DType.Arguments())
	}
	return step.Start(c, env).Written(p.format, p.job.Folder != "", p.job.DType.Arguments())
}

func (p *Plan) prepareOverSource(c *model.Model) error {
	source := p.job.Source
	p.Report.File, p.format, p.predecessor = source.Path, source.Format, source.Path
	p.checkFitInPlace(c)
	c, changed := p.takeLooseFiles(c)
	if !p.format.HoldsFiles {
		c, changed = p.withoutFiles(c), false
	}
	r := p.Report
	changed = changed || len(r.Added)+len(r.Replaced)+len(r.Removed) > 0 || !c.Metadata.Equal(source.Metadata)
	if err := CheckOverSource(source); err != nil && (changed || len(p.outputs) > 0) {
		return fmt.Errorf("%w; pack to another file with --output", err)
	}
	p.options.Replaces = &source.Container
	if !p.job.Patch {
		c = step.Widened(c, p.format)
	}
	if !changed || !p.check(c) {
		return nil
	}
	if notice := source.Origin.Rewrite; notice != "" {
		p.findings.Addf("%s", notice)
	}
	if p.job.Patch {
		return p.preparePatches(c)
	}
	outputs, err := p.format.Layout(&c.Container, filepath.Base(source.Path), p.options)
	for _, out := range outputs {
		p.addOutput(filepath.Join(filepath.Dir(source.Path), out.Name), out, c)
		p.outputs[len(p.outputs)-1].standalone = len(source.LocalFiles) == 1 || out.Stream != nil
	}
	return err
}

// check settles the options and asks the format. It reports whether all is well so far.
func (p *Plan) check(c *model.Model) bool {
	if strings.EqualFold(filepath.Ext(p.Report.File), ".gz") && slices.Contains(p.format.Codecs, "gzip") {
		p.options.Compression.Codec = cmp.Or(p.options.Compression.Codec, "gzip")
	}
	p.format.Check(&c.Container, p.options, p.findings)
	p.keepAttributes(c)
	return len(p.findings.Problems) == 0
}

// addFile plans a plain file, or its removal if data is nil.
func (p *Plan) addFile(path string, data mmapio.Source) {
	p.addOutput(path, model.Output{Data: data}, nil)
}

// addOutput plans one of the files of c.
func (p *Plan) addOutput(path string, laidOut model.Output, c *model.Model) {
	out := output{Output: laidOut, path: path}
	switch {
	case out.Data != nil:
		out.least, out.estimate = out.Data.Size(), out.Data.Size()
	case out.Stream != nil && p.job.Partitions == 0:
		out.least, out.estimate = p.sizeOf(c)
	}
	p.outputs = append(p.outputs, out)
}
