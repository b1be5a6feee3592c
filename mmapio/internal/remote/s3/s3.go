// Package s3 finds the objects of an S3 bucket. The AWS SDK supplies only settings, credentials and signatures.
package s3

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"ztfs/mmapio/internal/remote"
)

// bucket is the folder root of a bucket. An odd key, such as one with //, then still has a plain name.
type bucket struct {
	*account
	site *remote.Site
	name string
	root string // empty, or ends in a slash
}

var bucketName = regexp.MustCompile(`^\w[\w.-]*$`)

// Find returns the folder that holds source, and the name of source there.
func Find(ctx context.Context, client *remote.Client, source string) (remote.Backend, string, error) {
	name, key, _ := strings.Cut(strings.TrimPrefix(source, "s3://"), "/")
	if !bucketName.MatchString(name) { // It may be a password, so it is not shown.
		return nil, "", errors.New("the S3 address has no valid bucket; write s3://BUCKET/KEY, and give credentials as the AWS CLI takes them")
	}
	account, err := findAccount(ctx)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", source, err)
	}
	root, base := path.Split(strings.TrimSuffix(key, "/"))
	b := &bucket{account: account, name: name, root: root}
	b.site = client.Site(b, account.tls)
	return b, cmp.Or(base, "."), nil
}

func (b *bucket) key(name string) string {
	if name == "." {
		return b.root
	}
	return b.root + name
}

func (b *bucket) Address(name string) string {
	return strings.TrimSuffix("s3://"+b.name+"/"+b.key(name), "/")
}

func (b *bucket) url(key string) *url.URL {
	u, path := b.endpoint(), "/"+key
	// A certificate for *.s3... does not cover a name with dots, and host names have no capitals.
	if b.custom == nil && !strings.ContainsAny(b.name, "._") && b.name == strings.ToLower(b.name) {
		u.Host = b.name + "." + u.Host
	} else {
		path = "/" + b.name + path
	}
	u.Path = strings.TrimSuffix(u.Path, "/") + path
	u.RawPath = httpbinding.EscapePath(u.Path, false)
	return &u
}

// resource names an object among all servers. On AWS, a bucket has one name in all regions.
func (b *bucket) resource(name string) string {
	if b.custom == nil {
		return b.Address(name)
	}
	return b.custom.Host + b.custom.Path + " " + b.Address(name)
}

func (b *bucket) Stat(ctx context.Context, name string) (remote.Entry, error) {
	if name == "." {
		return remote.Entry{IsDir: true}, nil
	}
	tried := b.region.Load()
	object, err := b.site.Probe(ctx, b.url(b.key(name)), b.resource(name))
	if status := remote.StatusOf(err); status >= 300 && status < 500 {
		// It may be a prefix, or the bucket may be in another region. A listing tells both.
		if found, _ := b.listPage(ctx, b.key(name)+"/", "", 1); len(found.Contents)+len(found.CommonPrefixes) > 0 {
			return remote.Entry{IsDir: true}, nil
		} else if tried != b.region.Load() {
			object, err = b.site.Probe(ctx, b.url(b.key(name)), b.resource(name))
		}
	}
	return remote.Entry{Object: object}, err
}

// page is an answer to ListObjectsV2.
type page struct {
	XMLName  xml.Name `xml:"ListBucketResult"`
	Contents []struct {
		Key, ETag string
		Size      int64
	}
	CommonPrefixes        []struct{ Prefix string }
	NextContinuationToken string
}

func (b *bucket) listPage(ctx context.Context, prefix, token string, most int) (found page, err error) {
	query := url.Values{"list-type": {"2"}, "delimiter": {"/"}, "prefix": {prefix}, "max-keys": {strconv.Itoa(most)}}
	if token != "" {
		query.Set("continuation-token", token)
	}
	for moved := false; ; moved = true {
		u := b.url("")
		u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
		_, body, err := b.site.Get(ctx, remote.Request{URL: u})
		if refusal, ok := errors.AsType[*remote.Refusal](err); ok && !moved {
			if region := refusal.Header.Get("X-Amz-Bucket-Region"); region != *b.region.Load() && regionName.MatchString(region) {
				b.region.Store(&region)
				continue
			}
		}
		if err == nil && xml.Unmarshal(body, &found) != nil {
			err = fmt.Errorf("%s does not list objects as S3 does; check AWS_ENDPOINT_URL", u.Host)
		}
		return found, err
	}
}

func (b *bucket) List(ctx context.Context, dir string) (entries []remote.Entry, err error) {
	prefix, token := b.key(dir), ""
	if dir != "." {
		prefix += "/"
	}
	for range remote.MaxPages {
		found, err := b.listPage(ctx, prefix, token, 1000)
		if err != nil {
			return nil, err
		}
		for _, item := range found.Contents {
			name, location := strings.TrimPrefix(item.Key, prefix), b.url(item.Key)
			if name == "" {
				continue // Consoles make an empty object to stand for a folder.
			}
			object := &remote.Object{Site: b.site, Size: item.Size, Locate: remote.At(location)}
			object.Identify(b.resource(path.Join(dir, name)), http.Header{"Etag": {item.ETag}})
			entries = append(entries, remote.Entry{Name: name, Object: object})
		}
		for _, item := range found.CommonPrefixes {
			entries = append(entries, remote.Entry{Name: strings.TrimSuffix(strings.TrimPrefix(item.Prefix, prefix), "/"), IsDir: true})
		}
		if token = found.NextContinuationToken; token == "" && len(entries) == 0 && dir != "." {
			return nil, fs.ErrNotExist
		} else if token == "" {
			return entries, nil
		}
	}
	return nil, remote.ErrEndlessListing
}

func (b *bucket) Authorize(request *http.Request) error {
	if !remote.SameOrigin(request.URL, b.url("")) {
		return nil
	}
	return b.sign(request)
}

func (b *bucket) Explain(refusal *remote.Refusal) string {
	const setUp = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
	switch code := refusal.Code; {
	case code == "NoSuchBucket":
		return refusal.Describe("there is no such bucket", "check its name, and AWS_ENDPOINT_URL")
	case code == "InvalidAccessKeyId", code == "SignatureDoesNotMatch", code == "InvalidToken", code == "ExpiredToken":
		return refusal.Describe("the credentials are wrong or have expired", setUp)
	case code == "RequestTimeTooSkewed":
		return refusal.Describe("this machine's clock is wrong", "set it right")
	case code == "PermanentRedirect", code == "AuthorizationHeaderMalformed":
		return refusal.Describe("the bucket is in another region", "set AWS_REGION")
	case refusal.Is(fs.ErrPermission) && b.anonymous != nil:
		return refusal.Describe("access is denied without credentials", fmt.Sprintf("%s (none were found: %v)", setUp, b.anonymous))
	case refusal.Is(fs.ErrPermission):
		return refusal.Describe("access is denied", "use credentials that allow s3:GetObject, and for a prefix s3:ListBucket")
	}
	return refusal.Generic()
}
