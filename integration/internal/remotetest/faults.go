package remotetest

import (
	"net/http"
	"sync/atomic"
)

// Fault answers a request in the place of the sound server.
type Fault func(w http.ResponseWriter, r *http.Request, sound http.Handler)

// Times applies f to the first n requests alone.
func (f Fault) Times(n int64) Fault {
	var seen atomic.Int64
	return f.If(func(*http.Request) bool { return seen.Add(1) <= n })
}

// If applies f only to the requests that match.
func (f Fault) If(matches func(*http.Request) bool) Fault {
	return func(w http.ResponseWriter, r *http.Request, sound http.Handler) {
		if matches(r) {
			f(w, r, sound)
		} else {
			sound.ServeHTTP(w, r)
		}
	}
}

// Answer replaces the server by another.
func Answer(other http.HandlerFunc) Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) { other(w, r) }
}

// Status answers with a status, and with pairs of a header's name and its value.
func Status(status int, header ...string) Fault {
	return Answer(func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
	})
}

// HangUp closes the connection without an answer.
func HangUp() Fault {
	return Answer(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
}

// Silence sends nothing until the client gives up, as a network that drops packets does.
func Silence() Fault {
	return Answer(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
}

// After sends n bytes of the sound body, and leaves the rest to f.
func (f Fault) After(n int) Fault {
	return func(w http.ResponseWriter, r *http.Request, sound http.Handler) {
		cut := &cutWriter{ResponseWriter: w, left: n}
		if sound.ServeHTTP(cut, r); cut.left < 0 {
			w.(http.Flusher).Flush()
			f(w, r, sound)
		}
	}
}

type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= len(p); w.left < 0 {
		err = http.ErrAbortHandler
	}
	return n, err
}

// Ignore makes the server blind to some of a request's headers.
func Ignore(names ...string) Fault {
	return func(w http.ResponseWriter, r *http.Request, sound http.Handler) {
		for _, name := range names {
			r.Header.Del(name)
		}
		sound.ServeHTTP(w, r)
	}
}
