package mmapio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"ztfs/internal/paths"
)

// Local is the [Store] of the folder at an absolute path. It follows symlinks, and its objects are of type [*File].
type Local string

// FindLocal returns the store of a path, and its name there. The store's root is /,
// since a file's model may begin with one of its siblings.
func FindLocal(source string) (store Store, name string, err error) {
	if source == "" {
		return nil, "", errors.New("the name of the model is empty")
	}
	path, err := paths.Absolute(source)
	return Local("/"), cmp.Or(strings.TrimPrefix(path, "/"), "."), err
}

// Address returns an absolute path, with its symlinks kept.
func (l Local) Address(name string) string { return filepath.Join(string(l), name) }

// Stat implements [Store].
func (l Local) Stat(ctx context.Context, name string) (Entry, error) {
	if err := ctx.Err(); err != nil {
		return Entry{}, err
	}
	return statLocal(l.Address(name))
}

func statLocal(path string) (Entry, error) {
	entry := Entry{Name: filepath.Base(path)}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return entry, fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	case info.IsDir():
		entry.IsDir = true
	case info.Mode().IsRegular():
		entry.Size, entry.info = info.Size(), info
	default:
		entry.Err = errors.New("it is not a regular file")
	}
	return entry, nil
}

// List implements [Store].
func (l Local) List(ctx context.Context, dir string) ([]Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	found, err := os.ReadDir(l.Address(dir))
	entries := make([]Entry, len(found))
	for i, item := range found {
		path := filepath.Join(l.Address(dir), item.Name())
		entry, err := statLocal(path)
		switch isLink := item.Type()&fs.ModeSymlink != 0; {
		case isLink && errors.Is(err, fs.ErrNotExist):
			entry.Err = errors.New("it is a link that leads nowhere")
		case err != nil:
			entry.Err = errors.Unwrap(err)
		case isLink && entry.IsDir && l.loops(dir, paths.Real(path)):
			entry.IsDir, entry.Err = false, errors.New("it is a link to a folder above it")
		}
		entries[i] = entry
	}
	return entries, err
}

// loops reports whether target holds a folder on the way to dir, so that a walk through it would not end.
func (l Local) loops(dir, target string) bool {
	for ; !paths.Within(target, paths.Real(l.Address(dir))); dir = filepath.Dir(dir) {
		if dir == "." {
			return false
		}
	}
	return true
}

// Open implements [Store].
func (l Local) Open(ctx context.Context, name string) (Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := Open(l.Address(name))
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Version implements [Object].
func (f *File) Version() string {
	return fmt.Sprintf("%d-%d-%d", f.info.Sys().(*syscall.Stat_t).Ino, f.Size(), f.info.ModTime().UnixNano())
}

// Confine returns a check that fails for a name that symlinks lead out of dir, since a
// cloned model could link to a private file. They may lead to where the model's own file,
// entry, does, or to the blobs of a Hugging Face cache. Only a local store has links.
func Confine(store Store, dir, entry string) func(name string) error {
	local, ok := store.(Local)
	if !ok {
		return func(string) error { return nil }
	}
	realDir, besideEntry := paths.Real(local.Address(dir)), filepath.Dir(paths.Real(local.Address(entry)))
	return func(name string) error {
		target, err := filepath.EvalSymlinks(local.Address(name))
		if err != nil || paths.Within(realDir, target) || filepath.Dir(target) == besideEntry || inCache(realDir, target) {
			return err
		}
		return fmt.Errorf("%q is a link that leads outside the model's folder, to %q; put the file itself there",
			strings.TrimPrefix(name, dir+"/"), target)
	}
}

// inCache reports whether target is among the blobs that a Hugging Face cache keeps above the snapshot.
func inCache(snapshot, target string) bool {
	for dir := filepath.Dir(snapshot); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if paths.Within(filepath.Join(dir, "blobs"), target) {
			return true
		}
	}
	return false
}
