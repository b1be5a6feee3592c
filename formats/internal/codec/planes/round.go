package planes

import (
	"math"

	"ztfs/convert"
)

// Round clears as many low bits of each value as an absolute error of maxError
// allows, by rounding it to a multiple of a power of two. It leaves alone NaN,
// infinities, a value that would become one, and types other than the four wide floats.
func Round(values []byte, dtype convert.DType, maxError float64) {
	if maxError <= 0 {
		return
	}
	_, step := math.Frexp(maxError) // 2^step is at most twice the error
	switch dtype {
	case convert.Float16:
		round16(values, newGrid(5, 10, step))
	case convert.BFloat16:
		round16(values, newGrid(8, 7, step))
	case convert.Float32:
		round32(values, step)
	case convert.Float64:
		for g := newGrid(11, 52, step); len(values) >= 8; values = values[8:] {
			le.PutUint64(values, g.round(le.Uint64(values)))
		}
	}
}

func round16(values []byte, g *grid) {
	for ; len(values) >= 2; values = values[2:] {
		le.PutUint16(values, uint16(g.round(uint64(le.Uint16(values)))))
	}
}

// round32 leaves most values to the processor: next to a number whose last bit is
// worth one step, a sum has no room for anything finer.
func round32(values []byte, step int) {
	g := newGrid(8, 23, step)
	var shifter float32
	var limit uint32 // the bits of the least magnitude that would change the sum's exponent
	if 1 < g.exact && g.exact < 254 {
		shifter, limit = math.Float32frombits(uint32(g.exact)<<23|1<<22), uint32(g.exact-1)<<23
	}
	for ; len(values) >= 4; values = values[4:] {
		if value := le.Uint32(values); value&math.MaxInt32 < limit {
			le.PutUint32(values, math.Float32bits(float32(math.Float32frombits(value)+shifter)-shifter))
		} else {
			le.PutUint32(values, uint32(g.round(uint64(value))))
		}
	}
}

// A grid rounds the bits of floats of one type to multiples of one step.
type grid struct {
	fractionBits   int
	sign, infinity uint64
	// exact is the biased exponent at which the last bit is worth one step.
	exact int
}

func newGrid(exponentBits, fractionBits, step int) *grid {
	sign := uint64(1) << (exponentBits + fractionBits)
	return &grid{fractionBits, sign, sign - 1<<fractionBits, step + fractionBits + 1<<(exponentBits-1) - 1}
}

func (g *grid) round(value uint64) uint64 {
	magnitude := value &^ g.sign
	exponent := magnitude >> g.fractionBits
	surplus := g.exact - int(max(exponent, 1))
	var rounded uint64
	switch {
	case magnitude >= g.infinity || surplus <= 0:
		return value
	case surplus <= g.fractionBits:
		rounded = (magnitude + 1<<(surplus-1)) >> surplus << surplus // A carry raises the exponent.
	case surplus == g.fractionBits+1 && exponent > 0:
		rounded = (exponent + 1) << g.fractionBits // Half a step or more becomes one.
	}
	switch rounded {
	case 0:
		return 0 // The sign of a zero would cost a bit.
	case g.infinity:
		return value
	}
	return rounded | value&g.sign
}
