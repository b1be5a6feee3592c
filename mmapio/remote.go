package mmapio

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"ztfs/mmapio/internal/remote"
)

// SameVersion reports whether a remote file is as it was recorded. Earlier releases recorded less of a version.
func SameVersion(recorded, now string) bool {
	first, _, _ := strings.Cut(now, VersionSeparator)
	return recorded == now || recorded == first
}

// VersionSeparator comes before whatever is added to a remote file's version.
const VersionSeparator = remote.VersionSeparator

// remoteFiles is the [Store] of a repository, a bucket or a web server.
type remoteFiles struct {
	catalog *remote.Catalog
	options NetworkOptions
}

func (s remoteFiles) Address(name string) string { return s.catalog.Address(name) }

// Pinned returns an address of name that leads to the same content later on, if
// the store has such addresses, as the Hub has commits. Otherwise it is the usual address.
func Pinned(store Store, name string) string {
	if s, ok := store.(remoteFiles); ok {
		if backend, ok := s.catalog.Backend.(interface{ Pinned(string) string }); ok {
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

func (s remoteFiles) Stat(ctx context.Context, name string) (Entry, error) {
	entry, err := s.catalog.Stat(ctx, name)
	return fromRemote(entry), err
}

func (s remoteFiles) List(ctx context.Context, dir string) (entries []Entry, err error) {
	found, err := s.catalog.List(ctx, dir)
	for _, entry := range found {
		entries = append(entries, fromRemote(entry))
	}
	return entries, err
}

func (s remoteFiles) Open(ctx context.Context, name string) (Object, error) {
	entry, err := s.catalog.Stat(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case entry.IsDir:
		return nil, fmt.Errorf("%s is a folder, not a file", s.Address(name))
	case entry.Local != "":
		return s.openCopy(entry)
	case entry.Object.Unversioned && entry.Object.Size > 0 && s.options.Unversioned != nil:
		if err := s.options.Unversioned(s.Address(name)); err != nil {
			return nil, err
		}
	}
	return remoteObject{remoteRange{ctx, s.catalog.Open(name, entry.Object).Whole()}, entry.Object.Version}, nil
}

// openCopy opens a remote file that another program has downloaded.
func (s remoteFiles) openCopy(entry remote.Entry) (Object, error) {
	file, err := Open(entry.Local)
	if err != nil {
		return nil, err
	}
	plain := localCopy{file, entry.Object.Version}
	checker := remote.NewChecker(entry.Object.Digest, file.Size(), func() string {
		return "remove this copy, or download it again with `hf download --force-download`"
	})
	if checker == nil || s.options.TrustCopies {
		return plain, nil
	}
	return checkedCopy{plain, checker, entry.Local}, nil
}

type localCopy struct {
	*File
	version string
}

func (c localCopy) Version() string { return c.version }

// checkedCopy is no plain range of a file, so that all its bytes pass the checker.
type checkedCopy struct {
	Object
	checker *remote.Checker
	path    string
}

func (c checkedCopy) ReadAt(p []byte, off int64) (int, error) {
	n, err := c.Object.ReadAt(p, off)
	reread := func(p []byte, off, _ int64) error { return ReadFull(c.Object, p, off) }
	if damage := c.checker.Saw(p[:n], off, reread); damage != nil {
		return 0, fmt.Errorf("%s: %w", c.path, damage)
	}
	return n, err
}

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
	case errors.Is(err, ErrChanged), errors.Is(err, ErrCorrupt):
		return 0, err
	default:
		return 0, Mark(ErrTemporary, err) // Even a refusal is no fault of the data.
	}
}

// linkRemote lets a reader of one piece of a [Join] be fetched for from the next pieces, wherever those lie.
func linkRemote(pieces []Source, certain bool) {
	var ranges []remote.Range
	var places []int
	for i, piece := range pieces {
		switch piece := Unchecked(piece).(type) {
		case fetched:
			ranges, places = append(ranges, piece.remote().bounds), append(places, i)
		case *derived:
			ranges, places = append(ranges, piece.inputs[0]), append(places, i)
		}
	}
	remote.Link(ranges, certain)
	for i, place := range places {
		var linked Source
		switch piece := Unchecked(pieces[place]).(type) {
		case fetched:
			linked = remoteRange{piece.remote().ctx, ranges[i]}
		case *derived:
			linked = &derived{piece.Source, append(ranges[i:i+1:i+1], piece.inputs[1:]...), true}
		}
		if c, ok := pieces[place].(checked); ok {
			linked = checked{linked, c.offset, c.check}
		}
		pieces[place] = linked
	}
}

// InTurn returns the sources for a reader of all of them, one after another.
// What is remote in them is fetched at full speed from the start, and ahead from each into the next.
func InTurn(sources []Source) []Source {
	var pieces []Source
	for _, src := range sources {
		if j, ok := src.(*joined); ok {
			pieces = append(pieces, j.pieces...)
		} else {
			pieces = append(pieces, src)
		}
	}
	linkRemote(pieces, true)
	linked := make([]Source, len(sources))
	for i, src := range sources {
		if j, ok := src.(*joined); ok {
			linked[i] = &joined{pieces: pieces[:len(j.pieces)], starts: j.starts, size: j.size}
			pieces = pieces[len(j.pieces):]
		} else {
			linked[i], pieces = pieces[0], pieces[1:]
		}
	}
	return linked
}

// Prefetch says that the sources are about to be read, in this order. Those that are plain
// ranges of remote files are then fetched in parallel, and neighbours in one request.
func Prefetch(sources ...Source) {
	var ranges []remote.Range
	for _, src := range sources {
		if f, ok := Unchecked(src).(fetched); ok {
			ranges = append(ranges, f.remote().bounds)
		}
	}
	remote.Prefetch(ranges)
}

// IsFetched reports whether src is a plain range of a remote file, so that each scattered read costs a request.
func IsFetched(src Source) bool {
	_, ok := Unchecked(src).(fetched)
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
