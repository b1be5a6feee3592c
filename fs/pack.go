package fs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/replace"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// Request is what the user adds to an editor's options when asking for the pack.
type Request struct {
	// Output is an absolute path to pack to instead. If it ends in a slash, it is a model's folder.
	Output string `json:"output,omitempty"`
	// Force replaces what is at the destination.
	Force bool `json:"force,omitempty"`
	// Allowed adds to the losses that the editor's options accept.
	Allowed model.Allowed `json:"allow,omitempty"`
	// Patch, unless nil, takes the place of the editor's [Settings.Patch].
	Patch *bool `json:"patch,omitempty"`

	changes []listing.Change // packed besides the staged ones
	tree    bool             // as in [pack.Job]
}

// Preview returns what a pack would warn of if it began now, or what would prevent it.
func (e *Editor) Preview(request Request) (warnings []string, err error) {
	plan, err := e.prepare(request)
	if err != nil {
		return nil, err
	}
	return plan.Report.Warnings, plan.CheckSpace()
}

// Pack writes the changes and drops them from the staging folder. If it fails,
// they are still there. No change may be made meanwhile, or afterwards.
func (e *Editor) Pack(request Request, progress Progress) (*Report, error) {
	report, err := e.pack(request, progress)
	if err != nil && e.folder != nil && e.tree.Area.Version() > 0 && !errors.Is(err, replace.ErrUnfinished) {
		err = fmt.Errorf("%w\nthe changes are still staged: pack them with `ztfs commit %s` "+
			"(with --output for another disk), mend them with `ztfs mount --resume`, or drop them with `ztfs discard`",
			err, printable.Argument(e.folder.File()))
	}
	if e.options.Record != nil {
		e.options.Record(e.File(), report, err)
	}
	if err != nil {
		return nil, err
	}
	if err := e.Discard(); err != nil {
		report.Warnings = append(report.Warnings, "the pack is complete, but its staging folder is left: "+err.Error())
	}
	return report, nil
}

func (e *Editor) pack(request Request, progress Progress) (*Report, error) {
	if err := e.beginPack(request); err != nil {
		return nil, fmt.Errorf("saving the changes: %w", err)
	}
	plan, err := e.prepare(request)
	if err == nil && len(plan.Report.Written) > 0 {
		err = e.write(plan, progress)
	}
	if err != nil {
		return nil, err
	}
	return &plan.Report, nil
}

// beginPack makes other commands wait, and makes the changes durable. A pack to
// another file goes on without either, since that is the way off a failing disk.
func (e *Editor) beginPack(request Request) error {
	if e.folder == nil {
		return nil
	}
	err := cmp.Or(e.folder.BeginPack(), e.tree.Area.Sync())
	if err != nil && paths.Real(cmp.Or(request.Output, e.File())) != e.folder.File() {
		return cmp.Or(e.folder.Check(), e.folder.CheckWrites())
	}
	return err
}

func (e *Editor) prepare(request Request) (*pack.Plan, error) {
	job, err := e.newJob(request)
	if err != nil {
		return nil, err
	}
	if err := e.guard(job); err != nil {
		return nil, err
	}
	plan, err := pack.Prepare(job)
	if err != nil {
		return nil, err
	}
	if network := e.usedNetwork(); network != nil {
		for dir, need := range plan.Expected() {
			network.Yield(dir, need) // The disk cache must not take the room that the pack needs.
		}
	}
	if e.outdated != "" {
		warning := e.outdated + " has changed since it was mounted, and is taken as it is now"
		plan.Notify(warning)
	}
	return plan, nil
}

func (e *Editor) newJob(request Request) (pack.Job, error) {
	job := pack.Job{
		Source: e.Model, Base: e.tree.Base, Inputs: e.localFiles(), Loose: e.loose, Tree: request.tree,
		Dest: e.Dest, Settings: e.options.Settings, Allowed: e.options.Allowed.With(request.Allowed...),
	}
	changes, err := e.tree.Changes(job.Allowed)
	if err != nil {
		return job, err
	}
	job.Changes = slices.Concat(changes, request.changes)
	if request.Output != "" {
		settings := redirect(job.Settings, e.File(), request.Output)
		dest, err := pack.Locate(request.Output, &settings)
		if err != nil {
			return job, err
		}
		if dest != e.Dest {
			job.Dest, job.Settings = dest, settings
		}
	}
	job.Force = job.Force || request.Force
	if request.Patch != nil {
		job.Patch = *request.Patch
		if job.Patch && job.Dest != "" {
			return job, fmt.Errorf("--in-place changes the source, and this pack writes %s; leave it out", job.Dest)
		}
	}
	return job, nil
}

// write holds the folder of the file that it writes. That is the editor's own,
// unless the changes go elsewhere, as they must when their disk is full.
func (e *Editor) write(plan *pack.Plan, progress Progress) error {
	disk, file := e.options.disk, plan.StagedBeside()
	if e.folder == nil && file == e.File() || e.folder != nil && e.folder.File() == paths.Real(file) {
		folder, err := e.claim()
		if err != nil {
			return err
		}
		return plan.Write(disk.Until(e.ctx), folder, progress)
	}
	folder, err := staging.Claim(disk, file, "", staging.Manifest{})
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return errors.Join(plan.Write(disk.Until(e.ctx), folder, progress), folder.Close())
}
