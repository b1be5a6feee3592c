package remote

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"ztfs/mmapio/internal/errkind"
)

const maxErrorBody = 16 << 10

// Refusal is an answer with a status of failure. Its text holds none of the request's secrets.
type Refusal struct {
	Status int
	Header http.Header
	// Host gave the answer.
	Host string
	// Method is that of the request.
	Method string
	// Code and Message are the server's own, if it gave any.
	Code, Message string

	pause time.Duration
	text  string
}

func newRefusal(response *http.Response, service Service) *Refusal {
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // The status is enough.
	var said struct{ Code, Message, Error string }
	if xml.Unmarshal(body, &said) != nil && json.Unmarshal(body, &said) != nil &&
		strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") {
		said.Message = string(body)
	}
	r := &Refusal{
		Status: response.StatusCode, Header: response.Header, pause: pauseOf(response.Header),
		Host: response.Request.URL.Host, Method: response.Request.Method,
	}
	r.Code = withoutSecrets(cmp.Or(r.Header.Get("X-Error-Code"), said.Code), response.Request)
	r.Message = withoutSecrets(cmp.Or(r.Header.Get("X-Error-Message"), said.Message, said.Error), response.Request)
	r.text = service.Explain(r)
	return r
}

func (r *Refusal) Error() string { return r.text }

// Is sorts the statuses into kinds.
func (r *Refusal) Is(kind error) bool {
	switch r.Status {
	case http.StatusNotFound, http.StatusGone:
		return kind == fs.ErrNotExist
	case http.StatusUnauthorized, http.StatusForbidden:
		return kind == fs.ErrPermission
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return kind == errkind.ErrTemporary
	}
	return kind == errkind.ErrTemporary && r.Status >= 500 && r.Status != http.StatusNotImplemented
}

// Describe joins a cause, what the server said, and a remedy.
func (r *Refusal) Describe(cause, remedy string) string {
	said := fmt.Sprintf("%s answers %d %s", r.Host, r.Status, cmp.Or(r.Code, http.StatusText(r.Status)))
	if r.Message != "" {
		said += fmt.Sprintf(": %.300q", r.Message)
	}
	return fmt.Sprintf("%s (%s); %s", cause, said, remedy)
}

// Generic explains a refusal by its status alone.
func (r *Refusal) Generic() string {
	switch {
	case r.Is(fs.ErrNotExist):
		return r.Describe("there is no such file", "check the address")
	case r.Is(fs.ErrPermission):
		return r.Describe("access is denied", "use a signed address that has not expired, or one with a user and password")
	case r.Status == http.StatusTooManyRequests:
		return r.Describe("there were too many requests", "try again later")
	case r.Is(errkind.ErrTemporary):
		return r.Describe("the server is failing", "try again later")
	}
	return r.Describe("the request is refused", "check the address")
}

var rateLimitReset = regexp.MustCompile(`\br=0;\s*t=(\d+)`)

// pauseOf returns how long the server asks to be left alone.
func pauseOf(header http.Header) time.Duration {
	after := header.Get("Retry-After")
	if match := rateLimitReset.FindStringSubmatch(header.Get("RateLimit")); match != nil {
		after = match[1]
	}
	if seconds, err := strconv.ParseUint(after, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(after); err == nil {
		return time.Until(date)
	}
	return 0
}
