package stores

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/remotetest"
	"ztfs/mmapio"
)

func (r *rig) writeHub(name string, content []byte) {
	path := filepath.Join(r.Home(), "hf", name)
	require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(r.t, os.WriteFile(path, content, 0o600))
}

// download puts files of the first commit where huggingface_hub would.
func (r *rig) download(files map[string][]byte) {
	const repository = "hub/models--owner--model/"
	r.writeHub(repository+"refs/main", []byte(remotetest.Commit(0)))
	for name, content := range files {
		r.writeHub(repository+"snapshots/"+remotetest.Commit(0)+"/"+name, content)
	}
}

func TestHubAddresses(t *testing.T) {
	r := newRig(t, 1)
	r.Fail(remotetest.Status(http.StatusOK, "X-Repo-Commit", remotetest.Commit(7)))
	for source, want := range map[string]struct{ address, asked string }{
		"hf://a/b":                         {"hf://a/b", "a/b/resolve/main/config.json"},
		"HF://models/a/b/":                 {"hf://a/b", "a/b/resolve/main/config.json"},
		"hf://a/b@v1/sub/x@2.gguf":         {"hf://a/b@v1/sub/x@2.gguf", "a/b/resolve/v1/sub/x@2.gguf"},
		"hf://datasets/a/b@refs/pr/3/x.pt": {"hf://datasets/a/b@refs%2Fpr%2F3/x.pt", "datasets/a/b/resolve/refs/pr/3/x.pt"},
		"https://huggingface.co/a/b":       {"hf://a/b", "a/b/resolve/main/config.json"},
		"https://hf.co/a/b/tree/v1/onnx":   {"hf://a/b@v1/onnx", "a/b/resolve/v1/onnx"},
		"https://huggingface.co/a/b/blob/main/x%20y.gguf?download=true": {"hf://a/b@main/x y.gguf", "a/b/resolve/main/x y.gguf"},
		os.Getenv("HF_ENDPOINT") + "/a/b/resolve/main/x.gguf":           {"hf://a/b@main/x.gguf", "a/b/resolve/main/x.gguf"},
	} {
		// HF_ENDPOINT takes the place of the Hub's own host in its web addresses too.
		store, name, err := r.network.FindStore(t.Context(), source)
		require.NoError(t, err)
		require.Equal(t, want.address, store.Address(name))
		require.Contains(t, mmapio.Pinned(store, name), "a/b@"+remotetest.Commit(7))
		requests := r.Requests()
		require.Equal(t, "/hub/"+want.asked, requests[len(requests)-1].Path)
	}
}

func TestHubStaysAtOneCommit(t *testing.T) {
	r := newRig(t, mib)
	store, newer := r.store(onHub), version(mib, 1)
	r.Put(weights, newer)
	object, err := store.Open(t.Context(), weights)
	require.NoError(t, err)
	requireContent(t, r.content, object)
	requireContent(t, newer, r.open(onHub+"/"+weights))
	requireContent(t, r.content, r.open(mmapio.Pinned(store, weights)))
}

func TestHubCommitsShareTheBlocksOfAFile(t *testing.T) {
	r := newRig(t, mib)
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	r.Put("README.md", []byte("new"))
	r.restart()
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	require.Zero(t, r.network.Fetched())
}

// A plain file server makes its ETags of a time and a size, which shards often have in common.
func TestAMirrorsFilesWithOneETagStayApart(t *testing.T) {
	r := newRig(t, mib)
	other := version(mib, 1)
	r.Put("other.bin", other)
	r.Fail(func(w http.ResponseWriter, request *http.Request, sound http.Handler) {
		answer := httptest.NewRecorder()
		sound.ServeHTTP(answer, request)
		maps.Copy(w.Header(), answer.Header())
		w.Header().Del("X-Linked-Etag")
		w.Header().Set("ETag", `"6b2f8a10-100000"`)
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w) // The client may have gone.
	})
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	r.restart()
	requireContent(t, other, r.open(onHub+"/other.bin"))
}

