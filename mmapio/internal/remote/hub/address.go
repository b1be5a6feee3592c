package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"ztfs/mmapio/internal/remote"
)

// address names a repository at a revision.
type address struct {
	kind     string // "models", "datasets", "spaces" or "kernels"
	id       string // OWNER/NAME
	revision string // empty for the default
}

// The parts that both spellings have. A revision is one element, but for those of pull requests and conversions.
const (
	repositoryPattern = `^(?:(models|datasets|spaces|kernels)/)?(\w[\w.-]*/\w[\w.-]*)`
	revisionPattern   = `(refs/(?:pr|convert)/[^/]+|[^/]+)`
)

var (
	ownForm = regexp.MustCompile(repositoryPattern + `(?:@` + revisionPattern + `)?(?:/(.*))?$`)
	webForm = regexp.MustCompile(repositoryPattern + `(?:/(?:blob|resolve|tree|raw)/` + revisionPattern + `(?:/(.*))?)?/?$`)
	// plainFile matches DIR/FILE.EXT, which a mirror's host may serve besides repositories.
	plainFile = regexp.MustCompile(`^[^/]*/[^/]*\.[a-z]+$`)
	// isHash matches a SHA-1 or a SHA-256, by which commits and contents are named.
	isHash = regexp.MustCompile(`^(?:[0-9a-f]{40}|[0-9a-f]{64})$`).MatchString
)

// Matches reports whether source is hf://, or the web address of something in a repository.
func Matches(source string) bool {
	_, isWeb := webPath(source)
	return isWeb || strings.HasPrefix(source, "hf://")
}

// webPath returns the escaped path of a web address within the Hub.
func webPath(source string) (string, bool) {
	u, err := url.Parse(source)
	if err != nil {
		return "", false
	}
	path := strings.TrimPrefix(u.EscapedPath(), "/")
	if slices.Contains([]string{"huggingface.co", "www.huggingface.co", "hf.co"}, strings.ToLower(u.Host)) {
		return path, u.Scheme != "s3" && webForm.MatchString(path)
	}
	endpoint, err := endpointURL()
	if err != nil || !remote.SameOrigin(u, endpoint) {
		return "", false
	}
	path, within := strings.CutPrefix("/"+path, endpoint.EscapedPath()+"/")
	return path, within && webForm.MatchString(path) && !plainFile.MatchString(path)
}

// parse takes a source that [Matches], and also returns the name that it has in its repository.
func parse(source string) (a address, name string, err error) {
	match := ownForm.FindStringSubmatch(strings.TrimPrefix(source, "hf://"))
	path, isWeb := webPath(source)
	if isWeb {
		match = webForm.FindStringSubmatch(path)
	}
	if match == nil {
		return a, "", fmt.Errorf("%s is no address of a repository; write hf://OWNER/NAME[@REVISION][/PATH], as in hf://openai-community/gpt2", source)
	}
	a.kind, a.id, name = cmp.Or(match[1], "models"), match[2], match[4]
	var nameErr error
	if isWeb {
		name, nameErr = url.PathUnescape(name)
	}
	a.revision, err = url.PathUnescape(match[3])
	name = cmp.Or(strings.TrimSuffix(name, "/"), ".")
	if errors.Join(err, nameErr) != nil || !fs.ValidPath(name) || a.revision != "" && !fs.ValidPath(a.revision) {
		return a, "", fmt.Errorf("%s has a malformed revision or path; neither may hold .. or //", remote.Redact(source))
	}
	return a, name, nil
}

// path is how URLs name the repository.
func (a address) path() string { return strings.TrimPrefix(a.kind+"/"+a.id, "models/") }

// of returns the hf:// address of a name in the repository.
func (a address) of(name string) string {
	text := "hf://" + a.path()
	if a.revision != "" {
		text += "@" + url.PathEscape(a.revision)
	}
	if name != "." {
		text += "/" + name
	}
	return text
}
