package mmapio

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func zstdFrame(t testing.TB, data []byte) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
	require.NoError(t, err)
	return encoder.EncodeAll(data, nil)
}

// windowedFrame holds "abc" behind a window of 2^log bytes.
func windowedFrame(log byte) []byte {
	return []byte{0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, 3<<3 | 1, 0, 0, 'a', 'b', 'c'}
}

func streamZstd(c *Cache, size int64, stored Source) Source {
	return c.Stream(size, func() (io.ReadCloser, error) { return OpenZstd(stored) })
}

func TestZstdDecodesToTheDeclaredSizeOnly(t *testing.T) {
	text := bytes.Repeat([]byte("tensor "), 1000)
	frame := zstdFrame(t, text)
	flipped := slices.Clone(frame)
	flipped[len(flipped)-1] ^= 1
	for name, test := range map[string]struct {
		stored, want []byte
		problem      string
	}{
		"whole":          {frame, text, ""},
		"two frames":     {slices.Concat(frame, frame), slices.Concat(text, text), ""},
		"largest window": {windowedFrame(27), []byte("abc"), ""},
		"growing window": {slices.Concat(frame, windowedFrame(20), frame), slices.Concat(text, []byte("abc"), text), ""},
		"larger window":  {windowedFrame(28), []byte("abc"), "window"},
		"short":          {frame, append(slices.Clone(text), 0), "ends after 7000"},
		"long":           {frame, text[:6999], "inflates past"},
		"checksum":       {flipped, text, "checksum"},
		"cut":            {frame[:len(frame)-6], text, "damaged"},
		"nothing":        {nil, text, "ends after 0"},
	} {
		t.Run(name, func(t *testing.T) {
			c := smallCache(t, t.TempDir())
			streamed, streamErr := ReadAll(streamZstd(c, int64(len(test.want)), Bytes(test.stored)))
			direct := make([]byte, len(test.want))
			directErr := DecodeZstd(direct, Bytes(test.stored))
			require.Zero(t, c.windows)
			if test.problem != "" {
				require.ErrorContains(t, streamErr, test.problem)
				require.ErrorContains(t, directErr, test.problem)
				return
			}
			require.NoError(t, streamErr)
			require.NoError(t, directErr)
			require.Equal(t, test.want, streamed)
			require.Equal(t, test.want, direct)
		})
	}
}

func TestParkedWindowsAreBounded(t *testing.T) {
	var stored bytes.Buffer
	encoder, err := zstd.NewWriter(&stored, zstd.WithWindowSize(16<<20), zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	_, err = encoder.Write(make([]byte, 2*slotSize))
	require.NoError(t, err)
	require.NoError(t, encoder.Close())

	c := smallCache(t, t.TempDir())
	for range 5 {
		require.NoError(t, ReadFull(streamZstd(c, 2*slotSize, Bytes(stored.Bytes())), make([]byte, 1), 0))
	}
	c.workers.Wait()
	require.Positive(t, c.windows)
	require.LessOrEqual(t, c.windows, int64(minIdleWindows))
}

func TestStreamsWaitForRoomForTheirWindows(t *testing.T) {
	c := smallCache(t, t.TempDir())
	require.NoError(t, c.takeWindow(minWindows-1<<20))
	var group errgroup.Group
	for range 8 {
		frame := Bytes(windowedFrame(20))
		src := streamZstd(c, 3, Func(frame.Size(), func(p []byte, off int64) error {
			c.mu.Lock()
			assert.LessOrEqual(t, c.windows, int64(minWindows))
			c.mu.Unlock()
			time.Sleep(time.Millisecond) // Let the others try.
			return ReadFull(frame, p, off)
		}))
		group.Go(func() error { return ReadFull(src, make([]byte, 3), 0) })
	}
	require.NoError(t, group.Wait())
}

func FuzzZstd(f *testing.F) {
	f.Add(zstdFrame(f, bytes.Repeat([]byte("tensor "), 100)), uint16(700))
	f.Add(windowedFrame(20), uint16(3))
	f.Fuzz(func(t *testing.T, stored []byte, size uint16) {
		direct := make([]byte, int(size)+1)
		streamed, err := ReadAll(streamZstd(smallCache(t, ""), int64(len(direct)), Bytes(stored)))
		if DecodeZstd(direct, Bytes(stored)) == nil && err == nil {
			require.Equal(t, direct, streamed)
		}
	})
}

// writeWeights makes a file that holds one zstd frame of normally distributed bfloat16 values.
func writeWeights(b *testing.B, size int64) *File {
	random, weights := rand.New(rand.NewPCG(1, 2)), make([]byte, 16<<20)
	for i := 0; i < len(weights); i += 2 {
		binary.LittleEndian.PutUint16(weights[i:], uint16(math.Float32bits(float32(random.NormFloat64()*0.02))>>16))
	}
	out, err := os.Create(filepath.Join(b.TempDir(), "weights.zst"))
	require.NoError(b, err)
	encoder, err := zstd.NewWriter(out, zstd.WithWindowSize(2<<20), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
	require.NoError(b, err)
	for range size / int64(len(weights)) {
		_, err = encoder.Write(weights)
		require.NoError(b, err)
	}
	require.NoError(b, encoder.Close())
	require.NoError(b, out.Sync())
	require.NoError(b, out.Close())
	file, err := Open(out.Name())
	require.NoError(b, err)
	b.Cleanup(func() { file.Close() })
	return file
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkStreamOrder reads all of a 2 GiB zstd stream through a 64 MiB cache, in
// pieces of 4 to 128 KiB. No order should take more than three times the forward
// one, and the process should stay under 300 MiB.
func BenchmarkStreamOrder(b *testing.B) {
	const size = 2 << 30
	file, random := writeWeights(b, size), rand.New(rand.NewPCG(3, 4))
	starts := []int64{0}
	for end := int64(0); end < size; starts = append(starts, end) {
		end = min(end+4096*(1+random.Int64N(32)), size)
	}
	var forward, forwardCPU time.Duration
	for _, order := range []struct {
		name   string
		pieces func(int) []int
	}{{"forward", forwards}, {"backward", backwards}, {"random", shuffled}} {
		b.Run(order.name, func(b *testing.B) {
			b.SetBytes(size)
			pieces, p := order.pieces(len(starts)-1), make([]byte, 128<<10)
			before := processorTime(b)
			for b.Loop() {
				c := NewCache(64<<20, b.TempDir())
				src := streamZstd(c, size, file)
				for _, i := range pieces {
					require.NoError(b, ReadFull(src, p[:starts[i+1]-starts[i]], starts[i]))
				}
				b.StopTimer()
				require.NoError(b, c.Close())
				b.StartTimer()
			}
			each, eachCPU := b.Elapsed()/time.Duration(b.N), (processorTime(b)-before)/time.Duration(b.N)
			if order.name == "forward" {
				forward, forwardCPU = each, eachCPU
			} else if forward > 0 {
				b.ReportMetric(float64(each)/float64(forward), "x-forward")
				b.ReportMetric(float64(eachCPU)/float64(forwardCPU), "x-forward-cpu")
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys>>20), "peak-MiB")
		})
	}
}
