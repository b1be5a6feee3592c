package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/tree"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// FileOf returns the absolute path of the file that stands for a model, which need not exist yet.
// A remote source has no such file, and stands for itself.
func FileOf(source string) string {
	if mmapio.IsRemote(source) {
		return mmapio.Redact(source)
	}
	file, err := paths.Absolute(source)
	if err != nil {
		return source
	}
	root := mmapio.Local("/")
	if name, err := formats.Resolve(context.Background(), root, file[1:]); err == nil {
		return root.Address(name)
	}
	return file
}

// StagedFilesOf returns [FileOf] if that has a staging folder or no other file has, and then the other files
// in the folder source that have one: the model that is chosen today need not be the one that was edited.
func StagedFilesOf(source string) []string {
	file := FileOf(source)
	dir, _ := paths.Absolute(source)
	staged := staging.FilesIn(dir)
	if deeper := filepath.Dir(file); deeper != dir && paths.Within(dir, deeper) {
		staged = append(staged, staging.FilesIn(deeper)...)
	}
	staged = slices.DeleteFunc(staged, func(other string) bool { return paths.Real(other) == paths.Real(file) })
	if len(staged) == 0 || staging.HasFolder(file) {
		return append([]string{file}, staged...)
	}
	return staged
}

// StagedFileOf returns the one of [StagedFilesOf] that a command on source is about, and mentions the others.
func StagedFileOf(source string, log *log.Logger) (string, error) {
	staged := StagedFilesOf(source)
	if len(staged) > 1 && staged[0] != FileOf(source) {
		return "", fmt.Errorf("%s holds changes to several files (%s); name one of them", source, printable.Some(staged))
	}
	mentionStaged(staged[1:], log)
	return staged[0], nil
}

func mentionStaged(files []string, log *log.Logger) {
	for _, file := range files {
		log.Printf("warning: %s has a staging folder, but is not the model of its folder; see `ztfs status %s`", file, printable.Argument(file))
	}
}

// Recover waits for a running pack of file and finishes an interrupted one. It returns the changes that are pending then, or nil.
func Recover(ctx context.Context, file string, log *log.Logger) (*Pending, error) {
	recovery := staging.Recovery{Log: log}
	finishPacksBeside(ctx, file, recovery)
	return recovery.Recover(ctx, file)
}

// ForcePack finishes an interrupted pack of file, even if the model's files have changed since. It reports whether there was one.
func ForcePack(ctx context.Context, file string, log *log.Logger) (finished bool, err error) {
	interrupted := staging.Replacing(file)
	pending, err := staging.Recovery{Log: log, Force: true}.Recover(ctx, file)
	return interrupted && pending == nil && err == nil, err
}

func (v *Volume) recover(file string) (*Pending, error) {
	return v.recovery().Recover(v.ctx, file)
}

func (v *Volume) recovery() staging.Recovery {
	return staging.Recovery{Disk: v.options.disk, Log: v.options.Log}
}

// HasStagingFolder reports whether anything lies in the place of the staging folder of file.
func HasStagingFolder(file string) bool { return staging.HasFolder(file) }

// PendingError describes changes to file that stand in the way, and names the choices.
func PendingError(file string, pending *staging.Pending) error {
	switch {
	case pending.Active && pending.MountPoint != "":
		return fmt.Errorf("%s has pending changes in the mount at %s; `ztfs umount` of that packs them", file, pending.MountPoint)
	case pending.Active:
		return fmt.Errorf("%s: %w; wait for it to end", file, staging.ErrBusy)
	}
	return fmt.Errorf("%s has pending changes that were left behind in %s; pack them with `ztfs commit`, "+
		"take them up with `ztfs mount --resume`, drop them with `ztfs discard`, or read past them with `ztfs mount --ro`", file, pending.Folder)
}

