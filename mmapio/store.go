package mmapio

import (
	"context"
	"io"
)

// Store is a tree of files: a local folder, a repository, a bucket. Names are
// relative to its root, with slashes, and "." is the root. The error for a missing
// name is [io/fs.ErrNotExist]. A store is safe for concurrent use.
type Store interface {
	// Stat describes one file or folder.
	Stat(ctx context.Context, name string) (Entry, error)
	// List returns what a folder holds, sorted by name. A store that cannot
	// list, as a web server cannot, returns [errors.ErrUnsupported].
	List(ctx context.Context, dir string) ([]Entry, error)
	// Open returns the present version of a file. Its reads fail once ctx has ended.
	Open(ctx context.Context, name string) (Object, error)
	// Address returns what a user would type for name. It holds no secret.
	Address(name string) string
}

// Entry describes a file or a folder of a [Store].
type Entry struct {
	// Name is the last element of its path.
	Name  string
	IsDir bool
	Size  int64
}

// Object is one version of a file. A read that cannot be served from that version fails with [ErrChanged].
type Object interface {
	Source
	io.Closer
	// Version differs between any two contents that the file has had.
	Version() string
}