func TestHubIsAskedOnceForASignedURL(t *testing.T) {
	r := newRig(t, 8*mib)
	object := r.open(onHub + "/" + weights)
	before := len(r.Requests())
	requireContent(t, r.content, object)
	resolves := 0
	for _, request := range r.Requests()[before:] {
		if request.Host != r.StorageHost() {
			resolves++
			require.Empty(t, request.Header.Get("Range"), "it could be signed into the URL")
		}
	}
	require.Equal(t, 1, resolves)
}

func TestHubFilesAreReadFromItsLocalCache(t *testing.T) {
	r := newRig(t, mib)
	r.download(map[string][]byte{weights: r.content})
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	require.Zero(t, r.Sent())

	r.Fail(remotetest.HangUp())
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	require.Contains(t, r.notices[0], "read from the Hub's local cache")

	r.Fail(nil)
	r.download(map[string][]byte{weights: r.content[:100]})
	requireContent(t, r.content, r.open(onHub+"/"+weights))
}

func TestABlobOfAnotherCommitIsNotFetchedAgain(t *testing.T) {
	r := newRig(t, mib)
	r.writeHub(fmt.Sprintf("hub/models--owner--model/blobs/%x", sha256.Sum256(r.content)), r.content)
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	require.Zero(t, r.Sent())
}

func TestInAnOutageOnlyACompleteSnapshotIsAFolder(t *testing.T) {
	r := newRig(t, 100).impatient()
	r.download(map[string][]byte{weights: r.content})
	r.Fail(remotetest.Status(http.StatusServiceUnavailable))
	requireOutage := func() {
		_, _, err := r.network.FindStore(t.Context(), onHub)
		require.ErrorIs(t, err, mmapio.ErrTemporary)
		require.ErrorContains(t, err, "HF_HUB_OFFLINE=1")
		_, err = r.store(onHub+"/"+weights).Stat(t.Context(), "config.json")
		require.ErrorIs(t, err, mmapio.ErrTemporary)
	}
	requireOutage()
	r.writeHub("hub/models--owner--model/trees/"+remotetest.Commit(0)+".json",
		[]byte(`{"format_version": 1, "files": {"weights.bin": {"size": 100}, "config.json": {"size": 2}}}`))
	requireOutage()
	r.download(map[string][]byte{"config.json": []byte("{}")})
	entries, err := r.store(onHub).List(t.Context(), ".")
	require.NoError(t, err)
	require.Len(t, entries, 2)
}

// readInOrder reads the file's MiBs in the given order, and returns the first error.
func readInOrder(object mmapio.Object, order ...int64) (err error) {
	for _, i := range order {
		// Padding between tensors is never read.
		_, readErr := mmapio.ReadAll(mmapio.Slice(object, i*mib+32, mib-32))
		err = cmp.Or(err, readErr)
	}
	return err
}

func TestAHubFileThatIsReadWholeIsChecked(t *testing.T) {
	for name, order := range map[string][]int64{"forward": {0, 1, 2, 3}, "out of order": {3, 1, 0, 2}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 4*mib)
			damaged := bytes.Clone(r.content)
			damaged[mib+mib/2] ^= 1
			r.Fail(remotetest.Answer(func(w http.ResponseWriter, request *http.Request) {
				http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(damaged))
			}).If(func(request *http.Request) bool { return request.Host == r.StorageHost() }))
			object := r.open(onHub + "/" + weights)
			require.ErrorIs(t, readInOrder(object, order...), mmapio.ErrCorrupt)
			require.ErrorContains(t, readInOrder(object, 0), "do not match the Hub's digest")

			r.Fail(nil)
			r.restart()
			require.NoError(t, readInOrder(r.open(onHub+"/"+weights), order...), "the damage is not kept")

			r.download(map[string][]byte{weights: damaged})
			require.ErrorContains(t, readInOrder(r.open(onHub+"/"+weights), order...), "download it again")
		})
	}
}