// takeLeftovers deals with changes to the destination and to the source, and adopts at most one folder.
func (v *Volume) takeLeftovers() (err error) {
	o := &v.options
	if v.Dest != "" {
		pending, err := v.recover(v.Dest)
		switch {
		case err != nil:
			return err
		case pending != nil && (pending.Active || o.Leftovers != Resume):
			return PendingError(v.Dest, pending)
		case pending != nil:
			return v.adopt(v.Dest)
		}
	}
	if o.Source == "" || mmapio.IsRemote(o.Source) {
		return nil
	}
	finishPacksBeside(v.ctx, o.Source, v.recovery())
	file := FileOf(o.Source)
	if o.Leftovers != Resume {
		mentionStaged(slices.DeleteFunc(StagedFilesOf(o.Source), func(other string) bool { return other == file }), o.Log)
	} else if file, err = StagedFileOf(o.Source, o.Log); err != nil {
		return err
	}
	pending, err := v.recover(file)
	switch {
	case errors.Is(err, staging.ErrForeign), err != nil && o.Leftovers == Mention && !staging.Replacing(file):
	case err != nil || pending == nil:
		return err
	case !pending.Active && o.Leftovers == Resume:
		return v.adopt(file)
	case !pending.Active && o.Leftovers == Refuse:
		return PendingError(file, pending)
	default:
		err = PendingError(file, pending)
	}
	switch {
	case v.Dest != "" || o.Access == tree.ReadOnly:
		o.Log.Printf("reading the container as it is on disk: %v", err)
	case o.Access == tree.ReadWrite:
		return err
	default:
		v.refuseWrites(err)
	}
	return nil
}

// finishPacksBeside finishes the interrupted packs in and next to source. That of a folder or of shards is
// not staged under every name that opens them, and a file that is half patched cannot say which it belongs to.
func finishPacksBeside(ctx context.Context, source string, recovery staging.Recovery) {
	for _, file := range slices.Concat(staging.FilesIn(source), staging.FilesIn(filepath.Dir(source))) {
		if staging.Replacing(file) && file != FileOf(source) {
			_, _ = recovery.Recover(ctx, file) // If the model is not whole, opening it says so.
		}
	}
}

// adopt takes the folder of file, and with it the source and the flags that it recorded.
func (v *Volume) adopt(file string) (err error) {
	o := &v.options
	if v.folder, err = staging.Adopt(o.disk, file, o.MountPoint); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	recorded := v.folder.Manifest
	source := string(recorded.Source)
	v.edited = string(recorded.Edited)
	if recorded.InPlace {
		source = filepath.Join(filepath.Dir(v.folder.Path), source)
		switch inFolder := filepath.Join(paths.Real(filepath.Dir(file)), filepath.Base(file)); {
		case paths.Same(FileOf(source), file):
		case source != inFolder && paths.Within(source, inFolder):
			v.edited = inFolder // The folder stands for another model by now.
		default:
			source = file
		}
	}
	if source == v.origin.pinned() && mmapio.IsRemote(source) {
		source = o.Source
	}
	if file == v.Dest && (source == "" != (o.Source == "") || source != o.Source && !paths.Same(FileOf(source), FileOf(o.Source))) {
		return fmt.Errorf("the changes to %s were made to another source; name only %[1]s, to `ztfs mount --resume`, `commit` or `discard`", file)
	}
	if o.Steps, err = withSignatures(recorded.Steps, o.Steps); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	o.Source = source
	if !recorded.InPlace {
		v.Dest, o.Access = cmp.Or(v.Dest, file), tree.ReadWrite
	}
	if v.Dest != file && v.Dest != "" {
		recorded.Settings = redirect(recorded.Settings, file, o.Output)
	}
	o.Settings, o.Allowed = override(recorded.Settings, o.Settings), o.Allowed.With(recorded.Allowed...)
	return nil
}

// redirected reports whether a mount has taken up changes to one file, and is to pack them to another.
func (v *Volume) redirected() bool {
	return v.folder != nil && v.Dest != "" && v.options.MountPoint != "" && v.folder.File() != paths.Real(v.Dest)
}

// moveChanges stages the adopted changes beside Dest, so that neither they nor later ones can be packed over the source.
func (v *Volume) moveChanges() error {
	manifest, old := v.newManifest(), v.folder
	manifest.Files, manifest.Loose = old.Manifest.Files, old.Manifest.Loose
	folder, err := old.CopyFor(v.Dest, v.options.MountPoint, manifest)
	if err != nil {
		return fmt.Errorf("%s: %w", v.Dest, err)
	}
	v.folder = folder
	if err := old.Remove(); err != nil {
		v.options.Log.Printf("warning: the changes are now staged for %s, but a copy is left: %v", v.Dest, err)
	}
	return nil
}

