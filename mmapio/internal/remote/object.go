package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"ztfs/mmapio/internal/errkind"
)

// maxWhole is the largest file that is taken from a server that ignores ranges, as some do for text.
const maxWhole = 512 << 10

// Object is one version of a file on a server.
type Object struct {
	Site *Site
	Size int64
	// Version tells this content from the file's others. It is random if the file is Unversioned.
	Version     string
	Unversioned bool
	// Key names the content in the disk cache, among all servers. If it is empty, no other process reuses the content.
	Key    string
	Digest Digest
	// Location is a URL that serves ranges. Locate finds one if there is
	// none yet, and after a refusal, since a signature may have expired.
	Location atomic.Pointer[url.URL]
	Locate   func(context.Context) (*url.URL, error)

	pinned   validators
	locating singleflight.Group
}

var (
	errChanged = errkind.Mark(errkind.ErrChanged,
		errors.New("the file has changed on the server since ztfs opened it; open or mount it again"))
	errNoRanges = errkind.Mark(errors.ErrUnsupported,
		errors.New("the server does not serve ranges of bytes, so ztfs cannot read the file in place; "+
			"download it first"))
	errWebPage = errors.New("it is a web page (HTML), not a model; use the address of the file itself, " +
		"signed if it needs a login")
)

// Probe finds the present version of the file at address. It asks for one byte, since a URL
// that is signed for GET refuses HEAD. resource names the file among all servers.
func (s *Site) Probe(ctx context.Context, address *url.URL, resource string) (object *Object, err error) {
	for range blindTries { // A cache that lacks the file may ignore the range at first.
		err = s.Retry(ctx, func() error {
			object, err = s.probe(ctx, address, resource)
			return err
		})
		if !errors.Is(err, errNoRanges) {
			break
		}
	}
	return object, err
}

func (s *Site) probe(ctx context.Context, address *url.URL, resource string) (*Object, error) {
	o := &Object{Site: s, Locate: func(context.Context) (*url.URL, error) { return address, nil }}
	response, err := s.send(ctx, Request{URL: address, Header: rangeHeader(0, 1)})
	if StatusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		return o, nil // Only an empty file lacks a first byte.
	}
	if err != nil {
		return nil, err
	}
	defer discard(response)
	isWhole := response.StatusCode == http.StatusOK
	if isWhole && strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
		return nil, errWebPage
	}
	if _, _, o.Size, err = rangeOf(response); err != nil {
		return nil, err
	}
	if isWhole && o.Size > maxWhole {
		return nil, errNoRanges
	}
	var target *url.URL
	if response.Request.URL.String() != address.String() {
		target = response.Request.URL
	}
	o.Location.Store(response.Request.URL)
	o.Identify(resource, response.Header, target)
	return o, nil
}

// StatusOf returns the status of the [Refusal] in err, or 0.
func StatusOf(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

func rangeHeader(off, length int64) http.Header {
	return http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", off, off+length-1)}}
}

// compressed matches the values of Content-Encoding that change the bytes.
// Stores also repeat what an uploader put there, such as aws-chunked or utf-8.
var compressed = regexp.MustCompile(`(?i)\b(gzip|deflate|compress|br|zstd)\b`)

// rangeOf returns which bytes an answer holds, of a file of what size.
func rangeOf(response *http.Response) (start, end, size int64, err error) {
	encoding := compressed.FindString(strings.Join(response.Header.Values("Content-Encoding"), ","))
	if encoding != "" {
		return 0, 0, 0, fmt.Errorf("the server sends the file encoded as %q, which cannot be read by range; "+
			"download it first", encoding)
	}
	if response.StatusCode == http.StatusOK && response.ContentLength >= 0 {
		return 0, response.ContentLength, response.ContentLength, nil
	}
	_, err = fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &start, &end, &size)
	if err != nil || response.StatusCode != http.StatusPartialContent || start < 0 || end < start || size <= end {
		return 0, 0, 0, errNoRanges
	}
	return start, end + 1, size, nil
}

// fetch fills p with the bytes at off, and calls arrived with the count so far. A body that is cut is resumed.
func (o *Object) fetch(ctx context.Context, p []byte, off int64, arrived func(done int)) error {
	done := 0
	attempt := func(location *url.URL) (progress bool, err error) {
		body, length, err := o.request(ctx, location, off+int64(done), int64(len(p)-done))
		if err != nil {
			return false, err
		}
		defer body.Close()
		for end := done + int(length); done < end && err == nil; {
			var n int
			n, err = body.Read(p[done:end])
			if n > 0 {
				done, progress = done+n, true
				o.Site.fetched.Add(int64(n))
				arrived(done)
			}
		}
		switch {
		case done == len(p):
			return true, nil
		case err == nil || errors.Is(err, io.EOF):
			err = errkind.Mark(errkind.ErrTemporary,
				errors.New("the server sends less than it was asked for; try again later"))
		}
		return progress, err
	}
	for renewed := false; ; renewed = true {
		location, err := o.locate(ctx)
		if err != nil {
			return err
		}
		before := done
		err = o.Site.retry(ctx, func() (bool, error) { return attempt(location) })
		// Not every refusal is an expired signature, so a new URL that fares no better ends it.
		if StatusOf(err) == 0 || errors.Is(err, errkind.ErrTemporary) || renewed && done == before {
			return err
		}
		o.Location.CompareAndSwap(location, nil)
	}
}

// locate asks once for all parallel ranges. They share a failure too, so that their waits do not add up.
func (o *Object) locate(ctx context.Context) (*url.URL, error) {
	found, err, _ := o.locating.Do("", func() (any, error) {
		if known := o.Location.Load(); known != nil {
			return known, nil
		}
		location, err := o.Locate(ctx)
		if err == nil {
			o.Location.Store(location)
		}
		return location, err
	})
	return found.(*url.URL), err
}

// request returns a body that starts with the next bytes of this version at off, and how many of length it has.
func (o *Object) request(ctx context.Context, location *url.URL, off, length int64) (io.ReadCloser, int64, error) {
	header := rangeHeader(off, length)
	if isStrong(o.pinned.etag) {
		header.Set("If-Match", o.pinned.etag)
	}
	response, err := o.Site.send(ctx, Request{URL: location, Header: header})
	if status := StatusOf(err); status == http.StatusPreconditionFailed || status == http.StatusRequestedRangeNotSatisfiable {
		return nil, 0, errChanged
	}
	if err != nil {
		return nil, 0, err
	}
	start, end, size, err := rangeOf(response)
	switch {
	case err != nil:
	case size != o.Size || !o.pinned.match(response):
		err = errChanged
	case start > off || end <= off || off-start > maxWhole:
		err = errNoRanges
	default:
		_, err = io.CopyN(io.Discard, response.Body, off-start)
	}
	if errors.Is(err, errNoRanges) {
		err = errkind.Mark(errkind.ErrTemporary, err) // It has served a range before.
	}
	if err != nil {
		response.Body.Close()
		return nil, 0, err
	}
	if final := response.Request.URL; final.String() != location.String() {
		o.Location.CompareAndSwap(location, final) // Later ranges are spared the redirects.
	}
	return response.Body, min(end-off, length), nil
}
