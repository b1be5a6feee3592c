// Package locate decides which models a folder holds, and which of its other files come with one.
// docs/folders.md gives the rules to users, and rules.go ranks them.
package locate

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"ztfs/formats/model"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// Finder looks around a store. Each look may be a request to a server, so it remembers what it saw.
type Finder struct {
	Store mmapio.Store
	// Shallow says that the model shares its folder with others, in a library, so no subfolder belongs to it.
	Shallow bool

	ctx     context.Context
	formats Table
	lists   map[string][]mmapio.Entry
	// outage voids the whole search: a file that cannot be read just now must not give way to another model.
	outage error

	mu sync.Mutex
	// The file last peeked at stays open, since it is likely to be the model.
	peekedName string
	peeked     mmapio.Object
}

// NewFinder returns a finder, which the caller closes.
func NewFinder(ctx context.Context, store mmapio.Store, formats Table) *Finder {
	return &Finder{ctx: ctx, Store: store, formats: formats, lists: map[string][]mmapio.Entry{}}
}

// Close releases the file that was last looked at.
func (f *Finder) Close() { f.keep("", nil) }

// Open opens a file for the caller to close. It is safe for concurrent use.
func (f *Finder) Open(name string) (mmapio.Object, error) {
	f.mu.Lock()
	object := f.peeked
	if object == nil || f.peekedName != name {
		f.mu.Unlock()
		return f.Store.Open(f.ctx, name)
	}
	f.peeked = nil
	f.mu.Unlock()
	return object, nil
}

// keep holds object for the next Open.
func (f *Finder) keep(name string, object mmapio.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.peeked != nil {
		f.peeked.Close()
	}
	f.peekedName, f.peeked = name, object
}

// IsOutage reports a failure, as of a network, that says nothing about what the store holds.
func (f *Finder) IsOutage(err error) bool {
	return err != nil && (errors.Is(err, mmapio.ErrTemporary) || f.ctx.Err() != nil)
}

// noteOutage returns err, and records it if it is an outage.
func (f *Finder) noteOutage(err error) error {
	if f.outage == nil && f.IsOutage(err) {
		f.outage = err
	}
	return err
}

// peek returns a file's format, or for a failed download the format that it should have.
// The format is nil for any other file. The input is valid until the next peek.
func (f *Finder) peek(name string) (*model.Format, model.Input) {
	if f.outage != nil {
		return nil, model.Input{}
	}
	object, err := f.Open(name)
	if f.noteOutage(err) != nil {
		return nil, model.Input{}
	}
	f.keep(name, object)
	format, err := f.formats.Detect(object)
	if IsFailedDownload(f.noteOutage(err)) {
		format = f.formats.ByExtension(name)
	}
	return format, model.Input{Name: path.Base(name), Source: object}
}

// list returns what dir holds, except what ztfs, Git and download tools put there.
func (f *Finder) list(dir string) ([]mmapio.Entry, error) {
	if entries, known := f.lists[dir]; known || f.outage != nil {
		return entries, f.outage
	}
	entries, err := f.Store.List(f.ctx, dir)
	if err != nil {
		return nil, f.noteOutage(err)
	}
	f.lists[dir] = without(entries, func(e mmapio.Entry) bool {
		return strings.HasSuffix(e.Name, paths.StagingSuffix) || strings.HasPrefix(e.Name, ".ztfs") ||
			e.IsDir && (e.Name == ".git" || e.Name == ".cache" || strings.HasSuffix(e.Name, ".files"))
	})
	return f.lists[dir], nil
}

// fileNames returns the sorted names of the files in dir, or none if it cannot be listed.
func (f *Finder) fileNames(dir string) (names []string) {
	entries, _ := f.list(dir)
	for _, entry := range entries {
		if !entry.IsDir {
			names = append(names, entry.Name)
		}
	}
	return names
}

// subfolders omits hidden folders: a cache's .no_exist/ has empty files with the names of weights.
func (f *Finder) subfolders(dir string) (names []string) {
	entries, _ := f.list(dir)
	for _, entry := range entries {
		if entry.IsDir && entry.Name[0] != '.' {
			names = append(names, path.Join(dir, entry.Name))
		}
	}
	return names
}

// without is slices.DeleteFunc on a copy.
func without[T any](all []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), drop)
}
