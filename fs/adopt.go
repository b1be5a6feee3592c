package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// resolve sets Dest, and deals with the changes that are pending there and on the source. It adopts
// at most one staging folder. The options that it returns are final, and include what that recorded.
func (e *Editor) resolve(ctx context.Context, o Options, notices *model.Notices) (_ Options, err error) {
	if o.Output != "" {
		e.Dest, err = pack.Locate(o.Output, &o.Settings)
		if err != nil {
			return o, err
		}
		pending, err := o.recovery().Recover(ctx, e.Dest)
		switch {
		case err != nil:
			return o, err
		case pending != nil && !pending.Active && o.Leftovers == Resume:
			return e.adopt(e.Dest, o)
		case pending != nil:
			return o, PendingError(e.Dest, pending)
		}
	}
	if o.Leftovers == Mention || o.Source == "" || mmapio.IsRemote(o.Source) {
		return o, mentionPending(ctx, o.Source, o.recovery(), notices)
	}

	file, pending, obstacle := findPending(ctx, o.Source, o.Leftovers == Resume, o.recovery(), notices)
	switch {
	case obstacle != nil && !errors.Is(obstacle, staging.ErrForeign):
		return o, obstacle
	case pending != nil && !pending.Active && o.Leftovers == Resume:
		return e.adopt(file, o)
	case pending != nil && !pending.Active:
		return o, PendingError(file, pending)
	case pending != nil:
		obstacle = PendingError(file, pending)
	}
	// The source's staging folder is free, or else another process or user has it.
	switch {
	case obstacle == nil:
	case e.Dest != "":
		notices.Addf(readingPast, obstacle)
	case o.Access == ReadWrite:
		return o, obstacle
	default:
		e.Refusal = obstacle
	}
	return o, nil
}

// adopt takes the staging folder of file. It returns o with the source and the flags that are recorded there.
func (e *Editor) adopt(file string, o Options) (_ Options, err error) {
	e.folder, err = staging.Adopt(o.disk, file, o.MountPoint)
	if err != nil {
		return o, fmt.Errorf("%s: %w", file, err)
	}
	recorded := e.folder.Manifest

	source, edited := recordedSource(e.folder, file)
	switch {
	case file != e.Dest:
		o.Source = source
	case mmapio.IsRemote(source) && mmapio.IsRemote(o.Source):
		// The given address has the credentials. Only the server can say whether it is the recorded one.
	case source == o.Source, source != "" && o.Source != "" && paths.Same(FileOf(source), FileOf(o.Source)):
		o.Source = source
	default:
		return o, otherSourceError(file)
	}
	e.edited = edited

	o.Steps, err = withSignatures(recorded.Steps, o.Steps)
	if err != nil {
		return o, fmt.Errorf("%s: %w", file, err)
	}
	if e.Dest != "" && e.Dest != file {
		recorded.Settings = redirect(recorded.Settings, file, o.Output)
	}
	if !recorded.OverSource {
		e.Dest, o.Access = cmp.Or(e.Dest, file), ReadWrite
	}
	o.Settings = override(recorded.Settings, o.Settings)
	o.Allowed = o.Allowed.With(recorded.Allowed...)
	return o, nil
}

// recordedSource returns the source of the changes to file. If that is a folder
// which stands for another model by now, it also returns the file that was edited.
func recordedSource(folder *staging.Folder, file string) (source, edited string) {
	source = string(folder.Manifest.Source)
	if !folder.Manifest.OverSource {
		return source, string(folder.Manifest.Edited)
	}
	source = filepath.Join(filepath.Dir(folder.Path), source)
	edited = withRealDir(file)
	switch {
	case paths.Same(FileOf(source), file):
		return source, ""
	case source != edited && paths.Within(source, edited):
		return source, edited
	}
	return file, "" // It was renamed together with its staging folder.
}

// withRealDir resolves the symlinks above a file, but not one in its own place.
func withRealDir(file string) string {
	return filepath.Join(paths.Real(filepath.Dir(file)), filepath.Base(file))
}

func otherSourceError(file string) error {
	return fmt.Errorf("the changes to %s were made to another source; "+
		"name only %[1]s, to `ztfs mount --resume`, `commit` or `discard`", file)
}

// checkAdoptedAddress fails if the remote source that was given is not the one that the changes were made to.
func (e *Editor) checkAdoptedAddress() error {
	recorded := string(e.folder.Manifest.Source)
	if mmapio.IsRemote(recorded) && recorded != e.Source() && recorded != e.inputs[0].found.pinned() {
		return otherSourceError(e.folder.File())
	}
	return nil
}

// explainLostSource adds to the failure to open a source what can be done about changes to it.
func (e *Editor) explainLostSource(err error) error {
	switch {
	case e.folder == nil || e.Model != nil:
		return err
	case mmapio.IsRemote(e.options.Source):
		return fmt.Errorf("%w\nthe changes in %s were made to that source: try again when it can be read, "+
			"give a signed address again with `ztfs mount --resume SOURCE DIR --output DEST`, "+
			"or drop them with `ztfs discard`", err, e.folder.Path)
	}
	return fmt.Errorf("%w; the changes in %s were made to it, so put it back, or drop them with `ztfs discard`",
		err, e.folder.Path)
}

// withSignatures returns the recorded steps, with the signed addresses that were given again in the place of their own.
func withSignatures(recorded, given step.Flags) (step.Flags, error) {
	steps := step.Flags{}
	maps.Copy(steps, recorded)
	for flag, arguments := range given {
		steps[flag] = slices.Clone(steps[flag])
		for _, signed := range arguments {
			i := slices.Index(steps[flag], mmapio.Redact(signed))
			if i < 0 {
				return nil, fmt.Errorf("its changes were not made with --%s %s, but with %q; sign those",
					flag, mmapio.Redact(signed), recorded[flag])
			}
			steps[flag][i] = signed
		}
	}
	return steps, nil
}

func override(settings, given Settings) Settings {
	return Settings{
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
func redirect(settings Settings, from, to string) Settings {
	before, _ := pack.FormatFor(from, settings)
	after, err := pack.FormatFor(to, Settings{})
	folderKeepsFormat := strings.HasSuffix(to, "/") && (settings.Format != "" || settings.Partitions > 0)
	if err == nil && after != before && !folderKeepsFormat {
		return Settings{DType: settings.DType}
	}
	settings.Force, settings.Folder = false, ""
	return settings
}
