package convert

import (
	"math"
	"sync"

	"github.com/x448/float16"
)

// The types of 256 elements, iq4_nl and mxfp4 leave an encoder to choose each group's grid.
// A search tries a few grids that span the group, fits each to its codes by least squares,
// and then tries the storable grids around the best. It sees no other block.

const searchElements = 256

// A scheme says how a type is searched for and stored.
type scheme struct {
	ladder
	// biased says that groups have a bias, which is not negative.
	biased bool
	// trials are the levels on which a group's ends are put at first: its extreme value,
	// or with a bias its lowest and its highest.
	trials [][2]float32
	// leastFactor and mostFactor bound the integers by which a group multiplies its block's scale and bias.
	leastFactor, mostFactor float32
	// settle chooses a storable grid for each group, and leaves it on trial.
	settle func(s *search)
	// pack stores the block that starts with the given group.
	pack func(block []byte, s *search, group int)
}

// A fit is a grid for one group, and its weighted squared error.
type fit struct {
	scale, bias, loss float32
	// pivot is the mean level, around which the grid is turned when its scale is rounded.
	pivot float32
}

// search is the state of encoding 256 elements. Arrays are indexed by group.
type search struct {
	*scheme
	*tileKernels
	// Allocated alone and without pointers, the tiles start on a cache line.
	tiles *[2]tile
	fits  [2 * tileGroups]fit

	// The results. A block of one group has its scale in scales.
	scale, bias     uint16
	scales, biases  [2 * tileGroups]int16
	codes           [searchElements]byte
	paddedRemainder [4 * searchElements]byte
}

var searches = sync.Pool{New: func() any { return &search{tiles: new([2]tile)} }}

func (sc *scheme) encoder(t DType, kernels tileKernels) kernel {
	block := t.Block()
	return func(dst, src []byte) {
		s := searches.Get().(*search)
		defer searches.Put(s)
		s.scheme, s.tileKernels = sc, &kernels
		for len(src) > 0 {
			values, n := src, min(len(src), 4*searchElements)
			if n < 4*searchElements {
				values = s.paddedRemainder[:]
				clear(values[copy(values, src):])
			}
			s.run(values)
			for i := range n / 4 / block.Elements {
				sc.pack(dst[:block.Bytes], s, i)
				dst = dst[block.Bytes:]
			}
			src = src[n:]
		}
	}
}

func (s *search) groups() int { return searchElements / s.groupSize }

func (s *search) run(src []byte) {
	size := tileGroups * s.groupSize
	tiles := s.tiles[:searchElements/size]
	for i := range tiles {
		s.load(&tiles[i], &s.ladder, src[4*i*size:])
		s.fitGroups(&tiles[i], (*[tileGroups]fit)(s.fits[i*tileGroups:]))
	}
	s.settle(s)
	for i := range tiles {
		s.round(&tiles[i], &s.ladder, s.codes[i*size:], src[4*i*size:])
	}
}

// fitGroups finds each group's best grid, as if any could be stored.
func (s *search) fitGroups(t *tile, best *[tileGroups]fit) {
	// The span is negative where that puts the extreme value on the longer side of the ladder.
	var span, low vector
	for g := range tileGroups {
		if span[g] = t.high[g]; s.biased {
			span[g], low[g] = t.high[g]-t.low[g], t.low[g]
		} else if -t.low[g] > t.high[g] {
			span[g] = t.low[g]
		}
	}
	for i, ends := range s.trials {
		perLevel := 1 / (ends[1] - ends[0])
		for g := range tileGroups {
			t.scale[g] = mul(span[g], perLevel)
			t.bias[g] = mul(t.scale[g], ends[0]) - low[g]
		}
		if i == 0 {
			for g := range best {
				best[g] = fit{scale: t.scale[g], bias: t.bias[g], loss: math.MaxFloat32}
			}
		}
		s.measure(t, &s.ladder)
		s.refit(t, best)
	}
}

// refit solves for the grids that suit the measured codes best, and keeps those that beat best.
func (s *search) refit(t *tile, best *[tileGroups]fit) {
	for g := range tileGroups {
		q, qq, r, rq, rr, bias := t.q[g], t.qq[g], t.r[g], t.rq[g], t.rr[g], t.bias[g]
		if s.biased {
			perWeight := 1 / t.totalWeight[g]
			pivot, meanR := mul(q, perWeight), mul(r, perWeight)
			spread, slant := qq-mul(pivot, q), rq-mul(pivot, r)
			step := slant / spread
			// A spread that is lost in rounding means that all codes are alike.
			if moved := bias - meanR + mul(step, pivot); moved >= 0 && spread > mul(qq, 0x1p-16) {
				if loss := rr - mul(meanR, r) - mul(step, slant); loss < best[g].loss {
					best[g] = fit{t.scale[g] + step, moved, loss, pivot}
				}
				continue
			}
			rq, rr = rq-mul(bias, q), rr+mul(bias, mul(bias, t.totalWeight[g])-r-r)
		}
		step := rq / qq
		scale, loss := t.scale[g]+step, rr-mul(step, rq)
		if loss < best[g].loss && (scale > 0 || !s.biased) {
			best[g] = fit{scale: scale, loss: loss}
		}
	}
}

