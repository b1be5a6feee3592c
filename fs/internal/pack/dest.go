package pack

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// NamesFolder reports whether dest, as the user typed it, asks for a model's folder.
func NamesFolder(dest string, settings staging.Settings) bool {
	return strings.HasSuffix(dest, "/") || settings.Partitions > 0
}

// Locate returns the absolute path beside which a pack to dest is staged, and sets
// settings.Folder. A folder that exists is staged within, since its parent may be
// read-only or on another disk.
func Locate(dest string, settings *staging.Settings) (string, error) {
	settings.Folder = ""
	path, err := paths.Absolute(dest)
	if err != nil || !NamesFolder(dest, *settings) {
		return path, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		settings.Folder = ".."
		return staging.InFolder(path), nil
	}
	settings.Folder = "."
	return path, nil
}

// FormatFor returns the format that dest and settings ask for, if it suits the settings.
func FormatFor(dest string, settings staging.Settings) (format *model.Format, err error) {
	switch {
	case settings.Format != "" && settings.Partitions > 0:
		return nil, fmt.Errorf("--partitions has a format of its own; leave out --format %s", settings.Format)
	case settings.Format != "":
		format, err = formats.ByName(settings.Format)
	case settings.Folder != "" || NamesFolder(dest, settings):
		format = formats.ForFolder(settings.Partitions)
	default:
		format, err = formats.ByExtension(dest)
	}
	switch codec := settings.Compression.Codec; {
	case err != nil:
		return nil, err
	case codec != "" && codec != model.NoCodec && !slices.Contains(format.Codecs, codec):
		return nil, fmt.Errorf("the %s format has no %s compression; --compress takes: %s",
			format.Name, codec, strings.Join(append(slices.Clone(format.Codecs), model.NoCodec), ", "))
	case settings.MaxError != 0 && !format.Lossy:
		return nil, fmt.Errorf("the %s format is always exact; leave out --max-error, or write a .tsar", format.Name)
	case settings.MaxShardSize != 0 && !format.Splits:
		return nil, fmt.Errorf("ztfs writes the %s format without shards; "+
			"leave out --max-shard-size, or write safetensors or GGUF", format.Name)
	}
	return format, nil
}

// CheckDest returns the format of a new container, or says why it cannot be written.
func (job Job) CheckDest() (*model.Format, error) {
	format, err := FormatFor(job.Dest, job.Settings)
	if err != nil || job.Delivered {
		return format, err
	}
	dest := filepath.Join(job.Dest, job.Folder)
	if !exists(filepath.Dir(dest)) {
		return nil, fmt.Errorf("%s cannot be written, since the folder %s does not exist; make that first",
			dest, filepath.Dir(dest))
	}
	if err := job.checkLink(dest); err != nil {
		return nil, err
	}
	if job.Folder != "" {
		return format, checkFolder(dest, job.Force)
	}
	if info, err := os.Stat(dest); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file, or end the name with / to write a model's folder", dest)
	}
	isDest := func(file *mmapio.File) bool { return paths.Same(file.Path(), dest) }
	if job.Source != nil && len(job.Source.LocalFiles) > 1 && slices.ContainsFunc(job.Source.LocalFiles, isDest) {
		return nil, fmt.Errorf("%s is one of the source's own files; name another", dest)
	}
	return format, checkNew(dest, job.Force)
}

// checkLink refuses a DEST that is a link to what the pack reads under another name.
func (job Job) checkLink(dest string) error {
	if !isLink(dest) {
		return nil
	}
	for _, input := range job.Inputs {
		leadsThere := paths.Same(dest, input.Path()) || paths.Same(dest, filepath.Dir(input.Path()))
		if leadsThere && !paths.Within(dest, input.Path()) {
			return fmt.Errorf("%s is a link to the source; remove the link, or name %s itself to replace that",
				dest, paths.Real(dest))
		}
	}
	return nil
}

// reads reports whether the pack takes tensors from the file at path.
func (job Job) reads(path string) bool {
	isPath := func(input *mmapio.File) bool { return paths.Same(input.Path(), path) }
	return !isLink(path) && slices.ContainsFunc(job.Inputs, isPath)
}

// checkEntry is checkNew for a name whose link is not followed, and whose folder may not exist yet.
func checkEntry(path string, force bool) error {
	switch {
	case firstMissing(path) != path:
		return nil
	case isLink(path) && force:
		return checkWritable(filepath.Dir(path))
	}
	return checkNew(path, force)
}

func checkNew(path string, force bool) error {
	if err := checkReplaceable(path); err != nil {
		return fmt.Errorf("%w; name another file", err)
	}
	if _, err := os.Lstat(path); err == nil && !force {
		return fmt.Errorf("%s exists; replace it with --force, or name another file", path)
	}
	return nil
}

func checkFolder(dir string, force bool) error {
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return checkNew(dir, false)
	case !info.IsDir():
		return fmt.Errorf("%s is a file; name another folder", dir)
	}
	entries, err := os.ReadDir(dir)
	occupied := slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		return !strings.HasSuffix(e.Name(), paths.StagingSuffix) && e.Name() != "lost+found"
	})
	if occupied && !force {
		return fmt.Errorf("%s is not empty; name a new folder, or replace the model in it with --force", dir)
	}
	return cmp.Or(err, checkWritable(dir))
}
