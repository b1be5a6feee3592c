package fs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// guard says why the changes, whatever they are, cannot be trusted to the job.
func (e *Editor) guard(job pack.Job) error {
	if folder := e.heldFolder(); folder != nil {
		if err := folder.Check(); err != nil {
			return err
		}
	}
	if err := cmp.Or(e.checkComplete(job.Allowed), e.checkReadable(), e.checkOutdated(job)); err != nil {
		return err
	}
	recovery := e.options.recovery()
	recovery.Impatient = true // Two packs must not wait for each other.
	return e.checkPendingAround(job, recovery)
}

// checkComplete guards against packing a file that lacks what its writer believes is there.
func (e *Editor) checkComplete(allowed model.Allowed) error {
	files := e.tree.Area.Incomplete()
	if len(files) == 0 {
		return nil
	}
	return allowed.Check(model.Incomplete, "writes failed, as on a full disk, or the mount ended under their writer, "+
		"so these files are incomplete: %s; write them again", printable.Some(files))
}

// checkReadable fails if the source was written to. One that was replaced can still be read, and packed elsewhere.
func (e *Editor) checkReadable() error {
	if e.Model == nil {
		return nil
	}
	for _, file := range e.Model.LocalFiles {
		if file.Check() != nil {
			return fmt.Errorf("%s has changed since it was mounted, and its old content is gone; "+
				"after a plain `umount`, `ztfs commit %s --output DEST` applies the changes to the new content",
				file.Path(), printable.Argument(e.File()))
		}
	}
	return nil
}

// checkOutdated guards against applying changes to a source that they were not made to.
func (e *Editor) checkOutdated(job pack.Job) error {
	mixed := e.tree.Area.Inheriting()
	for _, change := range job.Changes {
		name, isFile := strings.CutPrefix(change.Origin, listing.FilesDir+"/")
		inherits := isFile && slices.Contains(mixed, change.Path)
		if inherits && !job.Allowed.Has(model.ChangedSource) && job.ChangedBeside(name) {
			return job.Allowed.Check(model.ChangedSource, "%s has changed since it was mounted, and the staged %s "+
				"would take some of its new bytes; restore it", filepath.Join(e.Model.Dir, name), change.Path)
		}
	}
	switch {
	case e.outdated == "":
	case job.Dest == "":
		return fmt.Errorf("%s has changed since it was mounted; pack to another file with --output", e.outdated)
	case len(mixed) > 0:
		return job.Allowed.Check(model.ChangedSource, "%s has changed since it was mounted, and these staged files "+
			"would take some of its new bytes: %s; restore it", e.outdated, printable.Some(mixed))
	case len(e.steps) > 0 || mmapio.IsRemote(e.Source()):
		return job.Allowed.Check(model.ChangedSource, "%s, or a file beside it, has changed since it was mounted, "+
			"so the pack would differ from what the mount showed; restore it", e.outdated)
	}
	return nil
}

// checkPendingAround fails if the job would replace files to which changes are pending in another staging folder.
func (e *Editor) checkPendingAround(job pack.Job, recovery staging.Recovery) error {
	dest := paths.Real(filepath.Join(job.Dest, job.Folder))
	if _, err := os.Lstat(dest); job.Dest == "" || err != nil && job.MaxShardSize == 0 {
		return nil
	}
	staged := staging.Around(dest)
	for _, file := range staging.FilesIn(dest) {
		if paths.Within(dest, paths.Real(file)) { // The target of a link is left alone.
			staged = append(staged, paths.Real(file))
		}
	}
	for _, file := range staged {
		if own := e.heldFolder(); own != nil && own.File() == file {
			continue
		}
		pending, err := recovery.Recover(e.ctx, file)
		if err != nil {
			return err
		}
		if pending != nil {
			return PendingError(file, pending)
		}
	}
	return nil
}
