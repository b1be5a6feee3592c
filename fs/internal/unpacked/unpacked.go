// Package unpacked reads a container's tree from plain files on disk.
package unpacked

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/pack"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// Read returns the files in dir as changes to an empty container. It leaves out
// dest, the absolute path of the container that they are for, and hidden folders such as .git.
func Read(dir, dest string) (changes []listing.Change, err error) {
	if dir, err = paths.Absolute(dir); err != nil {
		return nil, err
	}
	dir, dest = paths.Real(dir), paths.Real(dest)
	err = filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(dir, file)
		switch {
		case err != nil:
			return err
		case name == "." && !entry.IsDir():
			return fmt.Errorf("%s is not a folder; to convert a container, use `ztfs convert`", dir)
		case entry.IsDir() && (file == dest+paths.StagingSuffix || file == pack.AsideIn(dir) || name != "." && strings.HasPrefix(name, ".")):
			return fs.SkipDir
		case entry.IsDir() || file == dest:
			return nil
		}
		data, err := regularFile(file)
		changes = append(changes, listing.Change{Path: filepath.ToSlash(name), Data: data})
		return err
	})
	if err == nil && len(changes) == 0 {
		err = fmt.Errorf("%s has no files to pack; `ztfs extract` shows what they look like", dir)
	}
	return changes, err
}

func regularFile(path string) (mmapio.Source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; remove it, or put a copy in its place", path)
	}
	return mmapio.OpenOnEachRead(path, info), nil
}
