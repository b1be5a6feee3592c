package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"ztfs/mmapio/internal/errkind"
)

const (
	maxRedirects = 10
	// maxSilence is how long a connection may carry nothing before it is given up for another.
	maxSilence = 15 * time.Second
	// maxDocument bounds a page of a listing.
	maxDocument = 64 << 20
)

// Service is what differs between kinds of server.
type Service interface {
	// Authorize adds credentials to a request if its host may see them. It sees every hop of a redirect.
	Authorize(*http.Request) error
	// Explain gives a refusal's cause and remedy.
	Explain(*Refusal) string
}

// Site makes requests to one service.
type Site struct {
	*Client
	service   Service
	transport *http.Transport
	reached   atomic.Bool  // some answer has come
	notBefore atomic.Int64 // the end of a pause that the server asked for, in Unix nanoseconds
}

// Site returns a site whose certificates are checked by config, or by the system's roots if that is nil.
func (c *Client) Site(service Service, config *tls.Config) *Site {
	// HTTP/2 would put all ranges on one connection, and servers cap each connection.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, Protocols: &protocols,
		MaxConnsPerHost: maxConnections, MaxIdleConnsPerHost: maxConnections, IdleConnTimeout: time.Minute,
		TLSHandshakeTimeout: maxSilence,
	}
	context.AfterFunc(c.ctx, transport.CloseIdleConnections)
	return &Site{Client: c, service: service, transport: transport}
}

// Request is a GET, unless it names another method.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	// Stop, if set, says that a redirect to next is the answer, and is not to be followed.
	Stop func(redirect *http.Response, next *url.URL) bool
}

// Get returns the answer to a request for a document, trying again after failures that may pass.
func (s *Site) Get(ctx context.Context, request Request) (response *http.Response, body []byte, err error) {
	err = s.retry(ctx, func() (bool, error) {
		if response, err = s.send(ctx, request); err != nil {
			return false, err
		}
		defer response.Body.Close()
		if body, err = io.ReadAll(io.LimitReader(response.Body, maxDocument+1)); len(body) > maxDocument {
			return false, fmt.Errorf("the server's answer exceeds the limit of %d bytes", maxDocument)
		}
		return false, err
	})
	return response, body, err
}

// send makes one attempt. It follows redirects itself, since net/http would pass credentials
// to another port, and the query as Referer, and would put the URL in its errors.
func (s *Site) send(ctx context.Context, request Request) (*http.Response, error) {
	for range maxRedirects {
		response, err := s.exchange(ctx, request)
		if err != nil {
			return nil, err
		}
		if response.StatusCode < 300 {
			return response, nil
		}
		next, err := response.Location()
		if err != nil || response.StatusCode >= 400 || next.Scheme != "http" && next.Scheme != "https" {
			return nil, newRefusal(response, s.service)
		}
		if request.Stop != nil && request.Stop(response, next) {
			return response, nil
		}
		discard(response)
		request.URL = next
	}
	return nil, fmt.Errorf("the server redirects more than %d times; check the address", maxRedirects)
}

func (s *Site) exchange(ctx context.Context, r Request) (*http.Response, error) {
	request := (&http.Request{Method: cmp.Or(r.Method, http.MethodGet), URL: r.URL, Header: http.Header{}}).WithContext(ctx)
	maps.Copy(request.Header, r.Header)
	request.Header.Set("Accept-Encoding", "identity")
	request.Header.Set("User-Agent", "ztfs")
	if err := s.service.Authorize(request); err != nil {
		return nil, err
	}
	return s.roundTrip(request)
}

// Do makes one attempt at a request that another client has authorized. Any answer but a success is a [Refusal].
func (s *Site) Do(request *http.Request) (*http.Response, error) {
	response, err := s.roundTrip(request)
	if err == nil && response.StatusCode >= 300 {
		return nil, newRefusal(response, s.service)
	}
	return response, err
}

func (s *Site) roundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	request = request.WithContext(ctx)
	body := &watchedBody{ctx: ctx, cancel: cancel, host: request.URL.Host, silence: min(s.Patience/2, maxSilence)}
	body.timer = time.AfterFunc(body.silence, func() { cancel(fmt.Errorf("it was silent for %v", body.silence)) })
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = sentBody{request.Body, body}
	}
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		defer body.stop()
		return nil, body.explain(err)
	}
	s.reached.Store(true)
	body.timer.Reset(body.silence)
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

// sentBody counts the sending of a request as a sign of life.
type sentBody struct {
	io.ReadCloser
	watch *watchedBody
}

func (b sentBody) Read(p []byte) (int, error) {
	b.watch.timer.Reset(b.watch.silence)
	return b.ReadCloser.Read(p)
}

// watchedBody ends its request after a silence, however long the whole may take.
type watchedBody struct {
	io.ReadCloser
	ctx     context.Context
	cancel  context.CancelCauseFunc
	host    string
	silence time.Duration
	timer   *time.Timer
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.timer.Reset(b.silence)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}

func (b *watchedBody) stop() {
	b.timer.Stop()
	b.cancel(nil)
}

func (b *watchedBody) explain(err error) error {
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return fmt.Errorf("%s: %w; if you trust its issuer, name that certificate in SSL_CERT_FILE", b.host, err)
	}
	cause := cmp.Or(context.Cause(b.ctx), err)
	return errkind.Mark(errkind.ErrTemporary, fmt.Errorf("the connection to %s failed: %w; check the address and the network", b.host, cause))
}

// discard reads a short body to its end, which frees the connection for another request.
func discard(response *http.Response) {
	if response.ContentLength <= maxErrorBody {
		_, _ = io.CopyN(io.Discard, response.Body, maxErrorBody)
	}
	response.Body.Close()
}
