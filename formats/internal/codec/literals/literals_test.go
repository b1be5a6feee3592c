package literals

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"ztfs/mmapio"
)

var errTookOver = errors.New("the general decoder took over")

// planes gives bytes whose codes run from one bit to eleven.
var planes = map[string]func(*rand.Rand) byte{
	"exponents":   func(r *rand.Rand) byte { return byte(math.Float32bits(0.02*float32(r.NormFloat64())) >> 23) },
	"mostly zero": func(r *rand.Rand) byte { return byte(r.ExpFloat64() / 2) },
	"two symbols": func(r *rand.Rand) byte { return byte(255 * r.IntN(2)) },
	"rare others": func(r *rand.Rand) byte { return byte(r.IntN(256) * (r.IntN(8) / 7)) },
	"long codes":  func(r *rand.Rand) byte { return byte(20 * r.NormFloat64()) },
	"noise":       func(r *rand.Rand) byte { return byte(r.Uint32()) },
	"constant":    func(*rand.Rand) byte { return 7 },
}

func plane(kind string, size int) []byte {
	data, random, next := make([]byte, size), rand.New(rand.NewPCG(1, uint64(size))), planes[kind]
	for i := range data {
		data[i] = next(random)
	}
	return data
}

func written(data []byte) []byte { return append(AppendBlocks([]byte(FrameStart), data), FrameEnd...) }

func openAlone(frame []byte, size int) mmapio.Source {
	return Open(mmapio.Bytes(frame), crc32.ChecksumIEEE(frame), mmapio.Broken(int64(size), errTookOver))
}

func TestAnyRangeReadsWithoutTheGeneralDecoder(t *testing.T) {
	general, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer general.Close()
	random := rand.New(rand.NewPCG(3, 4))
	for kind := range planes {
		for _, size := range []int{1, 70, leastWideBlock + 1, maxBlockBytes - 1, maxBlockBytes + 2, scanStride + 5*maxBlockBytes/2} {
			want := plane(kind, size)
			frame := written(want)
			decoded, err := general.DecodeAll(frame, nil)
			require.NoError(t, err)
			require.True(t, bytes.Equal(want, decoded), "%d of %s", size, kind)

			src := openAlone(frame, size)
			for i := range 6 {
				from := random.IntN(size) * min(i, 1)
				got := make([]byte, max(random.IntN(size-from+1), size*(1-i)))
				require.NoError(t, mmapio.ReadFull(src, got, int64(from)), "%d of %s", size, kind)
				require.True(t, bytes.Equal(want[from:][:len(got)], got), "%d of %s", size, kind)
			}
		}
	}
}

func TestThePortableKernelAgrees(t *testing.T) {
	fast := interleave
	defer func() { interleave = fast }()
	interleave = func(h *huffman, dst []byte, s *[4]stream, rounds int) {
		twin, twinStreams := slices.Clone(dst), *s
		interleavePortable(h, twin, &twinStreams, rounds)
		fast(h, dst, s, rounds)
		require.Equal(t, twinStreams, *s)
		require.True(t, bytes.Equal(twin, dst))
	}
	for kind := range planes {
		frame := written(plane(kind, maxBlockBytes))
		_, err := mmapio.ReadAll(openAlone(frame, maxBlockBytes))
		require.NoError(t, err)
		// Zeros are the longest codes, so a stream of them runs past its own start.
		clear(frame[len(frame)/50 : len(frame)/5])
		_, _ = mmapio.ReadAll(openAlone(frame, maxBlockBytes))
	}
}

func TestOtherFramesGoToTheGeneralDecoder(t *testing.T) {
	data := plane("noise", 2*scanStride)
	sound := written(data)
	matcher, err := zstd.NewWriter(nil, zstd.WithEncoderCRC(false))
	require.NoError(t, err)
	flipped := slices.Clone(sound)
	flipped[100] ^= 1
	for name, src := range map[string]mmapio.Source{
		"late matches": openAlone(matcher.EncodeAll(slices.Concat(data, data[len(data)-5000:]), nil), len(data)+5000),
		"two frames":   openAlone(slices.Concat(sound, sound), 2*len(data)),
		"too long":     openAlone(sound, len(data)-1),
		"too short":    openAlone(sound, len(data)+1),
		"cut off":      openAlone(sound[:len(sound)-9], len(data)),
		"empty":        openAlone(nil, 1),
		"tiny blocks":  openAlone(slices.Concat([]byte(FrameStart), make([]byte, 3000), sound[len(FrameStart):]), len(data)),
		"flipped bit":  Open(mmapio.Bytes(flipped), crc32.ChecksumIEEE(sound), mmapio.Broken(int64(len(data)), errTookOver)),
	} {
		_, err := mmapio.ReadAll(src)
		require.ErrorIs(t, err, errTookOver, name)
	}
}

// FuzzRead requires that whatever is decoded is what zstd's own decoder gives.
func FuzzRead(f *testing.F) {
	for kind := range planes {
		f.Add(written(plane(kind, leastWideBlock+3)), uint32(leastWideBlock+3))
		f.Add(written(plane(kind, 200)), uint32(200))
	}
	general, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, frame []byte, size uint32) {
		got, err := mmapio.ReadAll(openAlone(frame, int(max(size%scanStride, 1))))
		if err != nil {
			require.ErrorIs(t, err, errTookOver)
			return
		}
		// Literals need no window, so the header's is not checked.
		var header zstd.Header
		require.NoError(t, header.Decode(frame))
		want, err := general.DecodeAll(append([]byte(FrameStart), frame[header.HeaderSize:]...), nil)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got))
	})
}

func BenchmarkRead(b *testing.B) {
	for _, kind := range []string{"exponents", "noise"} {
		data := plane(kind, 4<<20)
		frame := written(data)
		b.Run(kind, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				require.NoError(b, mmapio.ReadFull(openAlone(frame, len(data)), data, 0))
			}
		})
	}
}
