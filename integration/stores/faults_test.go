package stores

import (
	"context"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/remotetest"
	"ztfs/mmapio"
)

func TestPassingFaultsAreRetried(t *testing.T) {
	eachSource(t, 100, func(t *testing.T, r *rig, source string) {
		r.options.DiskSize = -1
		for _, fault := range []remotetest.Fault{remotetest.Status(503), remotetest.Status(429), remotetest.HangUp()} {
			r.restart()
			r.Fail(fault.Times(1))
			object := r.open(source)
			r.Fail(fault.Times(1))
			requireContent(t, r.content, object)
		}
	})
}

// refuse makes the next n requests fail, and returns the waits after each.
func (r *rig) refuse(n int64, fault remotetest.Fault) (waits []time.Duration) {
	object := r.open(r.Web(weights))
	var mu sync.Mutex
	var last time.Time
	fault = fault.Times(n)
	r.Fail(func(w http.ResponseWriter, request *http.Request, sound http.Handler) {
		mu.Lock()
		waits, last = append(waits, time.Since(last)), time.Now()
		mu.Unlock()
		fault(w, request, sound)
	})
	requireContent(r.t, r.content, object)
	mu.Lock()
	defer mu.Unlock()
	return waits[1:]
}

func TestRetriesBackOff(t *testing.T) {
	waits := newRig(t, 100).refuse(3, remotetest.Status(500))
	require.Len(t, waits, 3)
	for i, wait := range waits {
		require.GreaterOrEqual(t, wait, 50*time.Millisecond<<i)
	}
}

func TestAPauseThatTheServerAsksForIsKept(t *testing.T) {
	for name, value := range map[string]string{"Retry-After": "1", "RateLimit": `"resolvers";r=0;t=1`} {
		waits := newRig(t, 100).impatient().refuse(1, remotetest.Status(429, name, value))
		require.Len(t, waits, 1)
		require.GreaterOrEqual(t, waits[0], time.Second, name)
	}
}

func TestABodyResumesWhereItStopped(t *testing.T) {
	const size, sent = 20_000, 7_001
	for name, fault := range map[string]remotetest.Fault{"cut": remotetest.HangUp(), "silent": remotetest.Silence()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, size).impatient()
			object := r.open(r.Web(weights))
			r.Fail(fault.After(sent))
			requireContent(t, r.content, object)
			require.EqualValues(t, size, r.network.Fetched())
			requests := r.Requests()
			require.Equal(t, "bytes=14002-19999", requests[len(requests)-1].Header.Get("Range"))
		})
	}
}

func TestANetworkThatComesBackHeals(t *testing.T) {
	for name, fault := range map[string]remotetest.Fault{"silent for": remotetest.Silence(), "connection to": remotetest.HangUp(), "is failing": remotetest.Status(502)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3*mib).impatient()
			object := r.open(onHub + "/" + weights)
			r.Fail(fault)
			_, err := mmapio.ReadAll(object)
			require.ErrorIs(t, err, mmapio.ErrTemporary)
			require.ErrorContains(t, err, name)
			r.Fail(nil)
			requireContent(t, r.content, object)
		})
	}
}

func TestAWaitingReadCanBeEnded(t *testing.T) {
	for _, byClosing := range []bool{false, true} {
		r := newRig(t, mib)
		ctx, end := context.WithCancel(t.Context())
		defer end()
		object, err := r.store(r.Web("")).Open(ctx, weights)
		require.NoError(t, err)
		if byClosing {
			end = r.network.Close
		}
		r.Fail(func(w http.ResponseWriter, request *http.Request, sound http.Handler) {
			go end()
			remotetest.Silence()(w, request, sound)
		})
		_, err = mmapio.ReadAll(object)
		require.ErrorIs(t, err, context.Canceled)
	}
}

func TestAnExpiredURLIsRenewed(t *testing.T) {
	eachSource(t, 4*mib, func(t *testing.T, r *rig, source string) {
		object := r.open(source)
		for off := int64(3 * mib); off >= 0; off -= mib {
			requireContent(t, r.content[off:off+mib], mmapio.Slice(object, off, mib))
			r.ExpireURLs()
		}
	})
}

func TestARefusalThatIsNoExpiryIsReported(t *testing.T) {
	r := newRig(t, 100)
	object := r.open(onHub + "/" + weights)
	before := len(r.Requests())
	r.Fail(remotetest.Answer(func(w http.ResponseWriter, _ *http.Request) {
		remotetest.S3Error(w, http.StatusForbidden, "AccessDenied", "blocked in your region")
	}).If(func(request *http.Request) bool { return request.Host == r.StorageHost() }))
	_, err := mmapio.ReadAll(object)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, err, "blocked in your region")
	require.Len(t, r.Requests(), before+4, "two URLs, each resolved and tried")
}

// validators gives a server other ways to tell versions apart than a strong ETag.
type validators struct {
	http.ResponseWriter
	rewrite func(header http.Header, etag string)
}

func (w validators) WriteHeader(status int) {
	etag := w.Header().Get("ETag")
	w.Header().Del("ETag")
	w.rewrite(w.Header(), etag)
	w.ResponseWriter.WriteHeader(status)
}

