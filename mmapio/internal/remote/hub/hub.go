// Package hub finds the files of a Hugging Face repository at one commit.
package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

type repository struct {
	snapshot
	site     *remote.Site
	endpoint *url.URL
	token    func() string
	listings listings
}

// Find returns the repository of a source that [Matches], and the source's name in it.
func Find(ctx context.Context, client *remote.Client, source string) (remote.Backend, string, error) {
	a, name, err := parse(source)
	if err != nil {
		return nil, "", err
	}
	cached, isCached := findSnapshot(a)
	if isOn("HF_HUB_OFFLINE") || isOn("TRANSFORMERS_OFFLINE") {
		if !isCached {
			return nil, "", fmt.Errorf("%s: %w", a.of(name), errNotCached)
		}
		return cached, name, nil
	}
	r := &repository{snapshot: cached, token: findToken(), listings: listings{folders: map[string][]item{}}}
	if r.endpoint, err = endpointURL(); err != nil {
		return nil, "", err
	}
	r.site = client.Site(r, nil)
	r.commit, err = r.findCommit(ctx, name)
	if errors.Is(err, errkind.ErrTemporary) && isCached {
		standIn := newStandIn(cached, err)
		if entry, err := standIn.Stat(ctx, name); err != nil || entry.IsDir && !standIn.hasAll(name) {
			return nil, "", fmt.Errorf("%s: %w", a.of(name), standIn.outage)
		}
		client.Notify(fmt.Sprintf("%s is read from the Hub's local cache, at commit %s: %v", a.of(name), cached.commit, err))
		return standIn, name, nil
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", a.of(name), err)
	}
	return r, name, nil
}

// findCommit asks for a file, which the Hub allows more often than a call of its API.
// The Hub names the commit even if the file is missing; a mirror may need one that is there.
func (r *repository) findCommit(ctx context.Context, name string) (string, error) {
	revision := cmp.Or(r.revision, "main")
	commitOf := func(name string) (string, error) {
		response, err := r.resolve(ctx, revision, name)
		if refusal, ok := errors.AsType[*remote.Refusal](err); ok && refusal.Status == http.StatusNotFound {
			return refusal.Header.Get("X-Repo-Commit"), err
		} else if err != nil {
			return "", err
		}
		return response.Header.Get("X-Repo-Commit"), nil
	}
	likely := name
	if name == "." {
		likely = "config.json"
	}
	commit, err := commitOf(likely)
	if !isHash(commit) && errors.Is(err, fs.ErrNotExist) {
		items, listErr := r.tree(ctx, revision, name, true)
		if errors.Is(listErr, errkind.ErrTemporary) { // Otherwise the first failure says more.
			return "", listErr
		}
		if i := slices.IndexFunc(items, func(i item) bool { return i.Type == "file" }); i >= 0 {
			commit, err = commitOf(items[i].Path)
		}
	}
	if isHash(commit) {
		return commit, nil
	}
	return "", cmp.Or(err, fmt.Errorf("%s names no commit, as the Hub does; check HF_ENDPOINT", r.endpoint.Host))
}

// url escapes the revision as one element.
func (r *repository) url(prefix, revision, name string) *url.URL {
	u := *r.endpoint
	u.Path, u.RawPath = u.Path+"/"+prefix+"/"+revision, u.EscapedPath()+"/"+prefix+"/"+url.PathEscape(revision)
	if name != "." {
		u.Path, u.RawPath = u.Path+"/"+name, u.RawPath+"/"+(&url.URL{Path: name}).EscapedPath()
	}
	return &u
}

// resolve returns the Hub's own answer about a file, which may be a redirect to where it is stored.
// It sends no range, which could be signed into the URL.
func (r *repository) resolve(ctx context.Context, revision, name string) (*http.Response, error) {
	response, _, err := r.site.Get(ctx, remote.Request{
		Method: http.MethodHead, URL: r.url(r.path()+"/resolve", revision, name),
		Stop: func(redirect *http.Response, next *url.URL) bool {
			return redirect.Header.Get("X-Linked-Size") != "" || !remote.SameOrigin(next, r.endpoint) && redirect.Header.Get("X-Repo-Commit") != ""
		},
	})
	return response, err
}

