package stores

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/remotetest"
	"ztfs/mmapio"
)

func TestS3FindsTheRegionOfABucket(t *testing.T) {
	r := newRig(t, 100)
	r.Fail(remotetest.Status(http.StatusMovedPermanently, "X-Amz-Bucket-Region",
		"eu-north-1").If(func(r *http.Request) bool {
		return !strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/")
	}))
	requireContent(t, r.content, r.open(inS3+"/"+weights))
}

// listAs answers each listing with what page gives for the request.
func (r *rig) listAs(page func(*http.Request) string) {
	r.Fail(remotetest.Answer(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprintf(w, "<ListBucketResult>%s</ListBucketResult>", page(request))
	}).If(func(request *http.Request) bool { return request.URL.Query().Has("delimiter") }))
}

func listed(key string) string {
	return "<Contents><Key>" + key +
		"</Key><Size>100</Size><LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
}

func (r *rig) requireListing(want ...string) {
	entries, err := r.store(inS3).List(r.t.Context(), ".")
	require.NoError(r.t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	require.Equal(r.t, want, names)
}

func TestS3KeysAreListedInURLEncoding(t *testing.T) {
	r := newRig(t, 100)
	r.listAs(func(request *http.Request) string {
		return "<EncodingType>" + request.FormValue("encoding-type") + "</EncodingType>" + listed("a%1B+b%2B")
	})
	r.requireListing("a\x1b b+")
	r.listAs(func(*http.Request) string { return listed("a%1B+b") })
	r.requireListing("a%1B+b")
}

func TestATruncatedS3ListingIsFollowedOrRefused(t *testing.T) {
	r := newRig(t, 100)
	const firstPage = "<IsTruncated>true</IsTruncated>"
	r.listAs(func(request *http.Request) string {
		if request.FormValue("marker") == "a" {
			return listed("b")
		}
		return firstPage + listed("a")
	})
	r.requireListing("a", "b")
	r.listAs(func(*http.Request) string { return firstPage + listed("a") })
	_, err := r.store(inS3).List(t.Context(), ".")
	require.ErrorContains(t, err, "cuts its listing short")
}

func TestAnS3ObjectWithoutAnETagIsPinnedByItsTime(t *testing.T) {
	r := newRig(t, 100)
	r.listAs(func(*http.Request) string { return listed(weights) })
	store := r.store(inS3)
	_, err := store.List(t.Context(), ".")
	require.NoError(t, err)
	object, err := store.Open(t.Context(), weights)
	require.NoError(t, err)
	r.Fail(likeNginx)
	_, err = mmapio.ReadAll(object)
	require.ErrorIs(t, err, mmapio.ErrChanged)
}

func TestAnEmptyObjectDoesNotHideItsPrefix(t *testing.T) {
	r := newRig(t, 100)
	r.Put("run", nil)
	r.Put("run/x", []byte("x"))
	for _, source := range []string{inS3 + "/run", inS3 + "/run/"} {
		store, name, err := r.network.FindStore(t.Context(), source)
		require.NoError(t, err)
		entry, err := store.Stat(t.Context(), name)
		require.NoError(t, err)
		require.True(t, entry.IsDir, source)
	}
	entries, err := r.store(inS3).List(t.Context(), ".")
	require.NoError(t, err)
	require.Equal(t, mmapio.Entry{Name: "run", IsDir: true}, entries[0])
}

func TestALabelThatIsNoEncodingIsIgnored(t *testing.T) {
	r := newRig(t, 100)
	r.Fail(withValidators(func(header http.Header, etag string) {
		header.Set("ETag", etag)
		header.Set("Content-Encoding", "aws-chunked")
	}))
	requireContent(t, r.content, r.open(inS3+"/"+weights))
}

func (r *rig) writeAWS(variable, text string) {
	path := filepath.Join(r.Home(), variable)
	require.NoError(r.t, os.WriteFile(path, []byte(text), 0o600))
	r.t.Setenv(variable, path)
}

func TestRenewedS3CredentialsAreTakenUp(t *testing.T) {
	r := newRig(t, 100)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	logIn := func(token string) {
		r.writeAWS("AWS_SHARED_CREDENTIALS_FILE",
			"[default]\naws_secret_access_key = x\naws_access_key_id = "+remotetest.AccessKey+"\naws_session_token = "+token)
	}
	logIn("old")
	object := r.open(inS3 + "/" + weights)
	logIn("new")
	r.Fail(remotetest.Status(http.StatusBadRequest).If(func(request *http.Request) bool {
		return request.Header.Get("X-Amz-Security-Token") == "old"
	}))
	requireContent(t, r.content, object)
}