func withValidators(rewrite func(header http.Header, etag string)) remotetest.Fault {
	return func(w http.ResponseWriter, r *http.Request, sound http.Handler) {
		sound.ServeHTTP(validators{w, rewrite}, r)
	}
}

func TestTwoVersionsAreNeverMixed(t *testing.T) {
	dated := withValidators(func(header http.Header, etag string) {
		header.Set("Last-Modified", time.Unix(int64(etag[1])<<16|int64(etag[2])<<8|int64(etag[3]), 0).UTC().Format(http.TimeFormat))
	})
	for name, c := range map[string]struct {
		source  string
		server  remotetest.Fault
		newSize int
	}{
		"strong ETag":         {"web", nil, mib},
		"behind a redirect":   {"redirect", nil, mib},
		"S3":                  {"s3", nil, mib},
		"If-Match is ignored": {"web", remotetest.Ignore("If-Match"), mib},
		"weak ETag":           {"web", withValidators(func(header http.Header, etag string) { header.Set("ETag", "W/"+etag) }), mib},
		"only a time":         {"web", dated, mib},
		"a time and one ETag": {"web", func(w http.ResponseWriter, r *http.Request, sound http.Handler) {
			r.Header.Del("If-Match")
			dated(validators{w, func(header http.Header, _ string) { header.Set("ETag", `"1"`) }}, r, sound)
		}, mib},
		"only a size": {"web", withValidators(func(http.Header, string) {}), mib + 1},
		"cut short":   {"web", withValidators(func(http.Header, string) {}), 10},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mib)
			r.Fail(c.server)
			source, newer := r.sources()[c.source], version(c.newSize, 1)
			object := r.open(source)
			requireContent(t, r.content[:100], mmapio.Slice(object, 0, 100))
			r.Put(weights, newer)
			_, err := mmapio.ReadAll(object)
			require.ErrorIs(t, err, mmapio.ErrChanged)
			requireContent(t, r.content[:100], mmapio.Slice(object, 0, 100))
			r.restart()
			requireContent(t, newer, r.open(source))
		})
	}
}

func TestAFileWithoutAVersionIsNotReused(t *testing.T) {
	r := newRig(t, 100)
	r.Fail(withValidators(func(http.Header, string) {}))
	requireContent(t, r.content, r.open(r.Web(weights)))
	r.Put(weights, version(100, 1))
	r.restart()
	requireContent(t, version(100, 1), r.open(r.Web(weights)))
}

func TestAnAnswerWithOtherBytesIsRefused(t *testing.T) {
	r := newRig(t, 4*mib).impatient()
	object := r.open(r.Web(weights))
	r.Fail(remotetest.Ignore("Range"))
	_, err := mmapio.ReadAll(mmapio.Slice(object, 2*mib, 100))
	require.ErrorContains(t, err, "does not serve ranges")
}

func TestARangeThatIsIgnoredOnceIsAskedForAgain(t *testing.T) {
	r := newRig(t, 4*mib)
	r.Fail(remotetest.Ignore("Range").Times(1))
	object := r.open(r.Web(weights))
	r.Fail(remotetest.Ignore("Range").Times(1))
	requireContent(t, r.content[2*mib:], mmapio.Slice(object, 2*mib, 2*mib))
}

func TestASmallFileNeedsNoRanges(t *testing.T) {
	r := newRig(t, 300_000)
	r.Fail(remotetest.Ignore("Range"))
	requireContent(t, r.content, r.open(r.Web(weights)))
}

// likeNginx gives every file of one size the same validators.
var likeNginx = withValidators(func(header http.Header, _ string) {
	header.Set("ETag", `"65920080-4b"`)
	header.Set("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
})

func TestFilesWithOneETagStayApart(t *testing.T) {
	r := newRig(t, mib)
	other := version(mib, 1)
	r.Put("other.bin", other)
	var latest atomic.Value
	latest.Store(weights)
	r.Fail(func(w http.ResponseWriter, request *http.Request, sound http.Handler) {
		request.Header.Del("If-Match")
		if name := request.FormValue("policy"); name != "" {
			request.URL.Path = "/web/" + name
		}
		if request.URL.Path == "/web/latest" {
			http.Redirect(w, request, r.Signed(latest.Load().(string)), http.StatusFound)
			return
		}
		likeNginx(w, request, sound)
	})
	requireContent(t, r.content, r.open(r.Web("x?policy="+weights)))
	requireContent(t, other, r.open(r.Web("x?policy=other.bin")))

	before := r.open(r.Web("latest"))
	requireContent(t, r.content[:100], mmapio.Slice(before, 0, 100))
	latest.Store("other.bin")
	r.ExpireURLs()
	_, err := mmapio.ReadAll(before)
	require.ErrorIs(t, err, mmapio.ErrChanged)
	requireContent(t, other, r.open(r.Web("latest")))
}

func TestWaitsForANewURLDoNotAddUp(t *testing.T) {
	r := newRig(t, 16*mib).impatient()
	object := r.open(onHub + "/" + weights)
	before := len(r.Requests())
	r.Fail(remotetest.Status(http.StatusServiceUnavailable))
	_, err := mmapio.ReadAll(object)
	require.ErrorIs(t, err, mmapio.ErrTemporary)
	require.Less(t, len(r.Requests())-before, 16, "all ranges share the tries of one")
}
