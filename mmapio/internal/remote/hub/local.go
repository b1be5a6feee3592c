package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

// This file reads what huggingface_hub keeps on this machine: its settings, its token and its cache.

func endpointURL() (*url.URL, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(strings.TrimSpace(os.Getenv("HF_ENDPOINT")), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" {
		return nil, errors.New("HF_ENDPOINT is no web address; write it as https://HOST")
	}
	return endpoint, nil
}

func isOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

// folderOf returns the path in a variable, or else the fallback. It is absolute, since a daemon leaves its working directory.
func folderOf(variable string, fallback ...string) string {
	dir := cmp.Or(os.Getenv(variable), filepath.Join(fallback...))
	if rest, ok := strings.CutPrefix(dir, "~/"); ok {
		dir = filepath.Join(os.Getenv("HOME"), rest)
	}
	dir, _ = filepath.Abs(dir) // Without a working directory, nothing is found there.
	return dir
}

func home() string { return folderOf("HF_HOME", folderOf("XDG_CACHE_HOME", "~/.cache"), "huggingface") }

// readLine returns the text of a small file, or "" if there is none.
func readLine(path string) string {
	data, _ := os.ReadFile(path)
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return strings.TrimSpace(string(data))
}

func findToken() string {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return ""
	}
	return strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), readLine(folderOf("HF_TOKEN_PATH", home(), "token"))))
}

// snapshot is what the cache has of one commit. That may be any part of it.
type snapshot struct {
	address
	commit, dir string
}

func (a address) cacheDir() string {
	return filepath.Join(folderOf("HF_HUB_CACHE", home(), "hub"), a.kind+"--"+strings.ReplaceAll(a.id, "/", "--"))
}

// findSnapshot returns the commit that the revision was when it was last downloaded, if it was.
func findSnapshot(a address) (snapshot, bool) {
	commit := a.revision
	if !isCommit(commit) {
		commit = readLine(filepath.Join(a.cacheDir(), "refs", cmp.Or(a.revision, "main")))
	}
	s := a.at(commit)
	_, err := os.Stat(s.dir)
	return s, isCommit(s.commit) && err == nil
}

func (a address) at(commit string) snapshot {
	return snapshot{a, commit, filepath.Join(a.cacheDir(), "snapshots", commit)}
}

// copyOf returns the path of a whole copy of a file, or "".
func (s snapshot) copyOf(name string, size int64) string {
	file := filepath.Join(s.dir, name)
	if !fs.ValidPath(name) {
		return ""
	}
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() != size {
		return ""
	}
	return file
}

func (s snapshot) Address(name string) string { return s.of(name) }

// Pinned returns the address that names the same content for ever.
func (s snapshot) Pinned(name string) string { return address{s.kind, s.id, s.commit}.of(name) }

// object has the same version whether the file is fetched or found here.
func (s snapshot) object(size int64) *remote.Object {
	return &remote.Object{Size: size, Version: s.commit}
}

var errNotCached = errkind.Mark(fs.ErrNotExist,
	errors.New("it is not in the Hub's local cache, and ztfs is offline; download it, or connect and unset HF_HUB_OFFLINE"))

func (s snapshot) Stat(_ context.Context, name string) (remote.Entry, error) {
	file := filepath.Join(s.dir, name)
	info, err := os.Stat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return remote.Entry{}, errNotCached
	case err != nil:
		return remote.Entry{}, err
	case info.IsDir():
		return remote.Entry{Name: info.Name(), IsDir: true}, nil
	}
	return remote.Entry{Name: info.Name(), Object: s.object(info.Size()), Local: file}, nil
}

func (s snapshot) List(ctx context.Context, dir string) (entries []remote.Entry, err error) {
	found, err := os.ReadDir(filepath.Join(s.dir, dir))
	for _, item := range found {
		entry, err := s.Stat(ctx, path.Join(dir, item.Name()))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", item.Name(), err)
		}
		entries = append(entries, entry)
	}
	return entries, err
}
