package remote

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// withoutSecrets cleans a server's words of whatever they echo of the request's credentials.
func withoutSecrets(text string, request *http.Request) string {
	_, credentials, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	_, password, _ := request.BasicAuth()
	secrets := []string{request.URL.RawQuery, credentials, password, request.Header.Get("X-Amz-Security-Token")}
	for pair := range strings.SplitSeq(request.URL.RawQuery, "&") {
		raw := pair[strings.Index(pair, "=")+1:]
		decoded, _ := url.QueryUnescape(raw)
		secrets = append(secrets, raw, decoded)
	}
	for _, secret := range secrets {
		if len(secret) >= 6 { // Shorter ones are no secrets, and would match ordinary words.
			text = strings.ReplaceAll(text, secret, "...")
		}
	}
	return strings.TrimSpace(Redact(text))
}

const (
	schemePattern = `(?i)\b([a-z][a-z0-9+]+://)`
	// hostPattern is a host that cannot be mistaken for a part of a path, with what follows it.
	hostPattern = `((?:[\w.-]+\.[a-z]{2,}|\d+(?:\.\d+){3}|localhost|[\w.-]+:\d+)(?::\d+)?/)`
)

var (
	// Users paste passwords with /, ? or # unescaped. That shows as a port that is no number,
	// or else as a host that follows an @ in the path.
	passwordAsPort = regexp.MustCompile(schemePattern + `[^\s/?#:@\[]*:(?:\d*[^\s\d/?#@][^\s/?#@]*)?[/?#][^\s@]*@`)
	passwordAsPath = regexp.MustCompile(schemePattern + `[^\s/?#:.\[]*:[^\s/?#]*[/?#]\S*@` + hostPattern)

	userInfo = regexp.MustCompile(schemePattern + `[^\s/?#]*@`)
	webQuery = regexp.MustCompile(`(?i)\b(https?://[^\s?#"]*)[?#][^\s"]*[^\s":;,)]`)
)

// HasUnescapedPassword reports whether a part of an address's password would be taken for its host or path.
func HasUnescapedPassword(address string) bool {
	return passwordAsPort.MatchString(address) || passwordAsPath.MatchString(address)
}

// Redact returns text without the user and password of any address, and the query and fragment of any web address.
func Redact(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	text = passwordAsPath.ReplaceAllString(text, "$1$2")
	text = passwordAsPort.ReplaceAllString(text, "$1")
	text = userInfo.ReplaceAllString(text, "$1")
	return webQuery.ReplaceAllString(text, "$1")
}

// Login adds the user and password of origin, if it has any, to a request that goes there.
func Login(request *http.Request, origin *url.URL) {
	if user := origin.User; user != nil && SameOrigin(request.URL, origin) {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
}

// SameOrigin reports whether two URLs have one scheme, host and port, so that one's credentials may go to the other.
func SameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }
