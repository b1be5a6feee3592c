// Package tree is the directory tree of a mount, as plain Go: the container's
// files, .staging/ and the views. Paths are those of [listing.Dir].
package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"path"
	"strings"
	"time"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/overlay"
	"ztfs/mmapio"
)

// Access says which part of a tree takes writes.
type Access int

// The kinds of access.
const (
	ReadOnly  Access = iota // none
	Staged                  // .staging/
	ReadWrite               // the root too
)

func (a Access) String() string { return [...]string{"ro", "staging", "rw"}[a] }

// stagingDir lists the files that changed.
const stagingDir = ".staging"

// Config is what a tree is made from.
type Config struct {
	// Source is the model as it was opened, or nil for a new one.
	Source *formats.Opened
	// Steps is the model after the steps that flags asked for, and Base is its files.
	Steps   step.Chain
	Base    *listing.Listing
	Area    *overlay.Area // Base, with its changes
	Access  Access
	ModTime time.Time
	Log     *log.Logger
	// Allowed are the losses that the user accepts.
	Allowed model.Allowed
	// Shelf is set if the tree is a library, which has no model of its own.
	Shelf *Shelf
	// SpaceDir is a folder on the disk that changes go to.
	SpaceDir string
	// Contested, if set, reports whether the staging folder exists. Unless it is ours, no change can be made.
	Contested func() bool
}

// Kernel is told of the changes to a file that were not made through its node.
type Kernel interface {
	// Uncache drops the pages of a range, which reaches to the end if size is 0.
	Uncache(key Key, off, size int64)
	// Touch makes the file show its new time under the given names.
	Touch(key Key, names ...string)
}

// unmounted is the kernel of a tree that has none.
type unmounted struct{}

func (unmounted) Uncache(Key, int64, int64) {}
func (unmounted) Touch(Key, ...string)      {}

// Tree is safe for concurrent use.
type Tree struct {
	Config
	Kernel Kernel

	views  views
	drafts drafts
}

// New returns a tree.
func New(config Config) *Tree {
	return &Tree{
		Config: config,
		Kernel: unmounted{},
		drafts: drafts{files: map[*editableFile]bool{}},
		views:  views{opened: map[string]*viewFile{}, copied: map[string]bool{}, halves: map[string]*half{}},
	}
}

// AbsentError says why a path that looks right does not exist.
type AbsentError struct {
	Path  string
	Cause error
}

func (e *AbsentError) Error() string { return fmt.Sprintf("%s: %v", e.Path, e.Cause) }

// Is makes the error an [fs.ErrNotExist].
func (e *AbsentError) Is(target error) bool { return target == fs.ErrNotExist }

// absent explains a missing path, unless the cause may pass: then nobody knows whether the path exists.
func absent(path string, cause error) error {
	if !mmapio.Lasting(cause) {
		return fmt.Errorf("%s: %w", path, cause)
	}
	return &AbsentError{path, cause}
}

// Mirror returns the path in the root that a path in .staging/ stands for.
func (t *Tree) Mirror(name string) (string, bool) {
	first, rest, _ := strings.Cut(name, "/")
	if first != stagingDir || t.Access == ReadOnly {
		return name, false
	}
	return path.Clean(rest), true
}

// Lookup returns the file or folder at name.
func (t *Tree) Lookup(name string) (Node, error) {
	if t.Shelf != nil {
		return t.lookupInLibrary(name)
	}
	if InView(name) {
		return t.lookupView(name)
	}
	target, staged := t.Mirror(name)
	file, exists := t.Area.Lookup(target)
	changed := t.Access != ReadOnly && t.Area.Changed(target)
	if !exists || staged && file != nil && !changed {
		return Node{}, fs.ErrNotExist
	}
	node := Node{tree: t, Key: Key{path: name}, file: file}
	node.Volatile = staged && target != "." || changed
	node.writable = staged || t.Access == ReadWrite
	switch {
	case file == nil:
	case node.writable:
		node.Key, node.Data = Key{file: file.Info().ID}, file
	default:
		// Writes reach the file by another node, and the kernel caches this one's pages. So it shows one version.
		var info overlay.Info
		node.Data, info, node.version = file.Snapshot()
		node.Key = Key{file: info.ID, version: info.Version + 1, modTime: info.ModTime.UnixNano()}
	}
	return node, nil
}

// UntouchedNumber returns the [Attr.Number] of a listed name, if it is one of the
// container's own files in the root and has never changed. It costs far less than a lookup.
func (t *Tree) UntouchedNumber(name string) (number uint64, ok bool) {
	if t.Shelf != nil || name == "." || name == listing.FilesDir || strings.Contains(name, "/") {
		return 0, false
	}
	return t.Area.UntouchedNumber(name)
}

// File returns the data at a path as a person typed it, or says what to ask for instead.
func (t *Tree) File(name string) (mmapio.Source, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	node, err := t.Lookup(name)
	switch {
	case errors.As(err, new(*AbsentError)), err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case err == nil && node.Data == nil:
		return nil, fmt.Errorf("%q is a folder; name a file in it", name)
	case err == nil:
		if r, ok := node.Data.(*rebuilt); ok {
			return r.get()
		}
		return node.Data, nil
	}
	if _, err := t.Lookup(listing.Stem(name) + ".json"); err == nil {
		return nil, &AbsentError{name, fmt.Errorf("that is a tensor, not a file; ask for %s.bin or %[1]s.json", listing.Stem(name))}
	}
	return nil, &AbsentError{name, errors.New("no such file; `ztfs ls` lists the tensors, each of which has NAME.bin and NAME.json")}
}

// List returns the names in the folder at name. Like ZFS's .zfs, the views and
// .staging/ are left out, so that recursive tools never wander into them.
func (t *Tree) List(name string) ([]string, error) {
	if t.Shelf != nil {
		return t.listInLibrary(name)
	}
	if InView(name) {
		dir, rest, err := t.resolveView(name)
		if err != nil {
			return nil, err
		}
		return dir.List(rest), nil
	}
	if target, staged := t.Mirror(name); staged {
		return t.Area.ListChanged(target), nil
	}
	return t.Area.List(name), nil
}
