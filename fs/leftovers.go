package fs

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/staging"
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

// stagedFileOf returns the one of [StagedFilesOf] that a command on source is about, and mentions the others.
func stagedFileOf(source string, notices *model.Notices) (string, error) {
	staged := StagedFilesOf(source)
	if len(staged) > 1 && staged[0] != FileOf(source) {
		return "", fmt.Errorf("%s holds changes to several files (%s); name one of them",
			source, printable.Some(staged))
	}
	mentionOthers(staged, staged[0], notices)
	return staged[0], nil
}

func mentionOthers(staged []string, chosen string, notices *model.Notices) {
	for _, file := range staged {
		if file != chosen {
			notices.Addf("%s has a staging folder, but is not the model of its folder; see `ztfs status %s`",
				file, printable.Argument(file))
		}
	}
}

// Recover waits for a running pack of file and finishes an interrupted one.
// It returns the changes that are pending then, or nil.
func Recover(ctx context.Context, file string, log *log.Logger) (*Pending, error) {
	recovery := staging.Recovery{Log: log}
	finishPacksBeside(ctx, file, recovery)
	return recovery.Recover(ctx, file)
}

// findPending is [Recover] for the model of a local source or, with anyFile, for whichever file of it was edited.
func findPending(
	ctx context.Context, source string, anyFile bool, recovery staging.Recovery, notices *model.Notices,
) (file string, pending *Pending, err error) {
	finishPacksBeside(ctx, source, recovery)
	if anyFile {
		file, err = stagedFileOf(source, notices)
	} else {
		file = FileOf(source)
		mentionOthers(StagedFilesOf(source), file, notices)
	}
	if err == nil {
		pending, err = recovery.Recover(ctx, file)
	}
	return file, pending, err
}

const readingPast = "reading the container as it is on disk: %v"

// mentionPending tells a reader of changes that it will not see. It fails only if the model may be torn.
func mentionPending(ctx context.Context, source string, recovery staging.Recovery, notices *model.Notices) error {
	if source == "" || mmapio.IsRemote(source) {
		return nil
	}
	file, pending, err := findPending(ctx, source, false, recovery, notices)
	switch {
	case err != nil && staging.Replacing(file):
		return err
	case err != nil:
		notices.Addf(readingPast, err)
	case pending != nil:
		notices.Addf(readingPast, PendingError(file, pending))
	}
	return nil
}

// finishPacksBeside finishes the interrupted packs in and next to source. That of a folder or of shards is
// not staged under every name that opens them, and a file that is half patched cannot say which it belongs to.
func finishPacksBeside(ctx context.Context, source string, recovery staging.Recovery) {
	source, _ = paths.Absolute(source) // Opening it meets that error too.
	for _, file := range slices.Concat(staging.FilesIn(source), staging.FilesIn(filepath.Dir(source))) {
		if staging.Replacing(file) && file != FileOf(source) {
			_, _ = recovery.Recover(ctx, file) // If that leaves the model torn, opening it says so.
		}
	}
}

// FindLeftovers returns the file of o.Source whose changes were left behind, and those. They are nil if there are none.
func FindLeftovers(ctx context.Context, o Options) (string, *Pending, error) {
	dir, _ := MountPoint(o.Source)
	if mount, _ := FindMount(dir); mount != nil {
		return "", nil, fmt.Errorf("%s is a mount; `ztfs umount` packs its changes, or drops them with --discard", o.Source)
	}
	file, pending, err := findPending(ctx, o.Source, true, o.recovery(), o.newNotices())
	switch {
	case err != nil:
		return file, nil, err
	case pending != nil && pending.Active:
		return file, nil, PendingError(file, pending)
	case pending != nil:
		return file, pending, nil
	}
	if _, err := os.Stat(file); err != nil {
		return file, nil, fmt.Errorf("%s does not exist, and has no pending changes", o.Source)
	}
	if o.Output != "" {
		return file, nil, fmt.Errorf("%s has no pending changes, so %s was not written; `ztfs convert` makes a copy",
			o.Source, o.Output)
	}
	o.Log.Printf("%s has no pending changes", o.Source)
	return file, nil, nil
}

// DiscardLeftovers drops the changes to file that were left behind. It needs neither the source nor a sound journal.
func DiscardLeftovers(file string) error {
	folder, err := staging.Adopt(disk.Disk{}, file, "")
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return folder.Remove()
}

// HasStagingFolder reports whether anything lies in the place of the staging folder of file.
func HasStagingFolder(file string) bool { return staging.HasFolder(file) }

// PendingError describes changes to file that stand in the way, and names the choices.
func PendingError(file string, pending *Pending) error {
	switch {
	case pending.Active && pending.MountPoint != "":
		return fmt.Errorf("%s has pending changes in the mount at %s; `ztfs umount` of that packs them",
			file, pending.MountPoint)
	case pending.Active:
		return fmt.Errorf("%s: %w; wait for it to end", file, staging.ErrBusy)
	}
	return fmt.Errorf("%s has pending changes that were left behind in %s; pack them with `ztfs commit`, "+
		"take them up with `ztfs mount --resume`, drop them with `ztfs discard`, "+
		"or read past them with `ztfs mount --ro`", file, pending.Folder)
}
