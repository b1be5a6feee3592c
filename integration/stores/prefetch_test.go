package stores

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/remotetest"
	"ztfs/mmapio"
)

// stream reads a range of the file as the kernel does, and checks it.
func (r *rig) stream(object mmapio.Source, start, length int64) {
	src, buffer := mmapio.Slice(object, start, length), make([]byte, min(length, 128<<10))
	for off := int64(0); off < length; off += int64(len(buffer)) {
		p, _ := mmapio.Clip(buffer, off, length)
		assert.NoError(r.t, mmapio.ReadFull(src, p, off))
		assert.True(r.t, string(p) == string(r.content[start+off:][:len(p)]), "at %d", start+off)
	}
}

// requested returns how many bytes the client has asked for, once it has stopped asking.
func (r *rig) requested() (total int64) {
	r.network.Close()
	for _, request := range r.Requests() {
		first, last := boundsOf(request.Header)
		total += last + 1 - first
	}
	return total
}

func boundsOf(header http.Header) (first, last int64) {
	_, _ = fmt.Sscanf(header.Get("Range"), "bytes=%d-%d", &first, &last)
	return first, last
}

func TestOneTensorFetchesLittleBeyondIt(t *testing.T) {
	r := newRig(t, 16*mib)
	r.stream(r.open(r.Web(weights)), 3*mib+17, 4*mib)
	require.Less(t, r.requested(), int64(4*mib+64<<10))
}

func TestARankFetchesLittleBeyondItsShare(t *testing.T) {
	for _, tensor := range []int64{256 << 10, 4 * mib} {
		for _, c := range []struct{ rank, of int64 }{{0, 2}, {1, 2}, {1, 4}, {3, 4}} {
			r := newRig(t, 16*mib)
			object := r.open(r.Web(weights))
			for start := int64(0); start < object.Size(); start += tensor {
				r.stream(object, start+tensor/c.of*c.rank, tensor/c.of)
			}
			require.Less(t, r.requested(), 16*mib/c.of*5/4, "%v of %d", c, tensor)
		}
	}
}

// holdBack lets no request that starts at or after off be answered until the test ends, and counts those.
func (r *rig) holdBack(off int64) *atomic.Int64 {
	var held atomic.Int64
	r.Fail(remotetest.Silence().If(func(request *http.Request) bool {
		first, _ := boundsOf(request.Header)
		return first >= off && held.Add(1) > 0
	}))
	return &held
}

func TestEachReaderIsFetchedForInParallel(t *testing.T) {
	const readers, apart = 4, 8 * mib
	r := newRig(t, readers*apart)
	object := r.open(r.Web(weights))
	var ahead [readers]atomic.Int64
	r.Fail(remotetest.Silence().If(func(request *http.Request) bool {
		first, _ := boundsOf(request.Header)
		return first%apart >= mib && ahead[first/apart].Add(1) > 0
	}))
	for off := int64(0); off < mib; off += 128 << 10 {
		for i := range int64(readers) {
			require.NoError(t, mmapio.ReadFull(mmapio.Slice(object, i*apart, mib+mib), make([]byte, 128<<10), off))
		}
	}
	for i := range ahead {
		require.Eventually(t, func() bool { return ahead[i].Load() >= 2 }, time.Minute, time.Millisecond, "reader %d", i)
	}
}

func TestADemandOvertakesPrefetch(t *testing.T) {
	r := newRig(t, 40*mib)
	r.options.Memory = 64 * mib
	r.restart()
	object := r.open(r.Web(weights))
	held := r.holdBack(mib)
	mmapio.Prefetch(mmapio.Slice(object, mib, 39*mib))
	require.Eventually(t, func() bool { return held.Load() == 32 }, time.Minute, time.Millisecond)
	r.Fail(nil)
	r.stream(object, 0, 100)
	r.stream(object, 40*mib-100, 100) // This one is last in the queue.
	require.Len(t, r.Requests(), 1+32+2)
}

func TestNearRangesAreJoined(t *testing.T) {
	r := newRig(t, mib)
	object := r.open(r.Web(weights))
	var heads []mmapio.Source
	for off := int64(0); off < mib; off += 10_000 {
		heads = append(heads, mmapio.Slice(object, off, 100))
	}
	mmapio.Prefetch(heads...)
	for i, head := range heads {
		requireContent(t, r.content[i*10_000:][:100], head)
	}
	require.LessOrEqual(t, len(r.Requests()), 3)
}

func TestSmallTensorsAreFetchedTogether(t *testing.T) {
	const tensor, header = 32 << 10, 100
	for name, read := range map[string]func(r *rig, object mmapio.Source, off int64){
		"by a reader of all": func(r *rig, object mmapio.Source, off int64) {
			r.stream(object, off+tensor, header) // as a second thread would
			r.stream(object, off+header, tensor-header)
		},
		"by a parser that skips them": func(r *rig, object mmapio.Source, off int64) {
			if off%(4*tensor) == 0 {
				require.NoError(r.t, mmapio.ReadFull(object, make([]byte, header), off))
			}
		},
	} {
		r := newRig(t, 1025*tensor)
		object := r.open(r.Web(weights))
		for i := range int64(1024) {
			read(r, object, i*tensor)
		}
		require.Less(t, len(r.Requests()), 200, name)
	}
}

func TestRandomReadsThroughSmallCaches(t *testing.T) {
	r := newRig(t, 48*mib+5)
	r.options.DiskSize = 20 * mib
	r.restart()
	object := r.open(r.Web(weights))
	r.Fail(remotetest.HangUp().After(100_000).If(func(*http.Request) bool { return rand.N(8) == 0 }))
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			for range 12 {
				length := 1 + rand.Int64N(1<<rand.N(23))
				r.stream(object, rand.Int64N(object.Size()-length+1), length)
			}
		})
	}
	readers.Wait()
}

func TestASecondProcessFetchesNothing(t *testing.T) {
	eachSource(t, 4*mib+5, func(t *testing.T, r *rig, source string) {
		for range 2 {
			r.restart()
			r.stream(r.open(source), mib+1, 3*mib+4)
		}
		require.Zero(t, r.network.Fetched())
	})
}

func TestANewSignatureFindsTheCachedBlocks(t *testing.T) {
	r := newRig(t, 100)
	for _, c := range []struct {
		query   string
		fetched int64
	}{{"X-Amz-Signature=1", 100}, {"X-Amz-Signature=2", 0}, {"X-Amz-Signature=2&versionId=3", 100}} {
		r.restart()
		requireContent(t, r.content, r.open(r.Web(weights)+"?"+c.query))
		require.Equal(t, c.fetched, r.network.Fetched(), c.query)
	}
}

func TestACacheThatCannotBeWrittenCostsOneNotice(t *testing.T) {
	r := newRig(t, 4*mib)
	require.NoError(t, os.WriteFile(filepath.Join(r.Home(), "ztfs"), nil, 0o600))
	requireContent(t, r.content, r.open(r.Web(weights)))
	r.network.Close()
	require.Len(t, r.notices, 1)
	require.Contains(t, r.notices[0], "--cache-dir")
}