func TestASmallHubFileIsCheckedAsAGitBlob(t *testing.T) {
	r := newRig(t, 1)
	r.Fail(remotetest.Answer(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 64))
		w.Header().Set("ETag", `"ce013625030ba8dba906f756967f9e9ca394464a"`) // echo hello | git hash-object --stdin
		http.ServeContent(w, request, "", time.Time{}, strings.NewReader(path.Base(request.URL.Path)+"\n"))
	}))
	require.ErrorIs(t, r.tryRead(onHub+"/jello"), mmapio.ErrCorrupt)
	r.restart()
	require.NoError(t, r.tryRead(onHub+"/hello"))
}

func TestSubfoldersTakeNoCallsOfTheirOwn(t *testing.T) {
	r := newRig(t, 1)
	store := r.store(onHub)
	r.Fail(remotetest.Answer(func(w http.ResponseWriter, request *http.Request) {
		if request.FormValue("recursive") == "true" {
			fmt.Fprint(w, `[{"type": "directory", "path": "a"}, {"type": "directory", "path": "a/b"}, {"type": "file", "path": "a/b/c", "size": 1}]`)
		}
	}).Times(1))
	for _, step := range [][2]string{{".", "a"}, {"a", "b"}, {"a/b", "c"}} {
		entries, err := store.List(t.Context(), step[0])
		require.NoError(t, err)
		require.Len(t, entries, 1)
		require.Equal(t, step[1], entries[0].Name)
	}
}

func TestAFailedListingIsNoMissingFolder(t *testing.T) {
	r := newRig(t, 1).impatient()
	r.Put("sub/x", nil)
	r.Fail(remotetest.Status(http.StatusServiceUnavailable).If(func(request *http.Request) bool {
		return strings.Contains(request.URL.Path, "/tree/") || request.URL.Query().Has("prefix")
	}))
	for _, source := range []string{onHub + "/sub", inS3 + "/sub"} {
		require.ErrorIs(t, r.tryRead(source), mmapio.ErrTemporary, source)
	}
}

func TestAMirrorGetsThePasswordOfItsAddress(t *testing.T) {
	r := newRig(t, 100)
	t.Setenv("HF_ENDPOINT", strings.Replace(os.Getenv("HF_ENDPOINT"), "//", "//me:a%2Fb@", 1))
	requireContent(t, r.content, r.open(onHub+"/"+weights))
	for _, request := range r.Requests() {
		_, password, _ := (&http.Request{Header: request.Header}).BasicAuth()
		require.Equal(t, request.Host != r.StorageHost(), password == "a/b", request.Path)
	}
}

func TestARenewedTokenIsTakenUp(t *testing.T) {
	r := newRig(t, 100)
	t.Setenv("HF_TOKEN", "")
	r.writeHub("token", []byte("hf_old"))
	object := r.open(onHub + "/" + weights)
	r.writeHub("token", []byte("hf_new"))
	r.Fail(remotetest.Status(http.StatusUnauthorized).If(func(request *http.Request) bool {
		return request.Header.Get("Authorization") == "Bearer hf_old"
	}))
	requireContent(t, r.content, object)
}

func TestHubTokenComesFromItsFile(t *testing.T) {
	r := newRig(t, 1)
	t.Setenv("HF_TOKEN", "")
	sent := func() string {
		r.store(onHub)
		requests := r.Requests()
		return strings.TrimPrefix(requests[len(requests)-1].Header.Get("Authorization"), "Bearer ")
	}
	require.Empty(t, sent())
	for _, saved := range []string{"hf_x", "hf_x\n", " hf_x\r\n", "\ufeffhf_x\r\n", "\xff\xfeh\x00f\x00_\x00x\x00\r\x00\n\x00"} {
		r.writeHub("token", []byte(saved))
		require.Equal(t, "hf_x", sent(), "%q", saved)
	}
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	require.Empty(t, sent())
}
