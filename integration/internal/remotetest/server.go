// Package remotetest serves files on loopback as a web server, the Hub and S3 do, and fails on request.
package remotetest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Request is what a client sent, to either host.
type Request struct {
	Method, Host, Path, Query string
	Header                    http.Header
}

// Server is two hosts: the one that users name, and the storage to which that redirects with a signed URL.
type Server struct {
	t             testing.TB
	main, storage *httptest.Server
	home          string

	mu       sync.Mutex
	commits  []tree // the last is the present
	fault    Fault
	requests []Request
	sent     int64
	uploads  map[string]*upload // by their ids
	epoch    int                // only URLs that were signed in it are valid
}

type tree map[string]file

type file struct {
	content []byte
	hash    string
	label   string
}

// New starts a server that lasts as long as the test.
func New(t testing.TB, files map[string][]byte) *Server {
	s := &Server{t: t, home: t.TempDir(), commits: []tree{{}}, uploads: map[string]*upload{}}
	for name, content := range files {
		s.commits[0][name] = newFile(content)
	}
	main := http.NewServeMux()
	main.HandleFunc("/web/{name...}", func(w http.ResponseWriter, r *http.Request) { s.serveFile(w, r, s.present()) })
	main.HandleFunc("/moved/{name...}", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, s.Signed(r.PathValue("name")), http.StatusFound)
	})
	main.HandleFunc("/hub/"+Repository+"/resolve/{revision}/{name...}", s.resolve)
	main.HandleFunc("/hub/api/models/"+Repository+"/tree/{revision}", s.listTree)
	main.HandleFunc("/hub/api/models/"+Repository+"/tree/{revision}/{name...}", s.listTree)
	main.HandleFunc("/hub/", func(w http.ResponseWriter, _ *http.Request) { HubError(w, http.StatusUnauthorized, "RepoNotFound", "") })
	main.HandleFunc("/s3/{bucket}", s.serveBucket)
	main.HandleFunc("/s3/{bucket}/{name...}", s.serveBucket)
	storage := http.NewServeMux()
	storage.HandleFunc("/{commit}/{name...}", s.serveSigned)
	s.storage = s.start(storage) // First, since the handlers of main read it.
	s.main = s.start(main)
	return s
}

func newFile(content []byte) file {
	return file{content: content, hash: fmt.Sprintf("%x", sha256.Sum256(content))}
}

func (s *Server) start(sound http.Handler) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, Request{r.Method, r.Host, r.URL.Path, r.URL.RawQuery, r.Header.Clone()})
		fault := s.fault
		s.mu.Unlock()
		if fault != nil {
			fault(w, r, sound)
		} else {
			sound.ServeHTTP(w, r)
		}
	}))
	s.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

// Web returns the plain web address of a file.
func (s *Server) Web(name string) string { return s.main.URL + "/web/" + name }

// Moved returns a web address that redirects to the storage.
func (s *Server) Moved(name string) string { return s.main.URL + "/moved/" + name }

// StorageHost returns the host that must see no credentials.
func (s *Server) StorageHost() string { return s.storage.Listener.Addr().String() }

// Env returns the variables that lead hf:// and s3:// to this server, and away from the user's settings and caches.
func (s *Server) Env() []string {
	return []string{
		"XDG_CACHE_HOME=" + s.home, "HF_HOME=" + s.home + "/hf", "HF_ENDPOINT=" + s.main.URL + "/hub", "HF_TOKEN=" + Token,
		"HF_HUB_CACHE=", "HF_TOKEN_PATH=", "HUGGING_FACE_HUB_TOKEN=", "HF_HUB_DISABLE_IMPLICIT_TOKEN=", "HF_HUB_OFFLINE=", "TRANSFORMERS_OFFLINE=",
		"AWS_ENDPOINT_URL=" + s.main.URL + "/s3", "AWS_ENDPOINT_URL_S3=", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey, "AWS_SESSION_TOKEN=" + SessionToken,
		"AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null", "AWS_PROFILE=", "AWS_DEFAULT_PROFILE=", "AWS_CA_BUNDLE=",
		"AWS_CONTAINER_CREDENTIALS_FULL_URI=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_WEB_IDENTITY_TOKEN_FILE=",
	}
}

// Setenv gives this process the variables of [Server.Env].
func (s *Server) Setenv() *Server {
	for _, variable := range s.Env() {
		name, value, _ := strings.Cut(variable, "=")
		s.t.Setenv(name, value)
	}
	return s
}

// Home returns the folder that [Server.Env] makes $XDG_CACHE_HOME.
func (s *Server) Home() string { return s.home }

// Put gives a file new content, in a new commit.
func (s *Server) Put(name string, content []byte) {
	next := maps.Clone(s.present())
	next[name] = newFile(content)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commits = append(s.commits, next)
}

func (s *Server) present() tree {
	files, _ := s.at(-1)
	return files
}

// at takes -1 for the newest commit, and also returns its number.
func (s *Server) at(commit int) (tree, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if commit < 0 {
		commit = len(s.commits) - 1
	}
	if commit >= len(s.commits) {
		return nil, commit
	}
	return s.commits[commit], commit
}

// Fail puts a fault in front of both hosts. A nil one mends them.
func (s *Server) Fail(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Requests returns all so far.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Sent returns how many bytes of files have been served.
func (s *Server) Sent() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent
}

func (s *Server) serveFile(w http.ResponseWriter, r *http.Request, files tree) {
	f, found := files[r.PathValue("name")]
	if !found {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("ETag", `"`+f.hash+`"`)
	w.Header().Set(labelHeader, f.label)
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, counted{bytes.NewReader(f.content), s})
}

// counted counts bytes before they are sent, so that the count is never behind a client.
type counted struct {
	content *bytes.Reader
	server  *Server
}

func (c counted) Seek(offset int64, whence int) (int64, error) { return c.content.Seek(offset, whence) }

func (c counted) Read(p []byte) (int, error) {
	n, err := c.content.Read(p)
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.server.sent += int64(n)
	return n, err
}
