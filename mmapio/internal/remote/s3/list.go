package s3

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

const pageLength = 1000

// page is a part of a listing. Keys are asked for in URL encoding, since XML cannot hold all characters.
type page struct {
	objects   []types.Object
	prefixes  []types.CommonPrefix
	encoding  types.EncodingType
	truncated bool
	next      string
}

func (p page) decode(key *string) string {
	text := aws.ToString(key)
	if decoded, err := url.QueryUnescape(text); err == nil && p.encoding == types.EncodingTypeUrl {
		return decoded
	}
	return text
}

// pager returns up to most entries, from where an earlier page said the next starts.
type pager func(ctx context.Context, prefix, from string, most int32) (page, error)

func (f *Folder) listPage(ctx context.Context, prefix, token string, most int32) (p page, err error) {
	input := &s3.ListObjectsV2Input{
		Bucket: &f.bucket, Prefix: &prefix, Delimiter: new("/"), MaxKeys: &most, EncodingType: types.EncodingTypeUrl,
	}
	if token != "" {
		input.ContinuationToken = &token
	}
	err = f.call(ctx, func(client *s3.Client) error {
		out, err := client.ListObjectsV2(ctx, input)
		if err == nil {
			p = page{objects: out.Contents, prefixes: out.CommonPrefixes, encoding: out.EncodingType}
			p.truncated, p.next = aws.ToBool(out.IsTruncated), aws.ToString(out.NextContinuationToken)
		}
		return err
	})
	return p, err
}

// listPageV1 is for stores that have only the first version of the call.
func (f *Folder) listPageV1(ctx context.Context, prefix, marker string, most int32) (p page, err error) {
	input := &s3.ListObjectsInput{
		Bucket: &f.bucket, Prefix: &prefix, Delimiter: new("/"), MaxKeys: &most, EncodingType: types.EncodingTypeUrl,
		Marker: &marker,
	}
	err = f.call(ctx, func(client *s3.Client) error {
		out, err := client.ListObjects(ctx, input)
		if err != nil {
			return err
		}
		p = page{objects: out.Contents, prefixes: out.CommonPrefixes, encoding: out.EncodingType}
		p.truncated = aws.ToBool(out.IsTruncated)
		if p.truncated {
			p.next = cmp.Or(p.decode(out.NextMarker), p.last())
		}
		return nil
	})
	return p, err
}

func (p page) last() (key string) {
	for _, object := range p.objects {
		key = max(key, p.decode(object.Key))
	}
	for _, prefix := range p.prefixes {
		key = max(key, p.decode(prefix.Prefix))
	}
	return key
}

// ErrEmptyPrefix is the [fs.ErrNotExist] of a folder in a bucket that does exist.
var ErrEmptyPrefix = errkind.Mark(fs.ErrNotExist, errors.New("no object has this prefix; check the address"))

var errNoNextPage = errors.New("the server cuts its listing short, and does not say how to go on; " +
	"name the model's file")

// List implements [remote.Backend].
func (f *Folder) List(ctx context.Context, dir string) ([]remote.Entry, error) {
	entries, err := f.list(ctx, dir, f.listPage)
	if errors.Is(err, errNoNextPage) {
		entries, err = f.list(ctx, dir, f.listPageV1)
	}
	if err == nil && len(entries) == 0 && f.key(dir) != "" {
		return nil, ErrEmptyPrefix
	}
	return entries, err
}

func (f *Folder) list(ctx context.Context, dir string, nextPage pager) (entries []remote.Entry, _ error) {
	prefix, from := f.key(dir), ""
	if dir != "." {
		prefix += "/"
	}
	for range remote.MaxPages {
		p, err := nextPage(ctx, prefix, from, pageLength)
		if err != nil {
			return nil, err
		}
		for _, item := range p.objects {
			// Consoles make an empty object to stand for a folder.
			if name := strings.TrimPrefix(p.decode(item.Key), prefix); name != "" {
				entries = append(entries, remote.Entry{Name: name, Object: f.listed(path.Join(dir, name), item)})
			}
		}
		for _, item := range p.prefixes {
			name := strings.TrimSuffix(strings.TrimPrefix(p.decode(item.Prefix), prefix), "/")
			entries = append(entries, remote.Entry{Name: name, IsDir: true})
		}
		switch {
		case p.next == "" && !p.truncated:
			return entries, nil
		case p.next == "" || p.next == from:
			return nil, errNoNextPage
		}
		from = p.next
	}
	return nil, remote.ErrEndlessListing
}

func (f *Folder) listed(name string, item types.Object) *remote.Object {
	object := &remote.Object{Site: f.site, Size: aws.ToInt64(item.Size), Locate: f.relocate(name)}
	object.Location.Store(f.url(name))
	header := http.Header{}
	if etag := strings.Trim(aws.ToString(item.ETag), `"`); etag != "" {
		header.Set("ETag", `"`+etag+`"`) // Some stores quote it only in a header.
	}
	if item.LastModified != nil {
		header.Set("Last-Modified", item.LastModified.UTC().Format(http.TimeFormat))
	}
	object.Identify(f.resource(name), header, nil)
	return object
}
