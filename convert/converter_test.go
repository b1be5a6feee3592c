package convert

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var portable = portableKernels(expandGroups)

// allPairs returns every conversion, in a fixed order.
func allPairs() (pairs []pair) {
	for _, from := range slices.Sorted(maps.Keys(known)) {
		for _, to := range Targets() {
			if _, ok := New(from, to); ok {
				pairs = append(pairs, pair{from, to})
			}
		}
	}
	return pairs
}

func (p pair) String() string { return fmt.Sprintf("%s/%s", p.from, p.to) }

// run converts the whole steps of src into an unaligned slice, and checks that nothing around it was written.
func (set kernelSet) run(t testing.TB, p pair, src []byte) []byte {
	t.Helper()
	c, ok := set.converter(p.from, p.to)
	require.True(t, ok, p)
	_, srcBytes, dstBytes := c.Step()
	steps := len(src) / srcBytes
	guard := bytes.Repeat([]byte{0xa5}, 65)
	buffer := bytes.Repeat(guard[:1], steps*dstBytes+2*len(guard))
	dst := buffer[len(guard):][:steps*dstBytes]
	c.Convert(dst, src[:steps*srcBytes])
	require.Equal(t, guard, buffer[:len(guard)], "%s wrote before dst", p)
	require.Equal(t, guard, buffer[len(guard)+len(dst):], "%s wrote after dst", p)
	return dst
}

func requireFastIsPortable(t testing.TB, p pair, src []byte) {
	t.Helper()
	want, got := portable.run(t, p, src), fastest.run(t, p, src)
	if bytes.Equal(want, got) {
		return
	}
	size := p.to.Block().Bytes
	for i := 0; i < len(want); i += size {
		require.Equal(t, want[i:i+size], got[i:i+size], "%s, block %d of %d", p, i/size, len(want)/size)
	}
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// roughBytes returns an unaligned slice of random bytes, rich in the float16 values that make awkward scales.
func roughBytes(n int) []byte {
	awkward := []uint16{0, sign16, 1, infinity16, sign16 | infinity16, infinity16 | 1, 0xfe55, infinityBF16}
	random, b := seeded(), make([]byte, n+2)[1:]
	for i := 0; i < n; i += 2 {
		word := uint16(random.Uint32())
		if random.IntN(4) == 0 {
			word = awkward[random.IntN(len(awkward))]
		}
		le.PutUint16(b[i:], word)
	}
	return b[:n]
}

func float32Bytes(values ...float32) (b []byte) {
	for _, v := range values {
		b = le.AppendUint32(b, math.Float32bits(v))
	}
	return b
}

func everyWord() (b []byte) {
	for word := range 1 << 16 {
		b = le.AppendUint16(b, uint16(word))
	}
	return b
}

func TestWhatConverts(t *testing.T) {
	for from := range known {
		isSource := (from.Kind() == KindFloat || from.Kind() == KindQuantized) &&
			from != Q8_1
		for to := range known {
			_, ok := New(from, to)
			assert.Equal(t, isSource && slices.Contains(Targets(), to), ok, "%s to %s", from, to)
		}
	}
	_, ok := New(Unknown("99"), Float32)
	assert.False(t, ok)
}

func TestStep(t *testing.T) {
	for p, want := range map[pair][3]int{
		{BFloat16, Float32}:     {1, 2, 4},
		{Float4E2M1FN, Float16}: {2, 1, 4},
		{Float4E2M1FN, Q8_0}:    {32, 16, 34},
		{Q6K, Q4_0}:             {256, 210, 144},
	} {
		c, _ := New(p.from, p.to)
		elements, srcBytes, dstBytes := c.Step()
		assert.Equal(t, want, [3]int{elements, srcBytes, dstBytes}, p)
	}
}

func TestATargetConvertsToItselfUnchanged(t *testing.T) {
	for _, to := range Targets() {
		src := roughBytes(to.Block().bytesOf(1024))
		assert.Equal(t, src, fastest.run(t, pair{to, to}, src), to)
	}
}

func TestBatchesDoNotShow(t *testing.T) {
	for _, p := range allPairs() {
		src := roughBytes(p.from.Block().bytesOf(batchElements + 256))
		cut := p.from.Block().bytesOf(768)
		inParts := slices.Concat(fastest.run(t, p, src[:cut]), fastest.run(t, p, src[cut:]))
		require.True(t, bytes.Equal(inParts, fastest.run(t, p, src)), p)
	}
}

func TestAShortDstPanicsBeforeAnyWrite(t *testing.T) {
	c, _ := New(Q8_0, Float32)
	dst := make([]byte, 128)
	assert.Panics(t, func() { c.Convert(dst[:127], roughBytes(34)) })
	assert.Equal(t, make([]byte, 128), dst)
}

func TestConvertAllocatesNothing(t *testing.T) {
	for _, p := range []pair{{Float16, Float32}, {IQ2S, Float32}, {Q4K, Float16}, {Float64, Q8_0}, {BFloat16, Q4K}} {
		c, _ := New(p.from, p.to)
		dst, src := make([]byte, p.to.Block().bytesOf(256)), roughBytes(p.from.Block().bytesOf(256))
		assert.Zero(t, testing.AllocsPerRun(200, func() { c.Convert(dst, src) }), p)
	}
}

func TestConcurrentUse(t *testing.T) {
	p := pair{IQ3S, BFloat16}
	c, _ := New(p.from, p.to)
	src := roughBytes(p.from.Block().bytesOf(8 * batchElements))
	want := portable.run(t, p, src)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			got := make([]byte, len(want))
			c.Convert(got, src)
			assert.True(t, bytes.Equal(want, got))
		})
	}
	group.Wait()
}

