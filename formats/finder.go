package formats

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

// finder looks around a store while one model is found and opened. Each look
// may be a request to a server, so it remembers what it saw.
type finder struct {
	ctx   context.Context
	store mmapio.Store
	lists map[string][]mmapio.Entry

	mu sync.Mutex
	// The file last peeked at stays open, since it is likely to be the model.
	peekedName string
	peeked     mmapio.Object
}

func newFinder(ctx context.Context, store mmapio.Store) *finder {
	return &finder{ctx: ctx, store: store, lists: map[string][]mmapio.Entry{}}
}

// take opens a file for the caller to close.
func (f *finder) take(name string) (mmapio.Object, error) {
	f.mu.Lock()
	object := f.peeked
	if object == nil || f.peekedName != name {
		f.mu.Unlock()
		return f.store.Open(f.ctx, name)
	}
	f.peeked = nil
	f.mu.Unlock()
	return object, nil
}

// keep holds object for the next take. A nil one releases the last.
func (f *finder) keep(name string, object mmapio.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.peeked != nil {
		f.peeked.Close()
	}
	f.peekedName, f.peeked = name, object
}

// peek calls look with a file and its format, or for a failed download the
// format that it should have. The error is that of opening or detecting it.
func (f *finder) peek(name string, look func(*model.Format, model.Input)) error {
	object, err := f.take(name)
	if err != nil {
		return err
	}
	defer f.keep(name, object)
	format, err := detect(object)
	if errors.As(err, new(failedDownload)) {
		format = ownerOfExtension(name)
	}
	if format != nil {
		look(format, model.Input{Name: path.Base(name), Source: object})
	}
	return err
}

// list returns what dir holds, except what ztfs, Git and download tools put there.
func (f *finder) list(dir string) ([]mmapio.Entry, error) {
	if entries, known := f.lists[dir]; known {
		return entries, nil
	}
	entries, err := f.store.List(f.ctx, dir)
	if err != nil {
		return nil, err
	}
	f.lists[dir] = slices.DeleteFunc(slices.Clone(entries), func(e mmapio.Entry) bool {
		return strings.HasSuffix(e.Name, paths.StagingSuffix) || strings.HasPrefix(e.Name, ".ztfs") ||
			e.IsDir && (e.Name == ".git" || e.Name == ".cache" || strings.HasSuffix(e.Name, ".files"))
	})
	return f.lists[dir], nil
}

func (f *finder) listFiles(dir string) ([]mmapio.Entry, error) {
	entries, err := f.list(dir)
	return slices.DeleteFunc(slices.Clone(entries), func(e mmapio.Entry) bool { return e.IsDir }), err
}

// isPassing reports a failure, as of a network, that says nothing about what a store holds.
func isPassing(err error) bool {
	return errors.Is(err, mmapio.ErrTemporary) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

func namesOf(entries []mmapio.Entry) []string {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name
	}
	return names
}
