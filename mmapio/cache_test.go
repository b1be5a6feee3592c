package mmapio

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sample is several times the smallest cache, and ends in a partial block.
var sample = sync.OnceValue(func() []byte {
	data := make([]byte, 11<<20+123)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

func smallCache(t *testing.T, dir string) *Cache {
	c := NewCache(0, dir)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// tally counts what a source's decoder was asked to do.
type tally struct{ opens, closes, decoded atomic.Int64 }

type talliedReader struct {
	io.Reader
	*tally
}

func (r talliedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.decoded.Add(int64(n))
	return n, err
}

func (r talliedReader) Close() error { r.closes.Add(1); return nil }

func (y *tally) stream(c *Cache, src Source) Source {
	return c.Stream(src.Size(), func() (io.ReadCloser, error) {
		y.opens.Add(1)
		return talliedReader{NewReader(src), y}, nil
	})
}

func (y *tally) frames(c *Cache, src Source) Source {
	const frame = 300_000
	ends := []int64{0} // An empty frame does no harm.
	for end := int64(0); end < src.Size(); {
		end = min(end+frame, src.Size())
		ends = append(ends, end)
	}
	return c.Frames(ends, func(i int, dst []byte) error {
		y.decoded.Add(int64(len(dst)))
		return ReadFull(src, dst, ends[i-1])
	})
}

func (y *tally) resumable(c *Cache, src Source) Source {
	return c.Resumable(src.Size(), 70_000, func(position int64, dst []byte) (int64, error) {
		y.decoded.Add(int64(len(dst)))
		return position + 3*int64(len(dst)), ReadFull(src, dst, position/3)
	})
}

var sourceKinds = map[string]func(*tally, *Cache, Source) Source{
	"frames": (*tally).frames, "stream": (*tally).stream, "resumable": (*tally).resumable,
}

const piece = 200_000

func forwards(n int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	return order
}

func backwards(n int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = n - 1 - i
	}
	return order
}

func shuffled(n int) []int { return rand.New(rand.NewPCG(1, 2)).Perm(n) }

func assertPiece(t *testing.T, src Source, off int) {
	want := sample()[off:min(off+piece, int(src.Size()))]
	got := make([]byte, len(want))
	if assert.NoError(t, ReadFull(src, got, int64(off))) {
		assert.True(t, bytes.Equal(want, got), "wrong bytes at %d", off)
	}
}

func assertSample(t *testing.T, src Source, order func(int) []int) {
	for _, i := range order(int(src.Size()/piece) + 1) {
		assertPiece(t, src, i*piece)
	}
}

func TestForwardReadDecodesOnceAndNeverSpills(t *testing.T) {
	for name, kind := range sourceKinds {
		t.Run(name, func(t *testing.T) {
			var y tally
			c := smallCache(t, t.TempDir())
			src := kind(&y, c, Bytes(sample()))
			require.Zero(t, y.opens.Load()+y.decoded.Load())
			assertSample(t, src, forwards)
			c.workers.Wait()
			require.Equal(t, src.Size(), y.decoded.Load())
			require.Nil(t, c.spill.file)
			require.Equal(t, y.opens.Load(), y.closes.Load())
		})
	}
}

func TestStreamDecodesOnceInAnyOrder(t *testing.T) {
	for _, order := range []func(int) []int{backwards, shuffled} {
		for _, kind := range []string{"stream", "resumable"} {
			var y tally
			dir := t.TempDir()
			c := smallCache(t, dir)
			assertSample(t, sourceKinds[kind](&y, c, Bytes(sample())), order)
			c.workers.Wait()
			require.EqualValues(t, len(sample()), y.decoded.Load())
			require.LessOrEqual(t, c.kept.bytes+c.spent.bytes, c.size)
			require.Positive(t, c.spill.size)
			names, err := os.ReadDir(dir)
			require.NoError(t, err)
			require.Empty(t, names)
		}
	}
}

func TestRereadingStopsDecoding(t *testing.T) {
	for name, kind := range sourceKinds {
		var y tally
		c := smallCache(t, t.TempDir())
		src := kind(&y, c, Bytes(sample()))
		for _, order := range []func(int) []int{forwards, backwards, shuffled, forwards} {
			assertSample(t, src, order)
			c.workers.Wait() // Reading ahead may outlast the reads.
		}
		decoded := y.decoded.Load()
		assertSample(t, src, shuffled)
		require.Equal(t, decoded, y.decoded.Load(), name)
	}
}

func TestFramesDecodeOnlyWhatIsAsked(t *testing.T) {
	var y tally
	c := smallCache(t, t.TempDir())
	src := y.frames(c, Bytes(sample()))
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() { assert.NoError(t, ReadFull(src, make([]byte, 10), 9_000_000)) })
	}
	readers.Wait()
	c.workers.Wait()
	require.EqualValues(t, 300_000, y.decoded.Load())
}

