package convert

import (
	"math"
	"sync"
)

// A block of a grid type has one float16 scale, and each group an odd factor of it. The search sets the scale
// by the largest group, tries the factors that may suit each group, and at last fits the scale to
// the points that it has found. It sees no other block.

const searchRuns = searchElements / runElements

// A gridScheme says how a grid type is searched for and stored.
type gridScheme struct {
	// grid is built on first use, so that it costs others nothing.
	grid   func() *grid
	points []lanes
	signs  signing
	// groupRuns is how many runs share a factor, and factors is how many there are to choose from.
	groupRuns, factors int
	// levelUnit is what a level is worth under a stored scale of 1.
	levelUnit float32
	// typicalLevel is about the root mean square of a group's levels, and step the distance between two.
	typicalLevel, step float32
	// boost makes up for part of the shrinking that least squares cause, which adds up from layer to layer.
	boost float32
	pack  func(block []byte, s *gridSearch)
}

// signing is how a type gets negative values.
type signing uint8

const (
	freeSigns     signing = iota // a sign for each value
	evenSigns                    // the same, but a run has an even number of minuses
	shiftedGroups                // levels of both signs, all a little higher or lower in each group
	shiftedRuns                  // the same, in each run
)

// A choice is the encoding of one run.
type choice struct {
	points [2]uint16
	// down is 1 if the levels are shifted down.
	down uint16
}

// gridSearch is the state of encoding one block.
type gridSearch struct {
	*gridScheme
	arranged *grid
	scan     func(g *grid, r *run, p *probe)
	probe    probe

	// runs holds values in units of the block's root mean square. If the type stores signs, they are taken out.
	runs [searchRuns]run
	// typicalWeights holds each run's geometric mean.
	typicalWeights [searchRuns]float32

	// The results. A factor f stands for 2f+1.
	scale   uint16
	factor  [searchRuns / 2]byte
	minuses [searchRuns]byte
	choices [searchRuns]choice
}

var gridSearches = sync.Pool{New: func() any { return new(gridSearch) }}

func (sc *gridScheme) searcher(t DType, kernels *searchKernels) searcher {
	blockBytes := t.Block().Bytes
	return func(dst, src []byte, importance []float32) {
		s := gridSearches.Get().(*gridSearch)
		defer gridSearches.Put(s)
		s.gridScheme, s.arranged, s.scan = sc, sc.grid(), kernels.scanGrid
		for ; len(src) > 0; dst, src = dst[blockBytes:], src[4*searchElements:] {
			s.encode(src[:4*searchElements], importance)
			clear(dst[:blockBytes])
			sc.pack(dst[:blockBytes], s)
			importance = importance[min(len(importance), searchElements):]
		}
	}
}

func (s *gridSearch) encode(src []byte, importance []float32) {
	var squares float64
	for i := range searchElements {
		v := float64(loadFloat32(src[4*i:]))
		squares += v * v // The product is exact, so it may be fused.
	}
	size := float32(math.Sqrt(squares / searchElements))
	if finite := isFinite(squares); !finite || size < 0x1p-40 {
		s.scale, s.factor, s.minuses, s.choices = 0, [len(s.factor)]byte{}, [searchRuns]byte{}, [searchRuns]choice{}
		if !finite {
			s.scale = quietNaN16
		}
		return
	}
	s.load(src, importance, 1/size)

	var likely [len(s.factor)]float32
	var largest float32
	groups := searchRuns / s.groupRuns
	for g := range groups {
		likely[g] = s.likelyScale(g)
		largest = max(largest, likely[g])
	}
	unit := largest / mul(float32(2*s.factors-1), headroom)
	for g := range groups {
		s.chooseFactor(g, unit, min(int(likely[g]/unit)/2, s.factors-1))
	}
	s.scale = halfCovering(mul(mul(s.fitUnit(), s.boost), size) / s.levelUnit)
}

