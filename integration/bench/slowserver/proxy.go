package main

import (
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"
)

// proxyTo puts the latency and the top speed, in both directions, in front of another server.
func proxyTo(address string) (http.Handler, error) {
	target, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	return &httputil.ReverseProxy{
		Transport:  &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
		BufferPool: &buffers{sync.Pool{New: func() any { return new([burst]byte) }}},
		Rewrite: func(r *httputil.ProxyRequest) {
			time.Sleep(*latency)
			r.SetURL(target)
			r.Out.Host = r.In.Host // It is signed.
			if r.Out.Body != nil {
				r.Out.Body = &pacedBody{ReadCloser: r.Out.Body, start: time.Now()}
			}
		},
		ModifyResponse: func(r *http.Response) error {
			r.Body = &pacedBody{ReadCloser: r.Body, start: time.Now(), counted: true}
			return nil
		},
	}, nil
}

type pacedBody struct {
	io.ReadCloser
	start   time.Time
	total   int64
	counted bool
}

func (b *pacedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.total += int64(n)
	pace(b.start, b.total)
	if b.counted {
		sent.Add(int64(n))
	}
	return n, err
}

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte  { return b.pool.Get().(*[burst]byte)[:] }
func (b *buffers) Put(p []byte) { b.pool.Put((*[burst]byte)(p)) }
