package fs

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/replace"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// Request is what the user adds to a volume's options when asking for the pack.
type Request struct {
	// Output is an absolute path to pack to instead. If it ends in a slash, it is a model's folder.
	Output string `json:"output,omitempty"`
	// Force replaces what is at the destination.
	Force bool `json:"force,omitempty"`
	// Allowed adds to the losses that the volume's options accept.
	Allowed model.Allowed `json:"allow,omitempty"`
	// Patch, unless nil, takes the place of the volume's [Settings.Patch].
	Patch *bool `json:"patch,omitempty"`

	changes []listing.Change // packed besides the staged ones
	tree    bool
}

func override(settings, given staging.Settings) staging.Settings {
	return staging.Settings{
		Format:      cmp.Or(given.Format, settings.Format),
		DType:       cmp.Or(given.DType, settings.DType),
		Compression: cmp.Or(given.Compression, settings.Compression),
		MaxError:    cmp.Or(given.MaxError, settings.MaxError),
		Force:       given.Force || settings.Force,

		Folder:       cmp.Or(given.Folder, settings.Folder),
		MaxShardSize: cmp.Or(given.MaxShardSize, settings.MaxShardSize),
		Partitions:   cmp.Or(given.Partitions, settings.Partitions),
		Patch:        given.Patch || settings.Patch,
	}
}

// redirect adapts the settings that were chosen for one destination to another. --force for
// the old one does not apply to the new one, and a new format has its own flags.
func redirect(settings staging.Settings, from, to string) staging.Settings {
	before, _ := pack.FormatFor(from, settings)
	after, err := pack.FormatFor(to, staging.Settings{})
	keepsFormat := err != nil || after == before || strings.HasSuffix(to, "/") && (settings.Format != "" || settings.Partitions > 0)
	if !keepsFormat {
		return staging.Settings{DType: settings.DType}
	}
	settings.Force, settings.Folder = false, ""
	return settings
}

func (v *Volume) prepare(request Request) (*pack.Plan, error) {
	changes, _ := v.tree.Area.Changes()
	job := pack.Job{
		Source: v.Model, Base: v.tree.Base, Changes: append(changes, request.changes...), Loose: v.loose,
		Inputs: v.localFiles(), Tree: request.tree,
		Dest: v.Dest, Settings: v.options.Settings, Allowed: v.options.Allowed.With(request.Allowed...),
	}
	if request.Output != "" {
		settings := redirect(job.Settings, v.File(), request.Output)
		dest, err := pack.Locate(request.Output, &settings)
		if err != nil {
			return nil, err
		}
		if dest != v.Dest {
			job.Dest, job.Settings = dest, settings
		}
	}
	if request.Patch != nil {
		if job.Patch = *request.Patch; job.Patch && job.Dest != "" {
			return nil, fmt.Errorf("--in-place changes the source, and this pack writes %s; leave it out", job.Dest)
		}
	}
	job.Force = job.Force || request.Force
	if err := cmp.Or(v.checkFolder(), v.checkComplete(job.Allowed), v.checkReadable(), v.checkOutdated(job)); err != nil {
		return nil, err
	}
	if err := v.checkPendingAround(job, true); err != nil {
		return nil, err
	}
	plan, err := pack.Prepare(job)
	if err == nil {
		v.makeRoom(plan)
	}
	if err == nil && v.outdated != "" {
		plan.Report.Warnings = append(plan.Report.Warnings, v.outdated+" has changed since it was mounted, and is taken as it is now")
	}
	return plan, err
}

func (v *Volume) checkFolder() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.folder == nil {
		return nil
	}
	return v.folder.Check()
}

// checkReadable fails if the source was written to. One that was replaced can still be read, and packed elsewhere.
func (v *Volume) checkReadable() error {
	if v.Model == nil {
		return nil
	}
	for _, file := range v.Model.LocalFiles {
		if file.Check() != nil {
			return fmt.Errorf("%s has changed since it was mounted, and its old content is gone; after a plain `umount`, "+
				"`ztfs commit %s --output DEST` applies the changes to the new content", file.Path(), printable.Argument(v.File()))
		}
	}
	return nil
}

// CheckSettings says why a new container cannot be written to dest with these settings, whatever it holds.
func CheckSettings(dest string, settings Settings) error {
	_, err := pack.FormatFor(dest, settings)
	return err
}

// Check says what would prevent the pack.
func (v *Volume) Check(request Request) error {
	plan, err := v.prepare(request)
	if err != nil {
		return err
	}
	return plan.CheckSpace()
}

// Pack writes the changes and drops them from the staging folder. If it fails,
// they are still there. No change may be made meanwhile, or afterwards.
func (v *Volume) Pack(request Request, progress pack.Progress) (*pack.Report, error) {
	report, err := v.pack(request, progress)
	if err != nil && v.folder != nil && v.tree.Area.Version() > 0 && !errors.Is(err, replace.ErrUnfinished) {
		err = fmt.Errorf("%w\nthe changes are still staged: pack them with `ztfs commit %s` (with --output for another disk), "+
			"mend them with `ztfs mount --resume`, or drop them with `ztfs discard`", err, printable.Argument(v.folder.File()))
	}
	if v.options.Record != nil {
		v.options.Record(v.File(), report, err)
	}
	if err != nil {
		return nil, err
	}
	if err := v.Discard(); err != nil {
		report.Warnings = append(report.Warnings, fmt.Sprintf("the pack is complete, but its staging folder is left: %v", err))
	}
	return report, nil
}

func (v *Volume) pack(request Request, progress pack.Progress) (*pack.Report, error) {
	if err := v.beginPack(request); err != nil {
		return nil, err
	}
	plan, err := v.prepare(request)
	if err == nil && len(plan.Report.Written) > 0 {
		err = v.write(plan, progress)
	}
	if err != nil {
		return nil, err
	}
	return &plan.Report, nil
}

// write holds the folder of the file that it writes. That is the volume's own,
// unless the changes go elsewhere, as they must when their disk is full.
func (v *Volume) write(plan *pack.Plan, progress pack.Progress) error {
	disk, file := v.options.disk, plan.StagedBeside()
	if v.folder == nil && file == v.File() || v.folder != nil && v.folder.File() == paths.Real(file) {
		folder, err := v.claim()
		if err != nil {
			return err
		}
		return plan.Write(disk.Until(v.ctx), folder, progress)
	}
	folder, err := staging.Claim(disk, file, "", staging.Manifest{})
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return errors.Join(plan.Write(disk.Until(v.ctx), folder, progress), folder.Close())
}

// Sync makes the changes so far durable.
func (v *Volume) Sync() error { return v.tree.Area.Sync() }

// Discard drops the changes. No change may be made afterwards.
func (v *Volume) Discard() error {
	err := v.tree.Area.Close()
	if v.folder != nil {
		err = errors.Join(err, v.folder.Remove())
		v.folder = nil
	}
	return err
}

// Dirty reports whether unmounting has anything to pack or drop.
func (v *Volume) Dirty() bool {
	if len(v.tree.Area.Incomplete()) > 0 {
		return true
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.folder != nil
}
