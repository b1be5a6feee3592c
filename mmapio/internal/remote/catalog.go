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

// Catalog remembers a backend's answers, so that each file keeps the version that was seen first.
type Catalog struct {
	Backend

	mu       sync.Mutex
	entries  map[string]Entry
	listings map[string][]Entry
	files    map[*Object]*File
}

// NewCatalog returns a catalog that has seen nothing yet.
func NewCatalog(backend Backend) *Catalog {
	return &Catalog{Backend: backend, entries: map[string]Entry{}, listings: map[string][]Entry{},
		files: map[*Object]*File{}}
}

// Stat describes a file or a folder.
func (c *Catalog) Stat(ctx context.Context, name string) (Entry, error) {
	c.mu.Lock()
	entry, known := c.entries[name]
	_, listed := c.listings[path.Dir(name)]
	c.mu.Unlock()
	switch {
	case known:
		return entry, nil
	case listed && name != ".", !fs.ValidPath(name):
		return Entry{}, fmt.Errorf("%s: %w", c.Address(name), fs.ErrNotExist)
	}
	entry, err := c.Backend.Stat(ctx, name)
	if err != nil {
		return Entry{}, fmt.Errorf("%s: %w", c.Address(name), err)
	}
	entry.Name = path.Base(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pin(name, entry), nil
}

func (c *Catalog) pin(name string, entry Entry) Entry {
	if _, known := c.entries[name]; !known {
		c.entries[name] = entry
	}
	return c.entries[name]
}

// List returns what a folder holds, by name.
func (c *Catalog) List(ctx context.Context, dir string) ([]Entry, error) {
	c.mu.Lock()
	entries, known := c.listings[dir]
	c.mu.Unlock()
	if known {
		return entries, nil
	}
	entries, err := c.Backend.List(ctx, dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Address(dir), err)
	}
	isFolder := map[string]bool{}
	for _, e := range entries {
		isFolder[e.Name] = isFolder[e.Name] || e.IsDir
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool {
		odd := !fs.ValidPath(e.Name) || e.Name == "." || strings.ContainsAny(e.Name, "/\x00")
		switch {
		case e.IsDir:
			return odd
		case isFolder[e.Name] && e.Object.Size == 0: // Some tools mark a folder so.
			return true
		case odd || isFolder[e.Name] || e.Object.Size < 0:
			e.Object.Site.Notify(fmt.Sprintf("%s lists %q (%d bytes), which is left out: "+
				"no file can have that name and size",
				c.Address(dir), e.Name, e.Object.Size))
			return true
		}
		return false
	})
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	entries = slices.CompactFunc(entries, func(a, b Entry) bool { return a.Name == b.Name })
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, entry := range entries {
		entries[i] = c.pin(path.Join(dir, entry.Name), entry)
	}
	c.listings[dir] = entries
	return entries, nil
}

// Open returns the reader of a file that Stat has described. All who open a file share what is fetched of it.
func (c *Catalog) Open(name string, o *Object) *File {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files[o] == nil {
		c.files[o] = newFile(o, c.Address(name))
	}
	return c.files[o]
}

// MaxPages bounds the pages of one listing.
const MaxPages = 1000

// ErrEndlessListing reports a listing of more than [MaxPages] pages.
var ErrEndlessListing = errors.New("its listing exceeds the limit of 1000 pages; name a file, or a smaller folder")
