// Package unpacked moves a container's tree to and from plain files on disk.
package unpacked

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"ztfs/fs/internal/listing"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// Extract writes the files of tree into dir, which must be new or empty unless
// replace is set. Neither a name nor a symlink can lead it outside dir.
func Extract(tree listing.Dir, dir string, replace bool, progress func(done, total int64)) (files int, err error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 && !replace {
		return 0, fmt.Errorf("%s is not empty; name a new folder, or replace files in it with --force", dir)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return 0, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	names := walk(tree, ".")
	x := extraction{root: root, buffer: make([]byte, 1<<20), progress: progress}
	for _, name := range names {
		data, _ := tree.Find(name)
		x.total += data.Size()
	}
	for _, name := range names {
		data, _ := tree.Find(name)
		if err := x.write(name, data); err != nil {
			return 0, fmt.Errorf("extracting %s: %w", filepath.Join(dir, name), err)
		}
	}
	return len(names), nil
}

func walk(tree listing.Dir, dir string) (files []string) {
	for _, name := range tree.List(dir) {
		name = path.Join(dir, name)
		if data, _ := tree.Find(name); data == nil {
			files = append(files, walk(tree, name)...)
		} else {
			files = append(files, name)
		}
	}
	return files
}

type extraction struct {
	root        *os.Root
	buffer      []byte
	done, total int64
	progress    func(done, total int64)
}

// write leaves no partial file, and never writes through a link that is already there.
func (x *extraction) write(name string, data mmapio.Source) error {
	if err := x.root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	if err := x.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(io.MultiWriter(file, x), mmapio.NewReader(data), x.buffer)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, x.root.Remove(name))
	}
	return nil
}

// Write counts progress.
func (x *extraction) Write(p []byte) (int, error) {
	x.done += int64(len(p))
	x.progress(x.done, x.total)
	return len(p), nil
}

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
		case entry.IsDir() && (file == dest+paths.StagingSuffix || name != "." && strings.HasPrefix(name, ".")):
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
