package stores

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/remotetest"
	"ztfs/integration/internal/storetest"
	"ztfs/mmapio"
)

const (
	weights = "weights.bin"
	onHub   = "hf://" + remotetest.Repository
	inS3    = "s3://" + remotetest.Bucket
	mib     = 1 << 20
)

// rig is a server with one file of noise, and a client of it.
type rig struct {
	*remotetest.Server
	t       *testing.T
	content []byte
	options mmapio.NetworkOptions
	network *mmapio.Network

	mu      sync.Mutex
	notices []string
}

// version returns one of the contents that a file may have.
func version(size int, seed byte) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p) // It cannot fail.
	return p
}

func newRig(t *testing.T, size int) *rig {
	r := &rig{t: t, content: version(size, 0)}
	r.Server = remotetest.New(t, map[string][]byte{weights: r.content}).Setenv()
	r.options.Notify = func(notice string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.notices = append(r.notices, notice)
	}
	r.restart()
	return r
}

// restart leaves the client only its disk cache, as a new process would have.
func (r *rig) restart() {
	if r.network != nil {
		r.network.Close()
	}
	r.network = connect(r.t, r.options)
}

// impatient restarts the client with a timeout that a test can wait for.
func (r *rig) impatient() *rig {
	r.t.Setenv("ZTFS_NETWORK_TIMEOUT", "400ms")
	r.restart()
	return r
}

func connect(t *testing.T, options mmapio.NetworkOptions) *mmapio.Network {
	network, err := mmapio.NewNetwork(options)
	require.NoError(t, err)
	t.Cleanup(network.Close)
	return network
}

// sources returns each way to name the file.
func (r *rig) sources() map[string]string {
	return map[string]string{"web": r.Web(weights), "redirect": r.Moved(weights), "hub": onHub + "/" + weights, "s3": inS3 + "/" + weights}
}

// eachSource runs a test for each way to name a file, with a rig of its own.
func eachSource(t *testing.T, size int, test func(t *testing.T, r *rig, source string)) {
	for _, kind := range []string{"web", "redirect", "hub", "s3"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, size)
			test(t, r, r.sources()[kind])
		})
	}
}

func (r *rig) tryOpen(source string) (mmapio.Object, error) {
	store, name, err := r.network.FindStore(r.t.Context(), source)
	if err != nil {
		return nil, err
	}
	return store.Open(r.t.Context(), name)
}

func (r *rig) open(source string) mmapio.Object {
	r.t.Helper()
	object, err := r.tryOpen(source)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { object.Close() })
	return object
}

func (r *rig) store(source string) mmapio.Store {
	r.t.Helper()
	store, _, err := r.network.FindStore(r.t.Context(), source)
	require.NoError(r.t, err)
	return store
}

// tryRead returns the first error of opening and reading.
func (r *rig) tryRead(source string) error {
	object, err := r.tryOpen(source)
	if err == nil {
		_, err = mmapio.ReadAll(object)
	}
	return err
}

func requireContent(t *testing.T, want []byte, src mmapio.Source) {
	t.Helper()
	got, err := mmapio.ReadAll(src)
	require.NoError(t, err)
	require.True(t, string(want) == string(got), "the bytes differ") // A diff of megabytes would not help.
}

func TestRemoteStores(t *testing.T) {
	for kind, root := range map[string]func(*remotetest.Server) string{
		"web":      func(s *remotetest.Server) string { return s.Web("") },
		"redirect": func(s *remotetest.Server) string { return s.Moved("") },
		"hub":      func(*remotetest.Server) string { return onHub },
		"s3":       func(*remotetest.Server) string { return inS3 },
	} {
		t.Run(kind, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, files map[string][]byte) (mmapio.Store, func(string, []byte)) {
				server := remotetest.New(t, files).Setenv()
				store, _, err := connect(t, mmapio.NetworkOptions{}).FindStore(t.Context(), root(server))
				require.NoError(t, err)
				return store, nil
			})
		})
	}
	t.Run("the Hub's cache, offline", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T, files map[string][]byte) (mmapio.Store, func(string, []byte)) {
			r := newRig(t, 1)
			r.download(files)
			t.Setenv("HF_HUB_OFFLINE", "1")
			t.Cleanup(func() { require.Empty(t, r.Requests()) })
			return r.store(onHub), nil
		})
	})
}

