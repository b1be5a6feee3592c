package remote

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
)

// VersionSeparator follows the first field of a version, which is all that earlier releases recorded.
const VersionSeparator = " | "

// validators are what every answer about one version of a file has in common. An empty one is not compared.
type validators struct {
	etag, lastModified string
	// target is the host and path to which the file's address redirects.
	target string
}

// isContentHash matches an ETag such as S3's, which proves the content. Many others are only a time
// and a size, or a counter, so that two files can have the same.
var isContentHash = regexp.MustCompile(`^"?[0-9a-f]{32,}(-\d+)?"?$`).MatchString

// Identify pins the version that an answer's header describes. resource names the file among all
// servers, and target is where its address redirects, or nil.
func (o *Object) Identify(resource string, header http.Header, target *url.URL) {
	etag, modified := header.Get("ETag"), header.Get("Last-Modified")
	if etag == "" && modified == "" {
		o.Version, o.Unversioned = rand.Text(), true
		return
	}
	o.pinned.etag, o.Version = etag, etag
	if !isStrong(etag) {
		o.Version += modified
	}
	// Replicas agree on a hash, but often not on the time.
	if isContentHash(etag) {
		o.Key = resource + " " + etag
		return
	}
	o.pinned.lastModified = modified
	if target != nil {
		o.pinned.target = target.Host + target.Path
		resource += " " + Unsigned(target)
	}
	o.Version += VersionSeparator + modified + " " + o.pinned.target
	if isSettled(header) || modified == "" && isStrong(etag) {
		o.Key = resource + " " + o.Version
	}
}

// match reports whether an answer is of the pinned version.
func (v validators) match(response *http.Response) bool {
	same := func(pinned, now string) bool {
		return pinned == "" || now == "" || strings.Trim(now, `"`) == strings.Trim(pinned, `"`)
	}
	location := response.Request.URL
	return same(v.etag, response.Header.Get("ETag")) &&
		same(v.lastModified, response.Header.Get("Last-Modified")) &&
		same(v.target, location.Host+location.Path)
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

// signatures tells how S3, Google Cloud, CloudFront and Azure sign a URL. A name such
// as "policy" is part of a signature only beside the parameter that marks its scheme.
var signatures = []struct {
	marker     string
	parameters *regexp.Regexp
}{
	{"X-Amz-Signature", regexp.MustCompile(`^X-Amz-`)},
	{"X-Goog-Signature", regexp.MustCompile(`^X-Goog-`)},
	{"Signature", regexp.MustCompile(`^(Signature|Expires|AWSAccessKeyId|GoogleAccessId|x-amz-security-token)$`)},
	{"Key-Pair-Id", regexp.MustCompile(`^(Policy|Key-Pair-Id)$`)},
	{"sig", regexp.MustCompile(`^(sig|s[etprv]|spr|sk[a-z]+)$`)},
}

// Unsigned returns what chooses the content at a URL: all but its password and its signature.
// The result may still hold a secret of an unknown scheme.
func Unsigned(u *url.URL) string {
	query, kept := u.Query(), []string{}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		name, _, _ := strings.Cut(pair, "=")
		signs := false
		for _, scheme := range signatures {
			signs = signs || query.Has(scheme.marker) && scheme.parameters.MatchString(name)
		}
		if !signs {
			kept = append(kept, pair)
		}
	}
	return fmt.Sprintf("%s@%s://%s%s?%s", u.User.Username(), u.Scheme, u.Host, u.EscapedPath(), strings.Join(kept, "&"))
}
