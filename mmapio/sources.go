package mmapio

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

// Sources is a [Store] of the given files, by their names. It lists only those at its top.
type Sources map[string]Source

// Stat implements [Store].
func (s Sources) Stat(_ context.Context, name string) (Entry, error) {
	if s[name] == nil {
		return Entry{}, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return Entry{Name: name, Size: s[name].Size()}, nil
}

// List implements [Store].
func (s Sources) List(_ context.Context, dir string) (entries []Entry, _ error) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if dir == "." && !strings.Contains(name, "/") {
			entries = append(entries, Entry{Name: name, Size: s[name].Size()})
		}
	}
	return entries, nil
}

// Open implements [Store].
func (s Sources) Open(ctx context.Context, name string) (Object, error) {
	if _, err := s.Stat(ctx, name); err != nil {
		return nil, err
	}
	return givenObject{s[name]}, nil
}

// Address implements [Store].
func (Sources) Address(name string) string { return name }

type givenObject struct{ Source }

func (givenObject) Close() error                      { return nil }
func (givenObject) Version() string                   { return "" }
func (o givenObject) Locate(off int64) (Extent, bool) { return Locate(o.Source, off) }