// finite reports whether a group has no infinity and no NaN.
func (s *search) finite(group int) bool {
	return s.tiles[group/tileGroups].magnitude[group%tileGroups] <= math.MaxFloat32
}

// settleFactors gives the block a float16 scale and bias, and each group integer multiples of them.
func (s *search) settleFactors() {
	var extreme, largestBias float32
	finite := true
	for g, f := range s.fits[:s.groups()] {
		if abs(f.scale) > abs(extreme) {
			extreme = f.scale
		}
		if f.bias > largestBias {
			largestBias = f.bias
		}
		finite = finite && s.finite(g)
	}
	reach := s.leastFactor
	if s.biased {
		reach = s.mostFactor
	}
	s.scale, s.bias = halfCovering(extreme/reach), halfCovering(largestBias/s.mostFactor)
	if !finite || s.scale&infinity16 == infinity16 || s.bias&infinity16 == infinity16 {
		s.scale, s.bias = quietNaN16, 0
	}
	for first := 0; first < s.groups(); first += tileGroups {
		s.chooseFactors(&s.tiles[first/tileGroups], first)
	}
}

// halfCovering rounds v to float16. Subnormals are so coarse that rounding one down would clip values.
func halfCovering(v float32) uint16 {
	half := float16.Fromfloat32(v)
	if abs(v) < 0x1p-14 && abs(v) > 0x1p-40 && abs(half.Float32()) < abs(v) {
		half++
	}
	return half.Bits()
}

// chooseFactors tries the factors on both sides of each group's best scale, each with the bias that suits it.
func (s *search) chooseFactors(t *tile, first int) {
	scale, bias := float16.Frombits(s.scale).Float32(), float16.Frombits(s.bias).Float32()
	perScale, perBias := inverse(scale), inverse(bias)
	fits, scales, biases := s.fits[first:][:tileGroups], s.scales[first:][:tileGroups], s.biases[first:][:tileGroups]
	var factors, biasFactors, losses vector
	for i, nudge := range [...]float32{0, -1, 1} {
		for g, f := range fits {
			factors[g] = roundToEven(clamp(mul(f.scale, perScale)+nudge, s.leastFactor, s.mostFactor))
			t.scale[g], t.bias[g] = mul(scale, factors[g]), 0
			if s.biased {
				biasFactors[g] = roundToEven(clamp(mul(f.bias+mul(t.scale[g]-f.scale, f.pivot), perBias), 0, s.mostFactor))
				t.bias[g] = mul(bias, biasFactors[g])
			}
		}
		s.measure(t, &s.ladder)
		for g, loss := range &t.rr {
			if i == 0 || loss < losses[g] {
				scales[g], biases[g], losses[g] = int16(factors[g]), int16(biasFactors[g]), loss
			}
		}
	}
	for g := range tileGroups {
		t.scale[g], t.bias[g] = mul(scale, float32(scales[g])), mul(bias, float32(biases[g]))
	}
}

// settleHalves gives each group a float16 scale of its own.
func (s *search) settleHalves() {
	t := &s.tiles[0]
	for g, f := range s.fits[:tileGroups] {
		half := halfCovering(f.scale)
		if !s.finite(g) || half&infinity16 == infinity16 {
			half = quietNaN16
		}
		s.scales[g], t.scale[g], t.bias[g] = int16(half), float16.Frombits(half).Float32(), 0
	}
}

// settleExponents gives each group a power of two: that under which its largest value is 4 to 8, or the next.
func (s *search) settleExponents() {
	t := &s.tiles[0]
	try := func(step vector) {
		for g, magnitude := range &t.magnitude {
			// At the very top, the next power would let a value round to infinity.
			s.scales[g] = int16(clamp(float32(math.Float32bits(magnitude)>>23)-2+step[g], 2, 252))
			t.scale[g], t.bias[g] = mxfp4Scales[s.scales[g]], 0
		}
	}
	try(vector{})
	s.measure(t, &s.ladder)
	losses, steps := t.rr, vector{1, 1, 1, 1, 1, 1, 1, 1}
	try(steps)
	s.measure(t, &s.ladder)
	for g, loss := range &t.rr {
		if steps[g] = 0; loss < losses[g] {
			steps[g] = 1
		}
	}
	try(steps)
}