// headroom leaves the largest group some factors above its likeliest.
const headroom = 0.9

func (s *gridSearch) load(src []byte, importance []float32, perSize float32) {
	for n := range s.runs {
		r := &s.runs[n]
		var minuses, odd, logs uint32
		for i := range runElements {
			v := mul(loadFloat32(src[4*(runElements*n+i):]), perSize)
			weight := sqrt(mul(v, v) + 2) // Large weights sway the logits most.
			if importance != nil {
				weight = mul(weight, importance[runElements*n+i])
			}
			r.values[i], r.weights[i] = v, weight
			minus := math.Float32bits(v) >> 31
			minuses, odd = minuses|minus<<i, odd^minus
			logs += math.Float32bits(weight) / runElements // A float's bits are nearly its logarithm.
		}
		s.typicalWeights[n] = math.Float32frombits(logs)
		if s.signs >= shiftedGroups {
			continue
		}
		for i, v := range &r.values {
			r.values[i] = abs(v)
		}
		if s.signs == evenSigns && odd == 1 {
			i := r.cheapestToNegate()
			r.values[i], minuses = -r.values[i], minuses^1<<i
		}
		s.minuses[n] = byte(minuses)
	}
}

// cheapestToNegate returns the magnitude whose error grows least if it gets the wrong sign.
func (r *run) cheapestToNegate() int {
	least := uint32(math.MaxUint32)
	for i, v := range &r.values {
		// Positive floats compare as their bits do, and the lowest three can carry the index.
		least = min(least, math.Float32bits(mul(v, r.weights[i]))&^7|uint32(i))
	}
	return int(least & 7)
}

// likelyScale guesses a group's best scale from the size of its values. It is raised
// if the values that count most, or the largest, would else be out of reach.
func (s *gridSearch) likelyScale(group int) float32 {
	var squares, weighedSquares, totalWeight float32
	var peak uint32 // Magnitudes compare as their bits do.
	for n := group * s.groupRuns; n < (group+1)*s.groupRuns; n++ {
		r := &s.runs[n]
		for i, v := range &r.values {
			square := mul(v, v)
			squares, weighedSquares = squares+square, weighedSquares+mul(square, r.weights[i])
			totalWeight, peak = totalWeight+r.weights[i], max(peak, math.Float32bits(v)&^sign32)
		}
	}
	meanSquare := max(squares/float32(runElements*s.groupRuns), weighedSquares/totalWeight/2)
	highestLevel := s.arranged.levels[len(s.arranged.levels)-1] - s.zeroLevel(0)
	return max(sqrt(meanSquare)/s.typicalLevel, mul(0.8, math.Float32frombits(peak))/highestLevel)
}

func sqrt(v float32) float32 { return float32(math.Sqrt(float64(v))) }

// haste is the share of the best trial's loss above its floor that any other trial is expected to have too.
// At 0 no better factor is missed. This costs 0.3% more error, and saves a tenth of the time.
const haste = 0.7

// chooseFactor goes outward from the likeliest factor, so that a low loss is known early and spares later trials.
func (s *gridSearch) chooseFactor(group int, unit float32, likeliest int) {
	first := group * s.groupRuns
	least, worthTrying := float32(math.MaxFloat32), float32(math.MaxFloat32)
	for trial := range 2 * s.factors {
		factor := likeliest + (trial+1)/2*(trial%2*2-1)
		if factor < 0 || factor >= s.factors {
			continue
		}
		scale := mul(unit, float32(2*factor+1))
		for down := range s.shifts(shiftedGroups) {
			floor := s.floor(first, scale, down, worthTrying)
			if floor >= worthTrying {
				continue
			}
			var choices [4]choice
			var loss float32
			for n := 0; n < s.groupRuns && loss < least; n++ {
				loss += s.chooseShift(&choices[n], first+n, scale, down, least-loss)
			}
			if loss < least {
				least, worthTrying = loss, loss-mul(haste, loss-floor)
				s.factor[group] = byte(factor)
				copy(s.choices[first:], choices[:s.groupRuns])
			}
		}
	}
}

