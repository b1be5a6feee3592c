package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"sync"

	"ztfs/mmapio/internal/remote"
)

// maxTree is the most that is listed of a folder with all that lies below it.
const maxTree = 20_000

var (
	nextPage     = regexp.MustCompile(`<([^>]*)>\s*;\s*rel="?next`)
	errLargeTree = errors.New("the folder is too large to list with its subfolders")
)

// item is an entry of the Hub's tree.
type item struct {
	Type, Path string
	blob
	// LFS describes the content of a large file, where the item's own fields may describe its pointer.
	LFS *blob
}

type blob struct {
	OID  string
	Size int64
}

func (i item) isDir() bool { return i.Type == "directory" }

// listings keeps what came of the subfolders with a folder, since the Hub allows few calls of its API.
type listings struct {
	mu      sync.Mutex
	folders map[string][]item
	// tooLarge says that the repository is listed one folder at a time.
	tooLarge bool
}

func (r *repository) tree(ctx context.Context, revision, dir string, recursive bool) (all []item, _ error) {
	page := r.url("api/"+r.kind+"/"+r.id+"/tree", revision, dir)
	if recursive {
		page.RawQuery = "recursive=true"
	}
	for range remote.MaxPages {
		response, body, err := r.site.Get(ctx, remote.Request{URL: page})
		if err != nil {
			return nil, err
		}
		var items []item
		if json.Unmarshal(body, &items) != nil {
			return nil, fmt.Errorf("%s does not list files as the Hub does; check HF_ENDPOINT, "+
				"or name the model's file", r.endpoint.Host)
		}
		all = append(all, items...)
		link := nextPage.FindStringSubmatch(strings.Join(response.Header.Values("Link"), ","))
		if link == nil {
			return all, nil
		}
		if recursive && len(all) >= maxTree {
			return all, errLargeTree
		}
		if page, err = response.Request.URL.Parse(link[1]); err != nil {
			return nil, fmt.Errorf("%s links to a malformed page of its listing; check HF_ENDPOINT", r.endpoint.Host)
		}
	}
	return nil, remote.ErrEndlessListing
}

func (r *repository) itemsOf(ctx context.Context, dir string) ([]item, error) {
	l := &r.listings
	l.mu.Lock()
	defer l.mu.Unlock()
	if items, known := l.folders[dir]; known {
		return items, nil
	}
	items, err := r.tree(ctx, r.commit, dir, !l.tooLarge)
	if errors.Is(err, errLargeTree) {
		l.tooLarge = true
		items, err = r.tree(ctx, r.commit, dir, false)
	}
	if err != nil {
		return nil, err
	}
	// Git has no empty folders, so one of which nothing came is asked for later: a mirror may not recurse.
	subfolders := map[string]bool{}
	for _, i := range items {
		subfolders[i.Path] = i.isDir()
		delete(l.folders, i.Path)
	}
	for _, i := range items {
		parent := path.Dir(i.Path)
		if !subfolders[parent] {
			parent = dir
		}
		l.folders[parent] = append(l.folders[parent], i)
	}
	return l.folders[dir], nil
}

func (r *repository) List(ctx context.Context, dir string) (entries []remote.Entry, err error) {
	items, err := r.itemsOf(ctx, dir)
	for _, i := range items {
		entry := remote.Entry{IsDir: true}
		if !i.isDir() {
			content := cmp.Or(i.LFS, &i.blob)
			entry = r.file(i.Path, content.Size, digestOf(content.OID, i.LFS != nil))
		}
		entry.Name = strings.TrimPrefix(i.Path, dir+"/")
		entries = append(entries, entry)
	}
	return entries, err
}
