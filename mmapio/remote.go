package mmapio

import (
	"context"
	"errors"
	"fmt"

	"ztfs/mmapio/internal/remote"
)

// remoteStore is the [Store] of a repository, a bucket or a web server.
type remoteStore struct{ store *remote.Store }

func (s remoteStore) Address(name string) string { return s.store.Address(name) }

// Pinned returns an address of name that leads to the same content later on, if
// the store has such addresses, as the Hub has commits. Otherwise it is the usual address.
func Pinned(store Store, name string) string {
	if s, ok := store.(remoteStore); ok {
		if backend, ok := s.store.Backend.(interface{ Pinned(string) string }); ok {
			return backend.Pinned(name)
		}
	}
	return store.Address(name)
}

func fromRemote(entry remote.Entry) Entry {
	if entry.Object == nil {
		return Entry{Name: entry.Name, IsDir: entry.IsDir}
	}
	return Entry{Name: entry.Name, Size: entry.Object.Size}
}

func (s remoteStore) Stat(ctx context.Context, name string) (Entry, error) {
	entry, err := s.store.Stat(ctx, name)
	return fromRemote(entry), err
}

func (s remoteStore) List(ctx context.Context, dir string) (entries []Entry, err error) {
	found, err := s.store.List(ctx, dir)
	for _, entry := range found {
		entries = append(entries, fromRemote(entry))
	}
	return entries, err
}

func (s remoteStore) Open(ctx context.Context, name string) (Object, error) {
	entry, err := s.store.Stat(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case entry.IsDir:
		return nil, fmt.Errorf("%s is a folder, not a file", s.Address(name))
	case entry.Local != "":
		file, err := Open(entry.Local)
		if err != nil {
			return nil, err
		}
		return localCopy{file, entry.Object.Version}, nil
	}
	return remoteObject{remoteRange{ctx, s.store.Open(name, entry.Object).Whole()}, entry.Object.Version}, nil
}

// localCopy is a remote file that another program has downloaded.
type localCopy struct {
	*File
	version string
}

func (c localCopy) Version() string { return c.version }

type remoteObject struct {
	remoteRange
	version string
}

func (o remoteObject) Version() string { return o.version }
func (remoteObject) Close() error      { return nil }

// remoteRange is a [Slice] that keeps its bounds where the prefetcher sees them.
type remoteRange struct {
	ctx    context.Context
	bounds remote.Range
}

// fetched is a source that is a plain range of a remote file.
type fetched interface{ remote() remoteRange }

func (r remoteRange) remote() remoteRange { return r }

func (r remoteRange) slice(off, length int64) Source {
	return remoteRange{r.ctx, r.bounds.Slice(off, length)}
}

func (r remoteRange) Size() int64 { return r.bounds.Size() }

func (r remoteRange) ReadAt(p []byte, off int64) (int, error) {
	p, end := Clip(p, off, r.Size())
	switch err := r.bounds.Fill(r.ctx, p, off); {
	case err == nil:
		return len(p), end
	case errors.Is(err, ErrChanged):
		return 0, err
	default:
		return 0, Mark(ErrTemporary, err) // Even a refusal is no fault of the data.
	}
}

// boundsOf returns the remote ranges among sources, and their places there.
func boundsOf(sources []Source) (ranges []remote.Range, places []int) {
	for i, src := range sources {
		if f, ok := src.(fetched); ok {
			ranges, places = append(ranges, f.remote().bounds), append(places, i)
		}
	}
	return ranges, places
}

// linkRemote lets a reader of one piece of a [Join] be fetched for from the next pieces, wherever those lie.
func linkRemote(pieces []Source) {
	ranges, places := boundsOf(pieces)
	remote.Link(ranges)
	for i, place := range places {
		pieces[place] = remoteRange{pieces[place].(fetched).remote().ctx, ranges[i]}
	}
}

// Prefetch says that the sources are about to be read, in this order. Those that are plain
// ranges of remote files are then fetched in parallel, and neighbours in one request.
func Prefetch(sources ...Source) {
	ranges, _ := boundsOf(sources)
	remote.Prefetch(ranges)
}

// IsFetched reports whether src is a plain range of a remote file, so that each scattered read costs a request.
func IsFetched(src Source) bool {
	_, ok := src.(fetched)
	return ok
}

// Defer returns a source of the given size that is found at its first read. Its
// slices become slices of what is found, so a remote range still knows its bounds.
func Defer(size int64, find func() (Source, error)) Source { return &deferred{size, Once(find)} }

type deferred struct {
	size int64
	find func() (Source, error)
}

func (d *deferred) Size() int64 { return d.size }

func (d *deferred) ReadAt(p []byte, off int64) (int, error) {
	src, err := d.find()
	if err != nil {
		return 0, err
	}
	return src.ReadAt(p, off)
}

func (d *deferred) slice(off, length int64) Source {
	return Defer(length, func() (Source, error) {
		src, err := d.find()
		if err != nil {
			return nil, err
		}
		return Slice(src, off, length), nil
	})
}
