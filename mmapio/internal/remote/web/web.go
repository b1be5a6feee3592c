// Package web finds files on a plain web server.
package web

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

// folder is the folder that holds the file at source. Its other files get the same
// query, since a signature may be good for a whole folder.
type folder struct {
	site   *remote.Site
	source *url.URL
	name   string
}

// Find returns the folder of the file at source, and the file's name there.
func Find(client *remote.Client, source string) (remote.Backend, string, error) {
	address, err := url.Parse(source)
	if err != nil || address.Host == "" || remote.HasUnescapedPassword(source) { // The error would show the query.
		return nil, "", errors.New("the web address is malformed; write it as https://HOST/PATH, " +
			"with % as %25, and in a password with / as %2F, ? as %3F and # as %23")
	}
	_, name := path.Split(address.Path)
	f := &folder{source: address, name: cmp.Or(name, ".")}
	f.site = client.Site(f, nil)
	return f, f.name, nil
}

func (f *folder) url(name string) *url.URL {
	if name == f.name {
		return f.source // A signature covers the path as it was spelled.
	}
	sibling := f.source.ResolveReference(&url.URL{Path: "./" + name})
	sibling.RawQuery = f.source.RawQuery
	return sibling
}

func (f *folder) Address(name string) string {
	u := f.url(name)
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

func (f *folder) Stat(ctx context.Context, name string) (remote.Entry, error) {
	if name == "." {
		return remote.Entry{IsDir: true}, nil
	}
	object, err := f.site.Probe(ctx, f.url(name), remote.Unsigned(f.url(name)))
	return remote.Entry{Object: object}, err
}

func (f *folder) List(context.Context, string) ([]remote.Entry, error) {
	return nil, errkind.Mark(errors.ErrUnsupported, errors.New("a web server cannot list a folder; name the model's file, or its index of shards"))
}

func (f *folder) Authorize(request *http.Request) error {
	remote.Login(request, f.source)
	return nil
}

func (f *folder) Explain(refusal *remote.Refusal) string { return refusal.Generic() }