// digestOf returns none for a mirror's ETag that is no hash: another file can have the same.
func digestOf(hash string, isLarge bool) remote.Digest {
	if !isHash(hash) {
		return remote.Digest{}
	}
	return remote.Digest{Hex: hash, MayBeGit: !isLarge || len(hash) == 2*sha1.Size}
}

// file has one version whether it is fetched or found in the Hub's cache.
// All commits that have its content share a place in the disk cache.
func (r *repository) file(name string, size int64, digest remote.Digest) remote.Entry {
	o := &remote.Object{Site: r.site, Size: size, Version: r.commit, Digest: digest}
	o.Key = r.endpoint.Host + r.endpoint.Path + " " + cmp.Or(digest.Hex, r.Pinned(name))
	o.Locate = func(ctx context.Context) (*url.URL, error) {
		response, err := r.resolve(ctx, r.commit, name)
		switch {
		case err != nil:
			return nil, err
		case response.StatusCode >= 300:
			return response.Location()
		}
		return response.Request.URL, nil
	}
	return remote.Entry{Name: path.Base(name), Object: o, Local: r.copyOf(name, size, digest)}
}

func (r *repository) Stat(ctx context.Context, name string) (remote.Entry, error) {
	if name == "." {
		return remote.Entry{IsDir: true}, nil
	}
	response, err := r.resolve(ctx, r.commit, name)
	if errors.Is(err, fs.ErrNotExist) {
		entries, listErr := r.List(ctx, name)
		if len(entries) > 0 { // Git has no empty folders.
			return remote.Entry{IsDir: true}, nil
		}
		if errors.Is(listErr, errkind.ErrTemporary) {
			err = listErr
		}
	}
	if err != nil {
		return remote.Entry{}, err
	}
	header := response.Header
	hash := strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`)
	size, err := strconv.ParseInt(header.Get("X-Linked-Size"), 10, 64)
	if err != nil && response.StatusCode < 300 {
		size, err = response.ContentLength, nil
	}
	if err != nil || size < 0 {
		probed, err := r.site.Probe(ctx, response.Request.URL, "")
		if err != nil {
			return remote.Entry{}, err
		}
		size = probed.Size
	}
	return r.file(name, size, digestOf(hash, size > maxGitFile)), nil
}

func (r *repository) Authorize(request *http.Request) error {
	if !remote.SameOrigin(request.URL, r.endpoint) {
		return nil
	}
	token := r.token()
	if strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return errors.New("the Hub token holds a character that no token has; check HF_TOKEN, or run `hf auth login`")
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	remote.Login(request, r.endpoint) // As in huggingface_hub, a mirror's password wins over the token.
	return nil
}

func (r *repository) Explain(refusal *remote.Refusal) string {
	const logIn = "set HF_TOKEN or run `hf auth login`"
	switch code, status := refusal.Code, refusal.Status; {
	case refusal.Host != r.endpoint.Host && status < 500:
		return refusal.Describe("the Hub's storage refuses the file", "try again later")
	case strings.Contains(refusal.Message, "Invalid credentials"):
		return refusal.Describe("the Hub does not accept the token", "make a new one, and "+logIn)
	case code == "GatedRepo":
		return refusal.Describe("the repository is gated", fmt.Sprintf("ask for access at %s://%s/%s, and %s", r.endpoint.Scheme, r.endpoint.Host, r.path(), logIn))
	case code == "RevisionNotFound":
		return refusal.Describe("the repository has no such revision", "name a branch, tag or commit that it has")
	case code == "EntryNotFound":
		return refusal.Describe("the repository has no such file", "check the path")
	case code == "RepoNotFound", status == http.StatusUnauthorized:
		return refusal.Describe("the repository does not exist, or is private", "check its name, or for a private one "+logIn)
	case status == http.StatusForbidden:
		return refusal.Describe("access is denied", "check the name, and "+logIn+" with a token that may read the repository")
	case status == http.StatusTooManyRequests && r.token() == "":
		return refusal.Describe("there were too many requests", "for a higher limit, "+logIn)
	}
	return refusal.Generic()
}