func TestReadAheadPassesASequentialReader(t *testing.T) {
	for name, kind := range sourceKinds {
		var y tally
		c := smallCache(t, t.TempDir())
		src := kind(&y, c, Bytes(sample()))
		for _, i := range []int{0, 2, 1, 3} {
			assertPiece(t, src, i*piece)
		}
		c.workers.Wait()
		require.Greater(t, y.decoded.Load(), int64(4*piece+slotSize/2), name)
		require.Less(t, y.decoded.Load(), int64(4*slotSize), name)
	}
}

func TestNestedSourcesUnderConcurrentReaders(t *testing.T) {
	c := smallCache(t, t.TempDir())
	c.spill.limit = 12 * slotSize
	var y tally
	src := y.frames(c, y.stream(c, y.frames(c, y.resumable(c, Bytes(sample()[:6<<20])))))
	var readers sync.WaitGroup
	for _, order := range []func(int) []int{forwards, backwards, shuffled, forwards} {
		readers.Go(func() { assertSample(t, src, order) })
	}
	readers.Wait()
}

func TestReadsSurviveABadCacheDisk(t *testing.T) {
	broken := func(flag int) func(*Cache) {
		return func(c *Cache) {
			file, err := os.OpenFile(filepath.Join(t.TempDir(), "spill"), flag|os.O_CREATE, 0o600)
			require.NoError(t, err)
			c.spill.file = file
		}
	}
	for name, damage := range map[string]func(*Cache){
		"missing":    func(c *Cache) { c.spill.dir = filepath.Join(c.spill.dir, "absent") },
		"small":      func(c *Cache) { c.spill.limit = 2 * slotSize },
		"unwritable": broken(os.O_RDONLY),
		"unreadable": broken(os.O_WRONLY),
	} {
		t.Run(name, func(t *testing.T) {
			c := smallCache(t, t.TempDir())
			damage(c)
			assertSample(t, new(tally).stream(c, Bytes(sample())), backwards)
		})
	}
}

func TestSpillIsTakenFromTheOldestStream(t *testing.T) {
	c := smallCache(t, t.TempDir())
	c.spill.limit = 12 * slotSize
	var older, newer tally
	first := older.stream(c, Bytes(sample()))
	assertPiece(t, first, len(sample())-1)
	assertSample(t, newer.stream(c, Bytes(sample())), backwards)
	require.EqualValues(t, 1, newer.opens.Load())
	assertSample(t, first, forwards)
	c.workers.Wait()
	require.LessOrEqual(t, c.spill.size, c.spill.limit)
}

func TestParkedDecodersAreBounded(t *testing.T) {
	c := smallCache(t, t.TempDir())
	var first, others tally
	displaced := first.stream(c, Bytes(sample()))
	assertPiece(t, displaced, 0)
	c.workers.Wait()
	for range maxParked + 3 {
		require.NoError(t, ReadFull(others.stream(c, Zeros(3*slotSize)), make([]byte, 1), 0))
	}
	c.workers.Wait()
	require.EqualValues(t, maxParked, others.opens.Load()-others.closes.Load())

	assertPiece(t, displaced, 2*slotSize)
	c.workers.Wait()
	require.EqualValues(t, 2, first.closes.Load(), "a displaced stream runs to its end")
	assertSample(t, displaced, forwards)
	require.EqualValues(t, 2, first.opens.Load())

	require.NoError(t, c.Close())
	require.Equal(t, others.opens.Load(), others.closes.Load())
	require.ErrorIs(t, ReadFull(displaced, make([]byte, 1), 0), errCacheClosed)
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic("index out of range") }

