package zfp

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// decodeBitwise is the oracle: it follows the description of the format one bit at a time.
func decodeBitwise(src []byte, width, minExponent, values int) (dst []byte, position int) {
	dst, position = []byte{}, shortHeaderBits
	read := func(n int) (x uint64) {
		for i := range n {
			if position < 8*len(src) {
				x |= uint64(src[position/8]>>(position%8)&1) << i
			}
			position++
		}
		return x
	}
	exponentBits := map[int]int{4: 8, 8: 11}[width]
	for len(dst) < values*width {
		if read(1) == 0 {
			dst = append(dst, make([]byte, BlockValues*width)...)
			continue
		}
		exponent := int(read(exponentBits)) - (1<<(exponentBits-1) - 1)
		var c [BlockValues]int64
		for k, n := 0, 0; k < min(8*width, exponent-minExponent+4); k++ {
			plane := read(n)
			for ; n < 4 && read(1) == 1; n++ {
				for ; n < 3 && read(1) == 0; n++ {
					continue
				}
				plane |= 1 << n
			}
			for i := range c {
				c[i] += int64(plane>>i&1) << (63 - k) * int64(k%2*2-1)
			}
		}
		dst = appendBlock(dst, c, width, math.Ldexp(1, exponent-8*width+2))
	}
	return dst[:values*width], position
}

func appendBlock(dst []byte, c [BlockValues]int64, width int, scale float64) []byte {
	if width == 4 {
		x, y, z, w := unlift(int32(c[0]>>32), int32(c[1]>>32), int32(c[2]>>32), int32(c[3]>>32))
		for _, v := range []int32{x, y, z, w} {
			dst = le.AppendUint32(dst, math.Float32bits(float32(scale)*float32(v)))
		}
		return dst
	}
	x, y, z, w := unlift(c[0], c[1], c[2], c[3])
	for _, v := range []int64{x, y, z, w} {
		dst = le.AppendUint64(dst, math.Float64bits(scale*float64(v)))
	}
	return dst
}

func decoderFor(t testing.TB, width, minExponent int) Decoder {
	var header [HeaderBytes]byte
	le.PutUint16(header[:], uint16(minExponent+shortModeBias))
	d, err := NewDecoder(header, width)
	require.NoError(t, err)
	return d
}

// Any bits are a stream. Sparse ones keep the group tests going for many planes.
func FuzzDecode(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 120 {
		src := make([]byte, 2000)
		for j := range src {
			src[j] = 0xff
			for range 1 + i%5 {
				src[j] &= byte(random.Uint32())
			}
		}
		f.Add(src, i%2 == 0, uint16(i%4/2*(900+i)), uint16(i*i%1500))
	}
	f.Fuzz(func(t *testing.T, src []byte, wide bool, accuracy, values uint16) {
		width, minExponent := map[bool]int{false: 4, true: 8}[wide], leastExponent+int(accuracy%1900)
		want, end := decodeBitwise(src, width, minExponent, int(values))
		d, got := decoderFor(t, width, minExponent), make([]byte, len(want))
		next, err := d.Decode(got, src, int(d.Start))
		if end > 8*len(src) {
			require.ErrorIs(t, err, ErrCutOff)
			return
		}
		require.NoError(t, err)
		require.Equal(t, end, next)
		require.Equal(t, want, got)
		require.LessOrEqual(t, (next-int(d.Start)+7)/8+1, d.MaxStoredBytes(len(got)))
	})
}

func TestRefusesOtherModes(t *testing.T) {
	for name, mode := range map[string]uint64{"rate": 63, "precision": 2060, "reversible": 2176, "long rate": longMode | 63<<12 | 63<<27} {
		_, err := NewDecoder([HeaderBytes]byte(le.AppendUint64(nil, mode)), 4)
		require.ErrorContains(t, err, "not fixed accuracy", name)
	}
}

// weightLike returns a stream of blocks with exponent -5 and random planes.
func weightLike(d Decoder, blocks int) []byte {
	src := make([]byte, (blocks+1)*maxBlockBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	head, length := uint64(127-5)<<1|1, 9
	if d.width == 8 {
		head, length = uint64(1023-5)<<1|1, 12
	}
	for at := 0; blocks > 0; blocks-- {
		le.PutUint64(src[at/8:], le.Uint64(src[at/8:])&^((1<<length-1)<<(at%8))|head<<(at%8))
		at = d.decodeBlocks(make([]byte, BlockValues*d.width), src, at)
	}
	return src
}

func BenchmarkDecode(b *testing.B) {
	const blocks = 1 << 16
	for _, width := range []int{4, 8} {
		b.Run(fmt.Sprint("float", 8*width), func(b *testing.B) {
			d := decoderFor(b, width, -17)
			src, dst := weightLike(d, blocks), make([]byte, blocks*BlockValues*width)
			b.SetBytes(int64(len(dst)))
			for b.Loop() {
				_, err := d.Decode(dst, src, 0)
				require.NoError(b, err)
			}
		})
	}
}
