package mmapio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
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
	// Open returns the present version of a local file, and of a remote one the version
	// that the store saw first. Reads that would wait fail once ctx has ended.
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
	// Err is set if the name leads to neither a file nor a folder, as a dangling link does.
	Err error

	info fs.FileInfo // of a local file
}

// Info describes a local file. It is nil for any other.
func (e Entry) Info() fs.FileInfo { return e.info }

// Object is one version of a file. A read that cannot be served from that version fails with [ErrChanged].
type Object interface {
	Source
	io.Closer
	// Version differs between any two contents that the file has had.
	Version() string
}

// OpenLater returns the file that entry describes, without opening it until it is read.
// A local file keeps no descriptor. Call release once no read is in progress.
func OpenLater(ctx context.Context, store Store, name string, entry Entry) (data Source, release func() error) {
	if entry.info != nil {
		return OpenOnEachRead(store.Address(name), entry.info), func() error { return nil }
	}
	later := &laterObject{open: func() (Object, error) {
		object, err := store.Open(ctx, name)
		if err == nil && object.Size() != entry.Size {
			return nil, errors.Join(fmt.Errorf("%s: %w", store.Address(name), ErrChanged), object.Close())
		}
		return object, err
	}}
	return Func(entry.Size, later.fill), later.release
}

// laterObject keeps no failure, so a read may try again.
type laterObject struct {
	open   func() (Object, error)
	mu     sync.Mutex
	object Object
}

func (l *laterObject) fill(p []byte, off int64) (err error) {
	l.mu.Lock()
	if l.object == nil {
		l.object, err = l.open()
	}
	object := l.object
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return ReadFull(object, p, off)
}

func (l *laterObject) release() error {
	if l.object == nil {
		return nil
	}
	return l.object.Close()
}