// floor returns the loss that a group would have if the grid lacked no point. It stops once that reaches limit.
func (s *gridSearch) floor(first int, scale float32, down uint16, limit float32) (sum float32) {
	p := &s.probe
	p.scale, p.limit = scale, 0
	for n := first; n < first+s.groupRuns && sum < limit; n++ {
		p.bias = mul(scale, s.zeroLevel(down))
		s.scan(s.arranged, &s.runs[n], p)
		floor := p.floor
		if s.signs == shiftedRuns {
			p.bias = mul(scale, s.zeroLevel(1))
			s.scan(s.arranged, &s.runs[n], p)
			floor = min(floor, p.floor)
		}
		sum += floor
	}
	return sum
}

// shifts returns how many shifts there are to try at the given stage.
func (s *gridSearch) shifts(stage signing) uint16 {
	if s.signs == stage {
		return 2
	}
	return 1
}

// chooseShift is choosePoints, with the better shift if each run has its own.
func (s *gridSearch) chooseShift(c *choice, n int, scale float32, down uint16, limit float32) float32 {
	c.down = down
	loss := s.choosePoints(c, n, scale, limit)
	if s.signs == shiftedRuns {
		other := choice{down: 1}
		if otherLoss := s.choosePoints(&other, n, scale, min(loss, limit)); otherLoss < loss {
			*c, loss = other, otherLoss
		}
	}
	return loss
}

// zeroLevel returns the level that stands for zero.
func (s *gridSearch) zeroLevel(down uint16) float32 {
	if s.signs < shiftedGroups {
		return 0
	}
	return float32(7 + 2*down)
}

// unitsPerStep is the cost, in the tables' bytes, of a typical value that misses by one step.
const unitsPerStep = 48

// choosePoints finds the points nearest to run n, and returns their loss. It gives up once that reaches limit.
func (s *gridSearch) choosePoints(c *choice, n int, scale, limit float32) float32 {
	const givenUp = math.MaxFloat32
	p, step := &s.probe, mul(scale, s.step)
	p.scale, p.bias, p.limit = scale, mul(scale, s.zeroLevel(c.down)), limit
	// If even the best point's cost is too large for a byte, the scan is repeated in coarser units.
	for unit := mul(mul(step, step), s.typicalWeights[n]) / unitsPerStep; ; unit *= 8 {
		p.perUnit = 1 / unit
		s.scan(s.arranged, &s.runs[n], p)
		if p.floor >= limit {
			return givenUp
		}
		left, right := p.best[0], p.best[1]
		cost, worst := left>>16+right>>16, max(left, right)>>16
		if !s.arranged.fourWide {
			left = min(left, right+uint32(len(s.points)/2))
			cost, worst = left>>16, left>>16
		}
		loss := p.floor + mul(float32(cost), unit)
		if loss >= limit {
			return givenUp
		}
		if worst < saturated {
			c.points = [2]uint16{uint16(left), uint16(right)}
			return loss
		}
	}
}

// fitUnit returns the scale that suits the chosen points and factors best.
func (s *gridSearch) fitUnit() float32 {
	var products, squares float32
	for n := range s.runs {
		r, c := &s.runs[n], &s.choices[n]
		point := s.points[c.points[0]]
		if s.arranged.fourWide {
			point |= s.points[c.points[1]] << 32
		}
		factor, zero := oddFactor(uint64(s.factor[n/s.groupRuns])), s.zeroLevel(c.down)
		for i, v := range &r.values {
			level := mul(codeValues[byte(point>>(8*i))]-zero, factor)
			weighed := mul(level, r.weights[i])
			products, squares = products+mul(weighed, v), squares+mul(weighed, level)
		}
	}
	return products / squares
}
