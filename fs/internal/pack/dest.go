package pack

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
)

// NamesFolder reports whether dest, as the user typed it, asks for a model's folder.
func NamesFolder(dest string, settings staging.Settings) bool {
	return strings.HasSuffix(dest, "/") || settings.Partitions > 0
}

// Locate returns the absolute path beside which a pack to dest is staged, and sets
// settings.Folder. A folder that exists is staged within, since its parent may be
// read-only or on another disk.
func Locate(dest string, settings *staging.Settings) (string, error) {
	path, err := paths.Absolute(dest)
	if settings.Folder = ""; err != nil || !NamesFolder(dest, *settings) {
		return path, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		settings.Folder = ".."
		return StagedIn(path), nil
	}
	settings.Folder = "."
	return path, nil
}

// StagedIn returns the path beside which a pack into the existing folder dir is staged.
func StagedIn(dir string) string { return filepath.Join(dir, "model") }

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
		return nil, fmt.Errorf("ztfs writes the %s format without shards; leave out --max-shard-size, or write safetensors or GGUF", format.Name)
	}
	return format, nil
}

// CheckDest returns the format of a new container, or says why it cannot be written.
// dest is a result of [Locate], and source is nil if there is none.
func CheckDest(dest string, settings staging.Settings, source *formats.Opened) (*model.Format, error) {
	format, err := FormatFor(dest, settings)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Dir(dest)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s cannot be written, since the folder %s does not exist; make that first", dest, filepath.Dir(dest))
	}
	if settings.Folder != "" {
		return format, checkFolder(filepath.Join(dest, settings.Folder), settings.Force)
	}
	if info, err := os.Stat(dest); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file, or end the name with / to write a model's folder", dest)
	}
	if err := checkNew(dest, settings.Force); err != nil {
		return nil, err
	}
	if source != nil && len(source.LocalFiles) > 1 {
		for _, file := range source.LocalFiles {
			if paths.Same(file.Path(), dest) {
				return nil, fmt.Errorf("%s is one of the source's own files; name another", dest)
			}
		}
	}
	return format, nil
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

// addNew plans the files of a new model in dir. The first, by which it is opened, appears last.
func (p *Plan) addNew(dir string, outputs []model.Output, c *model.Model) {
	if p.job.Folder != "" || p.job.MaxShardSize > 0 {
		p.removeOutdated(dir, outputs)
	}
	for _, out := range slices.Concat(outputs[1:], outputs[:1]) {
		path := filepath.Join(dir, out.Name)
		if firstMissing(path) == path {
			if err := checkNew(path, p.job.Force); err != nil {
				p.findings.Problemf("%v", err)
			}
		}
		p.addOutput(path, out, c)
	}
}

// removeOutdated plans to remove what an earlier pack of the same name left, which a loader would take or mix in.
func (p *Plan) removeOutdated(dir string, outputs []model.Output) {
	entries, _ := os.ReadDir(dir) // A new folder has none.
	for _, entry := range entries {
		name := entry.Name()
		if formats.WholeName(name) != formats.WholeName(outputs[0].Name) ||
			slices.ContainsFunc(outputs, func(o model.Output) bool { return o.Name == name }) {
			continue
		}
		if err := checkNew(filepath.Join(dir, name), p.job.Force); err != nil {
			p.findings.Problemf("%v", err)
		}
		p.addFile(filepath.Join(dir, name), nil)
	}
}