func TestRefusalsGiveCauseAndRemedy(t *testing.T) {
	hub := func(status int, code, message string) remotetest.Fault {
		return remotetest.Answer(func(w http.ResponseWriter, _ *http.Request) { remotetest.HubError(w, status, code, message) })
	}
	s3 := func(status int, code string) remotetest.Fault {
		return remotetest.Answer(func(w http.ResponseWriter, _ *http.Request) { remotetest.S3Error(w, status, code, "") })
	}
	loginPage := remotetest.Answer(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!DOCTYPE html><title>Log in</title>") })
	const web = "WEB"
	for _, c := range []struct {
		source, variable string
		fault            remotetest.Fault
		kind             error
		cause, remedy    string
	}{
		{source: "hf://owner/absent", kind: fs.ErrPermission, cause: "does not exist, or is private", remedy: "HF_TOKEN"},
		{source: onHub + "@v9", kind: fs.ErrNotExist, cause: "no such revision", remedy: "branch, tag or commit"},
		{source: onHub + "/absent.gguf", kind: fs.ErrNotExist, cause: "no such file", remedy: "check the path"},
		{source: onHub, fault: hub(403, "GatedRepo", "Access is restricted"), kind: fs.ErrPermission, cause: "is gated", remedy: "ask for access at http"},
		{source: onHub, fault: hub(401, "", "Invalid credentials in Authorization header"), cause: "does not accept the token", remedy: "make a new one"},
		{source: onHub, variable: "HF_TOKEN=two words", cause: "a character that no token has", remedy: "hf auth login"},
		{source: onHub, variable: "HF_HUB_OFFLINE=1", kind: fs.ErrNotExist, cause: "ztfs is offline", remedy: "unset HF_HUB_OFFLINE"},
		{source: onHub, fault: loginPage, cause: "names no commit", remedy: "HF_ENDPOINT"},
		{source: "hf://gpt2", cause: "no address of a repository", remedy: "hf://OWNER/NAME"},
		{source: onHub + "/../../x", cause: "malformed", remedy: "neither may hold"},
		{source: "s3://absent/x", kind: fs.ErrNotExist, cause: "no such bucket", remedy: "AWS_ENDPOINT_URL"},
		{source: inS3 + "/x", variable: "AWS_ACCESS_KEY_ID=other", cause: "credentials are wrong", remedy: "AWS_PROFILE"},
		{source: inS3 + "/x", variable: "AWS_ACCESS_KEY_ID=", fault: s3(403, "AccessDenied"), cause: "without credentials", remedy: "AWS_ACCESS_KEY_ID"},
		{source: inS3 + "/x", fault: s3(403, "AccessDenied"), kind: fs.ErrPermission, cause: "access is denied", remedy: "s3:GetObject"},
		{source: inS3 + "/x", fault: s3(403, "RequestTimeTooSkewed"), cause: "clock is wrong", remedy: "set it right"},
		{source: web, fault: remotetest.Status(404), kind: fs.ErrNotExist, cause: "no such file", remedy: "check the address"},
		{source: web, fault: remotetest.Status(401), kind: fs.ErrPermission, cause: "access is denied", remedy: "signed address"},
		{source: web, fault: remotetest.Ignore("Range"), kind: errors.ErrUnsupported, cause: "does not serve ranges", remedy: "download it"},
		{source: web, fault: remotetest.Status(200, "Content-Encoding", "gzip"), cause: "encoded as", remedy: "download it"},
		{source: web, fault: loginPage, cause: "web page", remedy: "the file itself"},
		{source: web, fault: remotetest.Status(302, "Location", "/again"), cause: "redirects more than", remedy: "check the address"},
		{source: web, fault: remotetest.Status(429, "Retry-After", "86400"), kind: mmapio.ErrTemporary, cause: "24h", remedy: "try again later"},
		{source: "gs://bucket/x", kind: errors.ErrUnsupported, cause: "not gs://", remedy: "signed https://"},
	} {
		t.Run(c.cause, func(t *testing.T) {
			r := newRig(t, mib)
			if name, value, isSet := strings.Cut(c.variable, "="); isSet {
				t.Setenv(name, value)
			}
			r.Fail(c.fault)
			err := r.tryRead(strings.Replace(c.source, web, r.Web(weights), 1))
			require.ErrorContains(t, err, c.cause)
			require.ErrorContains(t, err, c.remedy)
			if c.kind != nil {
				require.ErrorIs(t, err, c.kind)
			}
			require.LessOrEqual(t, len(r.Requests()), 10, "a refusal is not tried again")
		})
	}
}

func TestCredentialsReachOnlyTheirOwnHost(t *testing.T) {
	r := newRig(t, mib)
	withPassword := strings.Replace(r.Moved(weights), "//", "//user:"+remotetest.Secret+"@", 1) + "?token=" + remotetest.Secret
	requireContent(t, r.content, r.open(withPassword))
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	r.Fail(remotetest.Status(http.StatusTemporaryRedirect, "Location", r.Signed(weights)).If(func(r *http.Request) bool {
		return strings.HasPrefix(r.URL.Path, "/s3/")
	}))
	requireContent(t, r.content, r.open(inS3+"/"+weights))

	for _, request := range r.Requests() {
		if request.Host != r.StorageHost() {
			require.NotEmpty(t, request.Header.Get("Authorization"), request.Path)
			continue
		}
		require.NotContains(t, request.Query, "token")
		require.NotContains(t, fmt.Sprint(request.Header), remotetest.Secret)
		require.Empty(t, request.Header.Get("Authorization")+request.Header.Get("Referer"))
	}
}

func TestErrorsHoldNoSecretThatAServerEchoes(t *testing.T) {
	echo := remotetest.Answer(func(w http.ResponseWriter, r *http.Request) {
		said := fmt.Sprint(r.FormValue("Signature"), " ", r.Header["Authorization"], r.Header["X-Amz-Security-Token"], " http://", r.Host, r.URL)
		remotetest.HubError(w, http.StatusForbidden, "Echo", said)
	})
	eachSource(t, mib, func(t *testing.T, r *rig, source string) {
		if strings.HasPrefix(source, "http") {
			source += "?Signature=" + remotetest.Secret + "%2Fquery"
		}
		object := r.impatient().open(source)
		for _, fault := range []remotetest.Fault{echo, remotetest.HangUp(), echo.If(func(q *http.Request) bool { return q.Method == http.MethodGet })} {
			r.Fail(fault)
			_, readErr := mmapio.ReadAll(object)
			for _, err := range []error{readErr, r.tryRead(source)} {
				require.ErrorContains(t, err, weights)
				require.NotContains(t, err.Error(), remotetest.Secret)
			}
		}
	})
}

func TestNamesFromAServerStayWithinTheCaches(t *testing.T) {
	r := newRig(t, 100)
	r.download(nil)
	outside := filepath.Join(r.Home(), "hf", "outside")
	require.NoError(t, os.WriteFile(outside, version(100, 1), 0o600))
	for _, name := range []string{"../../../../outside", "/etc/hostname", "a/../b", "nul\x00", "..", "."} {
		r.Fail(remotetest.Answer(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `[{"type": "file", "path": "%s", "size": 100}, {"type": "file", "path": "%s", "size": 100, "oid": "../../x"}]`,
				strings.ReplaceAll(name, "\x00", `\u0000`), weights)
		}).If(func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/tree/") }))
		store := r.store(onHub)
		entries, err := store.List(t.Context(), ".")
		require.NoError(t, err)
		require.Equal(t, []mmapio.Entry{{Name: weights, Size: 100}}, entries)
		require.Contains(t, r.notices[len(r.notices)-1], fmt.Sprintf("%q (100 bytes), which is left out", name))
		object, err := store.Open(t.Context(), weights)
		require.NoError(t, err)
		requireContent(t, r.content, object)
		_, err = store.Open(t.Context(), "../../../../outside")
		require.ErrorIs(t, err, fs.ErrNotExist)
	}
	r.restart()
	made, err := filepath.Glob(r.Home() + "/*/*")
	require.NoError(t, err)
	require.Equal(t, []string{r.Home() + "/hf/hub", outside, r.Home() + "/ztfs/ztfs-blocks-v1"}, made)

	r.Fail(remotetest.Status(http.StatusOK, "X-Repo-Commit", "../../.."))
	require.ErrorContains(t, r.tryRead(onHub+"/outside"), "names no commit")
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"https://u:p@host/a.gguf?sig=1#x":         "https://host/a.gguf",
		`get "HTTP://host/a?sig=1": refused`:      `get "HTTP://host/a": refused`,
		"--lora=0.5:https://host/a?x=1&y=2: gone": "--lora=0.5:https://host/a: gone",
		"https://user:p@ss@host/a@b":              "https://host/a@b",
		"http://me:ab/cd@host/a":                  "http://host/a",
		"https://me:12/c?d@example.com/a":         "https://example.com/a",
		"https://me:a@b/c@example.com/a":          "https://example.com/a",
		"s3://key:ab/cd@bucket/a":                 "s3://bucket/a",
		"http://minio:9000/b/model@v1.0/a":        "http://minio:9000/b/model@v1.0/a",
		"hf://owner/name@v1 and what?.gguf":       "hf://owner/name@v1 and what?.gguf",
	} {
		require.Equal(t, want, mmapio.Redact(text))
	}
}
