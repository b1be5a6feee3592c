package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
)

// Backend finds the files of one repository, bucket or folder of a web server. Names are those of [io/fs].
type Backend interface {
	Stat(ctx context.Context, name string) (Entry, error)
	// List may return [errors.ErrUnsupported].
	List(ctx context.Context, dir string) ([]Entry, error)
	// Address holds no secret.
	Address(name string) string
}

// Entry is a folder, or a file with an Object or a Local copy.
type Entry struct {
	// Name is the last element of its path.
	Name   string
	IsDir  bool
	Object *Object
	// Local is the path of a whole copy on this machine, if there is one.
	Local string
}

// Store remembers a backend's answers, so that each file keeps the version that was seen first.
type Store struct {
	Backend

	mu       sync.Mutex
	entries  map[string]Entry
	listings map[string][]Entry
	files    map[*Object]*File
}

// NewStore returns a store that has seen nothing yet.
func NewStore(backend Backend) *Store {
	return &Store{Backend: backend, entries: map[string]Entry{}, listings: map[string][]Entry{}, files: map[*Object]*File{}}
}

// Stat describes a file or a folder.
func (s *Store) Stat(ctx context.Context, name string) (Entry, error) {
	s.mu.Lock()
	entry, known := s.entries[name]
	_, listed := s.listings[path.Dir(name)]
	s.mu.Unlock()
	switch {
	case known:
		return entry, nil
	case listed && name != ".", !fs.ValidPath(name):
		return Entry{}, fmt.Errorf("%s: %w", s.Address(name), fs.ErrNotExist)
	}
	entry, err := s.Backend.Stat(ctx, name)
	if err != nil {
		return Entry{}, fmt.Errorf("%s: %w", s.Address(name), err)
	}
	entry.Name = path.Base(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pin(name, entry), nil
}

func (s *Store) pin(name string, entry Entry) Entry {
	if _, known := s.entries[name]; !known {
		s.entries[name] = entry
	}
	return s.entries[name]
}

// List returns what a folder holds, by name.
func (s *Store) List(ctx context.Context, dir string) ([]Entry, error) {
	s.mu.Lock()
	entries, known := s.listings[dir]
	s.mu.Unlock()
	if known {
		return entries, nil
	}
	entries, err := s.Backend.List(ctx, dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Address(dir), err)
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool {
		odd := !fs.ValidPath(e.Name) || e.Name == "." || strings.ContainsAny(e.Name, "/\x00") || !e.IsDir && e.Object.Size < 0
		if odd && !e.IsDir {
			e.Object.Site.Notify(fmt.Sprintf("%s lists %q (%d bytes), which is left out: no file can have that name and size", s.Address(dir), e.Name, e.Object.Size))
		}
		return odd
	})
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	entries = slices.CompactFunc(entries, func(a, b Entry) bool { return a.Name == b.Name })
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, entry := range entries {
		entries[i] = s.pin(path.Join(dir, entry.Name), entry)
	}
	s.listings[dir] = entries
	return entries, nil
}

// Open returns the reader of a file that Stat has described. All who open a file share what is fetched of it.
func (s *Store) Open(name string, o *Object) *File {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files[o] == nil {
		s.files[o] = newFile(o, s.Address(name))
	}
	return s.files[o]
}

// MaxPages bounds the pages of one listing.
const MaxPages = 1000

// ErrEndlessListing reports a listing of more than [MaxPages] pages.
var ErrEndlessListing = errors.New("its listing exceeds the limit of 1000 pages; name a file, or a smaller folder")
