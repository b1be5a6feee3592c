package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"ztfs/mmapio/internal/errkind"
)

// Object is one version of a file on a server.
type Object struct {
	Site *Site
	Size int64
	// Version tells this content from the file's others.
	Version string
	// Key names the content in the disk cache, among all servers. If it is empty, no other process reuses the content.
	Key string
	// Locate returns a URL that serves ranges. That is kept until it is refused, as a signed one will be.
	Locate func(context.Context) (*url.URL, error)

	// etag and lastModified are what every answer must have, where they are not empty.
	etag, lastModified string

	mu       sync.Mutex // held while locating, so that parallel ranges ask once
	location *url.URL
}

var (
	errChanged = errkind.Mark(errkind.ErrChanged,
		errors.New("the file has changed on the server since ztfs opened it; open or mount it again"))
	errNoRanges = errkind.Mark(errors.ErrUnsupported,
		errors.New("the server does not serve ranges of bytes, so ztfs cannot read the file in place; download it first"))
	errWebPage = errors.New("it is a web page (HTML), not a model; use the address of the file itself, signed if it needs a login")
)

// Probe finds the present version of the file at address. It asks for one byte, since a URL
// that is signed for GET refuses HEAD. resource names the file among all servers.
func (s *Site) Probe(ctx context.Context, address *url.URL, resource string) (*Object, error) {
	o := &Object{Site: s, Locate: At(address)}
	var response *http.Response
	err := s.retry(ctx, func() (_ bool, err error) {
		response, err = s.send(ctx, Request{URL: address, Header: rangeHeader(0, 1)})
		return false, err
	})
	if StatusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		return o, nil // Only an empty file lacks a first byte.
	} else if err != nil {
		return nil, err
	}
	defer discard(response)
	if _, _, o.Size, err = rangeOf(response); err != nil || response.StatusCode == http.StatusOK && o.Size > 1 {
		if strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
			return nil, errWebPage
		}
		return nil, cmp.Or(err, errNoRanges)
	}
	o.location = response.Request.URL
	o.Identify(resource, response.Header)
	return o, nil
}

// At returns the [Object.Locate] of a file whose URL does not change.
func At(address *url.URL) func(context.Context) (*url.URL, error) {
	return func(context.Context) (*url.URL, error) { return address, nil }
}

// Identify pins the version that an answer's header describes.
func (o *Object) Identify(resource string, header http.Header) {
	// The servers behind one name may agree on a strong ETag and yet differ in their times.
	if o.etag = header.Get("ETag"); !isStrong(o.etag) {
		o.lastModified = header.Get("Last-Modified")
	}
	o.Version = cmp.Or(o.etag+o.lastModified, rand.Text())
	if isStrong(o.etag) || isSettled(header) {
		o.Key = resource + " " + o.Version
	}
}

func isStrong(etag string) bool { return etag != "" && !strings.HasPrefix(etag, "W/") }

// isSettled reports whether the second of the last change is over, so that another change would show in its time.
func isSettled(header http.Header) bool {
	modified, err := http.ParseTime(header.Get("Last-Modified"))
	now, dateErr := http.ParseTime(header.Get("Date"))
	if dateErr != nil {
		now = time.Now()
	}
	return err == nil && now.Sub(modified) >= time.Second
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

// rangeOf returns which bytes an answer holds, of a file of what size.
func rangeOf(response *http.Response) (start, end, size int64, err error) {
	if encoding := response.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return 0, 0, 0, fmt.Errorf("the server sends the file encoded as %.20q, which cannot be read by range; download it first", encoding)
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
			if n, err = body.Read(p[done:end]); n > 0 {
				done, progress = done+n, true
				o.Site.fetched.Add(int64(n))
				arrived(done)
			}
		}
		switch {
		case done == len(p):
			return true, nil
		case err == nil || errors.Is(err, io.EOF):
			err = errkind.Mark(errkind.ErrTemporary, errors.New("the server sends less than it was asked for; try again later"))
		}
		return progress, err
	}
	var refused *url.URL
	for {
		location, err := o.locate(ctx, refused)
		if err != nil {
			return err
		}
		before := done
		err = o.Site.retry(ctx, func() (bool, error) { return attempt(location) })
		// Not every refusal is an expired signature, so a new URL that fares no better ends it.
		if StatusOf(err) == 0 || errors.Is(err, errkind.ErrTemporary) || refused != nil && done == before {
			return err
		}
		refused = location
	}
}

func (o *Object) locate(ctx context.Context, refused *url.URL) (_ *url.URL, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.location == nil || o.location == refused {
		o.location, err = o.Locate(ctx)
	}
	return o.location, err
}

// request returns a body that starts with the next bytes of this version at off, and how many of length it has.
func (o *Object) request(ctx context.Context, location *url.URL, off, length int64) (io.ReadCloser, int64, error) {
	header := rangeHeader(off, length)
	if isStrong(o.etag) {
		header.Set("If-Match", o.etag)
	}
	response, err := o.Site.send(ctx, Request{URL: location, Header: header})
	if status := StatusOf(err); status == http.StatusPreconditionFailed || status == http.StatusRequestedRangeNotSatisfiable {
		return nil, 0, errChanged
	} else if err != nil {
		return nil, 0, err
	}
	differs := func(name, pinned string) bool {
		now := response.Header.Get(name)
		return pinned != "" && now != "" && strings.Trim(now, `"`) != strings.Trim(pinned, `"`)
	}
	start, end, size, err := rangeOf(response)
	switch {
	case err != nil:
	case size != o.Size || differs("ETag", o.etag) || differs("Last-Modified", o.lastModified):
		err = errChanged
	case start != off:
		err = errNoRanges
	}
	if err != nil {
		response.Body.Close()
		return nil, 0, err
	}
	o.follow(location, response.Request.URL)
	return response.Body, min(end-start, length), nil
}

// follow spares later ranges the redirects that led from one URL to another.
func (o *Object) follow(from, to *url.URL) {
	if from != to && o.mu.TryLock() { // Whoever holds the lock is finding a newer URL.
		defer o.mu.Unlock()
		if o.location == from {
			o.location = to
		}
	}
}