func TestBadStreamsFailByTheirLastBlock(t *testing.T) {
	checksum := iotest.ErrReader(errors.New("bad checksum"))
	for _, size := range []int64{100, 2 * slotSize, 2*slotSize + 100} {
		for want, reader := range map[string]func() io.Reader{
			"ends after":     func() io.Reader { return NewReader(Zeros(size - 1)) },
			"inflates past":  func() io.Reader { return NewReader(Zeros(1 << 60)) },
			"bad checksum":   func() io.Reader { return io.MultiReader(NewReader(Zeros(size)), checksum) },
			"checksum":       func() io.Reader { return iotest.DataErrReader(io.MultiReader(NewReader(Zeros(size)), checksum)) },
			"index out of r": func() io.Reader { return panickingReader{} },
		} {
			src := smallCache(t, t.TempDir()).Stream(size, func() (io.ReadCloser, error) { return io.NopCloser(reader()), nil })
			for range 2 {
				_, err := src.ReadAt(make([]byte, 10), size-20)
				require.ErrorContains(t, err, want)
			}
		}
	}
}

func TestOnlyDamageIsRemembered(t *testing.T) {
	for cause, again := range map[error]bool{
		syscall.EIO: true, ErrTemporary: true, context.Canceled: true, ErrCorrupt: false, errors.New("damaged"): false,
	} {
		opens := 0
		src := smallCache(t, t.TempDir()).Stream(2*slotSize, func() (io.ReadCloser, error) {
			if opens++; opens == 1 {
				return nil, cause
			}
			return io.NopCloser(NewReader(Zeros(2 * slotSize))), nil
		})
		require.ErrorIs(t, ReadFull(src, make([]byte, 1), 0), cause)
		require.Equal(t, again, ReadFull(src, make([]byte, 1), 0) == nil, cause)

		calls := 0
		load := Once(func() (int, error) {
			if calls++; calls == 1 {
				return 0, cause
			}
			return calls, nil
		})
		_, err := load()
		require.ErrorIs(t, err, cause)
		for range 2 {
			value, err := load()
			require.Equal(t, again, err == nil && value == 2, cause)
		}
	}
}

func TestABadFrameSpoilsNoOther(t *testing.T) {
	src := smallCache(t, t.TempDir()).Frames([]int64{4, 8, 12}, func(i int, dst []byte) error {
		switch i {
		case 0:
			panic("bad frame")
		case 1:
			return io.EOF
		}
		copy(dst, "good")
		return nil
	})
	p := make([]byte, 4)
	require.ErrorContains(t, ReadFull(src, p, 0), "bad frame")
	_, err := src.ReadAt(p, 4)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.NotErrorIs(t, err, io.EOF)
	require.NoError(t, ReadFull(src, p, 8))
	require.Equal(t, "good", string(p))
}

func TestCloseEndsAWaitingRead(t *testing.T) {
	c, started := smallCache(t, filepath.Join(t.TempDir(), "absent")), make(chan struct{})
	src := c.Stream(1<<60, func() (io.ReadCloser, error) {
		close(started)
		return io.NopCloser(NewReader(Zeros(1 << 60))), nil
	})
	result := make(chan error)
	go func() { result <- ReadFull(src, make([]byte, 1), 1<<59) }()
	<-started
	require.NoError(t, c.Close())
	require.ErrorIs(t, <-result, errCacheClosed)
}

func TestAHitAllocatesNothing(t *testing.T) {
	src, p := new(tally).stream(smallCache(t, t.TempDir()), Bytes(sample())), make([]byte, 16)
	require.Zero(t, testing.AllocsPerRun(100, func() { _, _ = src.ReadAt(p, 0) }))
}
