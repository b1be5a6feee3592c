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
	// trials are the levels on which a group's ends are put at first: its extreme value,
	// or with a bias its lowest and its highest.
	trials [][2]float32
	// leastFactor and mostFactor bound the integers by which a group multiplies its block's scale and bias.
	leastFactor, mostFactor float32
	// refits says that the block's scale and bias are fitted once more, at the end.
	refits bool
	// settle chooses a storable grid for each group, and leaves it on trial.
	settle func(s *search)
	// pack stores the block that starts with the given group.
	pack func(block []byte, s *search, group int)
}

// search is the state of encoding 256 elements. Arrays are indexed by group.
type search struct {
	*scheme
	*searchKernels
	// Allocated alone and without pointers, the tiles start on a cache line.
	tiles *[2]tile
	units units

	// The results. A block of one group has its scale in scales.
	scale, bias     uint16
	scales, biases  [2 * tileGroups]int16
	codes           [searchElements]byte
	paddedRemainder [4 * searchElements]byte
}

var searches = sync.Pool{New: func() any { return &search{tiles: new([2]tile)} }}

func (sc *scheme) searcher(t DType, kernels *searchKernels) searcher {
	block := t.Block()
	return func(dst, src []byte, importance []float32) {
		s := searches.Get().(*search)
		defer searches.Put(s)
		s.scheme, s.searchKernels = sc, kernels
		for len(src) > 0 {
			values, n := src, min(len(src), 4*searchElements)
			if n < 4*searchElements {
				values = s.paddedRemainder[:]
				clear(values[copy(values, src):])
			}
			s.run(values, importance)
			for i := range n / 4 / block.Elements {
				sc.pack(dst[:block.Bytes], s, i)
				dst = dst[block.Bytes:]
			}
			src, importance = src[n:], importance[min(n/4, len(importance)):]
		}
	}
}

func (s *search) groups() int { return searchElements / s.groupSize }

func (s *search) run(src []byte, importance []float32) {
	size := tileGroups * s.groupSize
	tiles := s.tiles[:searchElements/size]
	for i := range tiles {
		s.load(&tiles[i], &s.ladder, src[4*i*size:])
		if importance != nil {
			tiles[i].weigh(&s.ladder, importance[i*size:])
		}
	}
	for trial, ends := range s.trials {
		for i := range tiles {
			s.tryEnds(&tiles[i], &s.ladder, ends[0], 1/(ends[1]-ends[0]), trial == 0)
		}
	}
	s.settle(s)
	for i := range tiles {
		s.round(&tiles[i], &s.ladder, s.codes[i*size:], src[4*i*size:])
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
	for g := range s.groups() {
		t, lane := &s.tiles[g/tileGroups], g%tileGroups
		if abs(t.fitScale[lane]) > abs(extreme) {
			extreme = t.fitScale[lane]
		}
		if t.fitBias[lane] > largestBias {
			largestBias = t.fitBias[lane]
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
	scale, bias := float16.Frombits(s.scale).Float32(), float16.Frombits(s.bias).Float32()
	s.units = units{scale, bias, inverse(scale), inverse(bias), s.leastFactor, s.mostFactor}
	for first := 0; first < s.groups(); first += tileGroups {
		s.chooseFactors(&s.tiles[first/tileGroups], first)
	}
	if s.refits && s.scale != quietNaN16 {
		s.refitUnits()
	}
}

// refitUnits fits the block's scale and bias to its factors and codes.
// That lets it hit a value that outweighs all others.
func (s *search) refitUnits() {
	// Changing the scale by x and the bias by y changes the loss by xx*x*x + yy*y*y - 2*(xy*x*y + rx*x - ry*y).
	var xx, xy, yy, rx, ry float64
	for g := range s.groups() {
		t, lane := &s.tiles[g/tileGroups], g%tileGroups
		if lane == 0 {
			s.measure(t, &s.ladder)
		}
		// These products are exact, so they may be fused.
		x, y := float64(s.scales[g]), float64(s.biases[g])
		xx, rx = xx+x*x*float64(t.measuredQQ[lane]), rx+x*float64(t.measuredRQ[lane])
		yy, ry = yy+y*y*float64(t.totalWeight[lane]), ry+y*float64(t.measuredR[lane])
		xy += x * y * float64(t.measuredQ[lane])
	}
	product := func(a, b float64) float64 { return float64(a * b) }
	moved := func(unit float32, by float64) (float16.Float16, float64) {
		half := float16.Fromfloat32(unit + float32(by))
		return half, float64(half.Float32() - unit)
	}
	if yy == 0 {
		yy = 1 // No group has a bias, so it stays as it is.
	}
	scale, x := moved(s.units.scale, (product(rx, yy)-product(ry, xy))/(product(xx, yy)-product(xy, xy)))
	bias, y := moved(s.units.bias, (product(xy, x)-ry)/yy)
	change := product(x, product(xx, x)-2*(product(xy, y)+rx)) + product(y, product(yy, y)+2*ry)
	if change >= 0 || !scale.IsFinite() || !bias.IsFinite() {
		return
	}
	s.scale, s.bias = scale.Bits(), bias.Bits()
	for g := range s.groups() {
		t, lane := &s.tiles[g/tileGroups], g%tileGroups
		t.scale[lane], t.bias[lane] = mul(scale.Float32(), t.scaleFactor[lane]), mul(bias.Float32(), t.biasFactor[lane])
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
	for i, nudge := range [...]float32{0, -1, 1} {
		s.tryFactors(t, &s.ladder, &s.units, nudge, i == 0)
	}
	for g := range tileGroups {
		s.scales[first+g], s.biases[first+g] = int16(t.scaleFactor[g]), int16(t.biasFactor[g])
		t.scale[g], t.bias[g] = mul(s.units.scale, t.scaleFactor[g]), mul(s.units.bias, t.biasFactor[g])
	}
}

// settleHalves gives each group a float16 scale and bias of its own.
func (s *search) settleHalves() {
	t := &s.tiles[0]
	for g, scale := range &t.fitScale {
		half, bias := halfCovering(scale), float16.Fromfloat32(t.fitBias[g])
		if !s.finite(g) || half&infinity16 == infinity16 || !bias.IsFinite() {
			half, bias = quietNaN16, 0
		}
		s.scales[g], s.biases[g] = int16(half), int16(bias)
		t.scale[g], t.bias[g] = float16.Frombits(half).Float32(), bias.Float32()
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
	losses, steps := t.loss, vector{1, 1, 1, 1, 1, 1, 1, 1}
	try(steps)
	s.measure(t, &s.ladder)
	for g, loss := range &t.loss {
		if steps[g] = 0; loss < losses[g] {
			steps[g] = 1
		}
	}
	try(steps)
}