func TestFastIsPortableOnEveryTail(t *testing.T) {
	src := roughBytes(40 * 4 * searchElements)
	for p := range portable {
		c, _ := New(p.from, p.to)
		_, srcBytes, _ := c.Step()
		for steps := range 40 {
			requireFastIsPortable(t, p, src[:steps*srcBytes])
		}
	}
}

func TestFastIsPortableOnRoughBlocks(t *testing.T) {
	for p := range portable {
		requireFastIsPortable(t, p, roughBytes(p.from.Block().bytesOf(1<<15)))
	}
}

func TestFastIsPortableOnEveryNarrowFloat(t *testing.T) {
	src := everyWord()
	for p := range portable {
		if p.from.Block().Bytes <= 2 {
			requireFastIsPortable(t, p, src)
		}
	}
}

// The ties of every narrower type are among these values.
func TestFastIsPortableAroundTies(t *testing.T) {
	var src []byte
	for top := range uint32(1 << 16) {
		for _, low := range []uint32{0, 1, 0x1000, 0x3000, 0x8000, 0xffff} {
			src = le.AppendUint32(src, top<<16|low)
		}
	}
	for _, to := range []DType{Float16, BFloat16, Float8E4M3FN, Float8E5M2} {
		requireFastIsPortable(t, pair{Float32, to}, src)
	}
}

func TestFastIsPortableOnQuantizing(t *testing.T) {
	random := seeded()
	var values []float32
	for exponent := -152; exponent < 128; exponent++ {
		for _, draw := range []func() float64{
			random.NormFloat64,
			func() float64 { return float64(random.IntN(33)-16) / 16 },               // extremes of both signs
			func() float64 { return math.Copysign(0, random.NormFloat64()) },         // zeros of both signs
			func() float64 { return min(127, float64(random.IntN(512))/2-127) / 64 }, // ties of q8_0
		} {
			for range 32 {
				values = append(values, float32(math.Ldexp(draw(), exponent)))
			}
		}
	}
	for _, to := range Targets() {
		requireFastIsPortable(t, pair{Float32, to}, float32Bytes(values...))
	}
}

func FuzzFastIsPortable(f *testing.F) {
	pairs := allPairs()
	for i, p := range pairs {
		if portable[p] != nil {
			f.Add(uint16(i), roughBytes(p.from.Block().bytesOf(256)))
		}
	}
	f.Fuzz(func(t *testing.T, choice uint16, src []byte) {
		requireFastIsPortable(t, pairs[int(choice)%len(pairs)], src)
	})
}
