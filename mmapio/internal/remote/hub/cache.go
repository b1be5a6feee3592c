package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

// snapshot is what huggingface_hub's cache has of one commit. That may be any part of it.
type snapshot struct {
	address
	// cache is the repository's folder there.
	commit, cache string
}

// findSnapshot returns the commit that the revision was when it was last downloaded, if it was.
func findSnapshot(a address) (snapshot, bool) {
	folder := a.kind + "--" + strings.ReplaceAll(a.id, "/", "--")
	s := snapshot{a, a.revision, filepath.Join(folderOf("HF_HUB_CACHE", home(), "hub"), folder)}
	if !isHash(s.commit) {
		s.commit = readLine(filepath.Join(s.cache, "refs", cmp.Or(a.revision, "main")))
	}
	_, err := os.Stat(s.pathOf("."))
	return s, isHash(s.commit) && err == nil
}

func (s snapshot) pathOf(name string) string {
	return filepath.Join(s.cache, "snapshots", s.commit, name)
}

// copyOf returns the path of a whole copy of a file, or "". Its blob may have come with another commit.
func (s snapshot) copyOf(name string, size int64, digest remote.Digest) string {
	for _, file := range []string{filepath.Join(s.cache, "blobs", digest.Hex), s.pathOf(name)} {
		info, err := os.Stat(file)
		if err == nil && fs.ValidPath(name) && info.Mode().IsRegular() && info.Size() == size {
			return file
		}
	}
	return ""
}

func (s snapshot) Address(name string) string { return s.of(name) }

// Pinned returns the address that names the same content for ever.
func (s snapshot) Pinned(name string) string { return address{s.kind, s.id, s.commit}.of(name) }

var errNotCached = errkind.Mark(fs.ErrNotExist,
	errors.New("it is not in the Hub's local cache, and ztfs is offline; download it, "+
		"or connect and unset HF_HUB_OFFLINE"))

func (s snapshot) Stat(_ context.Context, name string) (remote.Entry, error) {
	file := s.pathOf(name)
	info, err := os.Stat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return remote.Entry{}, errNotCached
	case err != nil:
		return remote.Entry{}, err
	case info.IsDir():
		return remote.Entry{Name: info.Name(), IsDir: true}, nil
	}
	blob, _ := os.Readlink(file) // A copy in a link's place has no digest.
	hash := filepath.Base(blob)
	object := &remote.Object{Size: info.Size(), Version: s.commit, Digest: digestOf(hash, info.Size() > maxGitFile)}
	return remote.Entry{Name: info.Name(), Object: object, Local: file}, nil
}

// maxGitFile is more than the Hub lets Git itself hold.
const maxGitFile = 64 << 20

func (s snapshot) List(ctx context.Context, dir string) (entries []remote.Entry, err error) {
	found, err := os.ReadDir(s.pathOf(dir))
	for _, item := range found {
		entry, err := s.Stat(ctx, path.Join(dir, item.Name()))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", item.Name(), err)
		}
		entries = append(entries, entry)
	}
	return entries, err
}

// standIn serves a snapshot while the Hub is away.
// It never takes a file that was not downloaded for one that does not exist.
type standIn struct {
	snapshot
	outage error
	// files are all that the commit has, or nil if huggingface_hub has not recorded them.
	files map[string]struct{}
}

func newStandIn(s snapshot, outage error) standIn {
	var tree struct {
		Version int `json:"format_version"`
		Files   map[string]struct{}
	}
	text, _ := os.ReadFile(filepath.Join(s.cache, "trees", s.commit+".json"))
	if json.Unmarshal(text, &tree) != nil || tree.Version != 1 {
		tree.Files = nil
	}
	outage = fmt.Errorf("%w; the Hub's local cache may lack files, so to use what it has, set HF_HUB_OFFLINE=1", outage)
	return standIn{s, outage, tree.Files}
}

// hasAll reports whether the snapshot is known to have all that the commit has at or below name.
func (s standIn) hasAll(name string) bool {
	for file := range s.files {
		if name != "." && file != name && !strings.HasPrefix(file, name+"/") {
			continue
		}
		if _, err := os.Stat(s.pathOf(file)); err != nil {
			return false
		}
	}
	return s.files != nil
}

func (s standIn) Stat(ctx context.Context, name string) (remote.Entry, error) {
	entry, err := s.snapshot.Stat(ctx, name)
	if !errors.Is(err, fs.ErrNotExist) {
		return entry, err
	}
	if _, err := os.Stat(filepath.Join(s.cache, ".no_exist", s.commit, name)); err == nil || s.hasAll(name) {
		return entry, fs.ErrNotExist
	}
	return entry, s.outage
}

func (s standIn) List(ctx context.Context, dir string) ([]remote.Entry, error) {
	if !s.hasAll(dir) {
		return nil, s.outage
	}
	return s.snapshot.List(ctx, dir)
}
