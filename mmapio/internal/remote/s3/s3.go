// Package s3 finds and writes the objects of an S3 bucket, through the AWS SDK. Their ranges are read without it.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/encoding/httpbinding"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/semaphore"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

// Folder is a prefix of a bucket. An odd key, such as one with //, still has a plain name in its own.
type Folder struct {
	site    *remote.Site
	account atomic.Pointer[account]
	bucket  string
	root    string // empty, or ends in a slash
	// sending bounds the parts that all uploads hold in memory.
	sending *semaphore.Weighted
}

var (
	bucketName = regexp.MustCompile(`^\w[\w.-]*$`)
	regionName = regexp.MustCompile(`^[a-z0-9-]+$`)
	// badCredentials are the codes that new credentials may mend.
	badCredentials = []string{"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"}
)

// Find returns the folder that holds source, and the name of source there. That is "." if source ends in a slash.
func Find(ctx context.Context, client *remote.Client, source string) (*Folder, string, error) {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(source, "s3://"), "/")
	if !bucketName.MatchString(bucket) { // It may be a password, so it is not shown.
		return nil, "", errors.New("the S3 address has no valid bucket; write s3://BUCKET/KEY, " +
			"and give credentials as the AWS CLI takes them")
	}
	root, name := path.Split(key)
	f := &Folder{bucket: bucket, root: root, sending: semaphore.NewWeighted(maxSending)}
	if err := f.logIn(ctx, ""); err != nil {
		return nil, "", fmt.Errorf("%s: %w", source, err)
	}
	f.site = client.Site(f, f.account.Load().tls)
	return f, cmp.Or(name, "."), nil
}

// logIn reads the settings again, since another program may have renewed the credentials in them.
func (f *Folder) logIn(ctx context.Context, region string) error {
	send := smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) { return f.site.Do(request) })
	found, err := findAccount(ctx, f.bucket, region, send)
	if err == nil {
		f.account.Store(found)
	}
	return err
}

// call runs an operation of the SDK with the site's retries. It follows the bucket to its region.
func (f *Folder) call(ctx context.Context, operation func(*s3.Client) error) error {
	attempt := func() error { return causeOf(operation(f.account.Load().client)) }
	region := f.account.Load().options.Region
	err := f.site.Retry(ctx, attempt)
	refusal, refused := errors.AsType[*remote.Refusal](err)
	if !refused {
		return err
	}
	if actual := refusal.Header.Get("X-Amz-Bucket-Region"); actual != region && regionName.MatchString(actual) {
		region = actual
	} else if !slices.Contains(badCredentials, refusal.Code) {
		return err
	}
	if err := f.logIn(ctx, region); err != nil {
		return err
	}
	return f.site.Retry(ctx, attempt)
}

// causeOf takes the SDK's wrapping off an error.
func causeOf(err error) error {
	if failed, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		return failed.Err
	}
	if failed, ok := errors.AsType[smithy.APIError](err); ok { // S3 reports a late failure in an answer of 200.
		return errkind.Mark(errkind.ErrTemporary, fmt.Errorf("the server is failing (%s); try again later",
			failed.ErrorCode()))
	}
	if _, ok := errors.AsType[*smithy.DeserializationError](err); ok && !errors.Is(err, errkind.ErrTemporary) {
		return errors.New("the server does not answer as S3 does; check AWS_ENDPOINT_URL")
	}
	return err
}

func (f *Folder) key(name string) string {
	if name == "." {
		return f.root
	}
	return f.root + name
}

// Address implements [remote.Backend].
func (f *Folder) Address(name string) string { return "s3://" + f.bucket + "/" + f.key(name) }

func (f *Folder) url(name string) *url.URL {
	u := *f.account.Load().endpoint
	u.Path = strings.TrimSuffix(u.Path, "/") + "/" + f.key(name)
	u.RawPath = httpbinding.EscapePath(u.Path, false)
	return &u
}

// resource names an object among all servers. On AWS, a bucket has one name in all regions.
func (f *Folder) resource(name string) string {
	if custom := f.account.Load().options.BaseEndpoint; custom != nil {
		return *custom + " " + f.Address(name)
	}
	return f.Address(name)
}

// relocate is the [remote.Object.Locate] of an object whose URL has been refused.
func (f *Folder) relocate(name string) func(context.Context) (*url.URL, error) {
	return func(ctx context.Context) (*url.URL, error) {
		err := f.logIn(ctx, f.account.Load().options.Region)
		return f.url(name), err
	}
}

// Stat implements [remote.Backend].
func (f *Folder) Stat(ctx context.Context, name string) (remote.Entry, error) {
	if name == "." {
		return remote.Entry{IsDir: true}, nil
	}
	asked := f.account.Load()
	object, err := f.site.Probe(ctx, f.url(name), f.resource(name))
	// It may be a prefix, with or without an empty object of its name. The listing also finds the bucket's region.
	refused := remote.StatusOf(err) != 0 && !errors.Is(err, errkind.ErrTemporary)
	if refused || err == nil && object.Size == 0 {
		found, listErr := f.listPage(ctx, f.key(name)+"/", "", 1)
		switch {
		case errors.Is(listErr, errkind.ErrTemporary), ctx.Err() != nil:
			return remote.Entry{}, cmp.Or(ctx.Err(), listErr)
		case len(found.objects)+len(found.prefixes) > 0:
			return remote.Entry{IsDir: true}, nil
		case asked != f.account.Load():
			object, err = f.site.Probe(ctx, f.url(name), f.resource(name))
		}
	}
	if err != nil {
		return remote.Entry{}, err
	}
	object.Locate = f.relocate(name)
	return remote.Entry{Object: object}, nil
}

// Authorize implements [remote.Service].
func (f *Folder) Authorize(request *http.Request) error { return f.account.Load().sign(request) }

// Explain implements [remote.Service].
func (f *Folder) Explain(refusal *remote.Refusal) string {
	const setUp = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
	anonymous := f.account.Load().anonymous
	switch code := refusal.Code; {
	case code == "NoSuchBucket":
		return refusal.Describe("there is no such bucket", "check its name and AWS_ENDPOINT_URL, or make the bucket")
	case slices.Contains(badCredentials, code):
		return refusal.Describe("the credentials are wrong or have expired", setUp)
	case code == "RequestTimeTooSkewed":
		return refusal.Describe("this machine's clock is wrong", "set it right")
	case code == "PermanentRedirect", code == "AuthorizationHeaderMalformed":
		return refusal.Describe("the bucket is in another region", "set AWS_REGION")
	case code == "SecondLevelDomainForbidden", code == "PathStyleDomainForbidden":
		return refusal.Describe("the store wants the bucket in the host's name",
			"run `aws configure set s3.addressing_style virtual`")
	case refusal.Is(fs.ErrPermission) && anonymous != nil:
		return refusal.Describe("access is denied without credentials", fmt.Sprintf("%s (none were found: %v)",
			setUp, anonymous))
	case refusal.Is(fs.ErrPermission) && refusal.Method != http.MethodGet && refusal.Method != http.MethodHead:
		return refusal.Describe("the write is refused",
			"use credentials that allow s3:PutObject and s3:AbortMultipartUpload there, "+
				"and to replace a model s3:DeleteObject")
	case code == "NoSuchUpload":
		return refusal.Describe("another program has aborted the upload", "run the command again, with --resume")
	case refusal.Is(fs.ErrPermission):
		return refusal.Describe("access is denied",
			"use credentials that allow s3:GetObject, and for a prefix s3:ListBucket")
	}
	return refusal.Generic()
}