// checkPendingAround fails if the job would replace files to which changes are pending in another staging folder.
// Two packs must not wait for each other, so one that may have begun is impatient.
func (v *Volume) checkPendingAround(job pack.Job, impatient bool) error {
	dest := paths.Real(filepath.Join(job.Dest, job.Folder))
	if _, err := os.Lstat(dest); job.Dest == "" || err != nil && job.MaxShardSize == 0 {
		return nil
	}
	staged := staging.Around(dest)
	if job.Folder != "" {
		for _, file := range staging.FilesIn(dest) {
			if file = paths.Real(file); paths.Within(dest, file) { // The target of a link is left alone.
				staged = append(staged, file)
			}
		}
	}
	recovery := v.recovery()
	recovery.Impatient = impatient
	for _, file := range staged {
		if own := v.heldFolder(); own != nil && own.File() == file {
			continue
		}
		pending, err := recovery.Recover(v.ctx, file)
		if err != nil {
			return err
		}
		if pending != nil {
			return PendingError(file, pending)
		}
	}
	return nil
}

func (v *Volume) heldFolder() *staging.Folder {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.folder
}

func (v *Volume) resume() error {
	dropped, err := v.tree.Area.Resume(v.folder)
	if err != nil {
		return err
	}
	if dropped {
		v.options.Log.Print(v.folder.DroppedWarning())
	}
	v.outdated, v.loose = v.changedInput(v.folder.Manifest.Files), v.folder.Manifest.Loose
	return nil
}

// beginPack makes other commands wait, and makes the changes durable. A pack to
// another file goes on without either, since that is the way off a failing disk.
func (v *Volume) beginPack(request Request) error {
	if v.folder == nil {
		return nil
	}
	err := cmp.Or(v.folder.BeginPack(), v.tree.Area.Sync())
	if err != nil && paths.Real(cmp.Or(request.Output, v.File())) != v.folder.File() {
		err = cmp.Or(v.folder.Check(), v.folder.CheckWrites())
	}
	if err != nil {
		return fmt.Errorf("saving the changes: %w", err)
	}
	return nil
}

// checkComplete guards against packing a file that lacks what its writer believes is there.
func (v *Volume) checkComplete(allowed model.Allowed) error {
	files := v.tree.Area.Incomplete()
	if len(files) == 0 {
		return nil
	}
	return allowed.Check(model.Incomplete, "writes failed, as through a mapping on a full disk, and the writer may not know, "+
		"so these files are incomplete: %s; make room and write them again", printable.Some(files))
}

// claim returns the volume's folder, making it if need be.
func (v *Volume) claim() (*staging.Folder, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.folder != nil {
		return v.folder, nil
	}
	folder, err := staging.Claim(v.options.disk, v.File(), v.options.MountPoint, v.newManifest())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.File(), err)
	}
	v.folder = folder
	return folder, nil
}

func (v *Volume) newManifest() staging.Manifest {
	o := v.options
	manifest := staging.Manifest{
		Source: disk.Path(o.Source), InPlace: v.Dest == "", Edited: disk.Path(v.edited), Loose: v.loose,
		Steps: v.absoluteSteps(), Allowed: o.Allowed, Settings: o.Settings,
	}
	for _, in := range v.inputs() {
		manifest.Files = append(manifest.Files, in.Stamp)
	}
	if mmapio.IsRemote(o.Source) {
		manifest.Source = disk.Path(v.origin.pinned())
	}
	if manifest.InPlace {
		source := filepath.Join(paths.Real(filepath.Dir(o.Source)), filepath.Base(o.Source))
		relative, _ := filepath.Rel(filepath.Dir(paths.Real(v.File())), source) // Both are absolute.
		manifest.Source = disk.Path(relative)
	}
	return manifest
}

// DiscardLeftovers drops the changes to file that were left behind. It needs neither the source nor a sound journal.
func DiscardLeftovers(file string) error {
	folder, err := staging.Adopt(disk.Disk{}, file, "")
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return folder.Remove()
}
