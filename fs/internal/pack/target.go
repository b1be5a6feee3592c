package pack

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"ztfs/formats"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
)

// blobName matches the files of Hugging Face's and Ollama's caches, which are named after their content.
var blobName = regexp.MustCompile(`^(sha256[-:][0-9a-f]{16,}|[0-9a-f]{40}|[0-9a-f]{64})$`)

// checkReplaceable says why path cannot be made, or replaced by a rename.
func checkReplaceable(path string) error {
	resolved := paths.Real(path)
	info, err := os.Stat(resolved)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case len(filepath.Base(resolved)) > staging.MaxFileName:
		return fmt.Errorf("the name of %s is too long to have a staging folder", path)
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case err == nil && blobName.MatchString(filepath.Base(resolved)):
		return fmt.Errorf("%s is a blob of a Hugging Face or Ollama cache, whose name is its hash", path)
	case err == nil && unix.Access(resolved, unix.W_OK) != nil:
		return fmt.Errorf("%s may not be written", path)
	}
	return checkWritable(filepath.Dir(resolved))
}

func checkWritable(dir string) error {
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("the folder %s cannot be written (%w)", dir, err)
	}
	return nil
}

// CheckOverSource says why a model cannot be packed over itself, if it cannot.
func CheckOverSource(source *formats.Opened) error {
	if !source.Format.Writable() {
		return fmt.Errorf("ztfs only reads the %s format", source.Format.Name)
	}
	if source.PartOf != "" {
		return fmt.Errorf("%s is only a part of %s, and the rest would no longer fit it", source.Path, source.PartOf)
	}
	for _, file := range source.LocalFiles {
		if err := checkReplaceable(file.Path()); err != nil {
			return err
		}
	}
	return CheckUnchanged(source)
}

// CheckUnchanged fails if a file of the model has been written to, replaced or removed since it was opened.
func CheckUnchanged(source *formats.Opened) error {
	for _, file := range source.LocalFiles {
		if now, err := os.Stat(file.Path()); err != nil || !os.SameFile(now, file.Info()) || file.Check() != nil {
			return fmt.Errorf("%s has changed since it was mounted", file.Path())
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}
