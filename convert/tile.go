package convert

import "math"

// A tile is eight groups of values side by side, one in each lane of a vector. No sum
// crosses lanes, so the portable kernels add in the order of the vector ones.
//
// Here and in the encoders every product goes through mul, so that the bytes are the
// same on any processor.
type tile struct {
	// values and weights have a row for each element of a group.
	values, weights [maxGroupSize]vector
	// A group reaches from origin to origin+span. Without a bias the origin is 0, and the span its extreme value.
	origin, span vector
	// A group that has an infinity or a NaN has one as its magnitude.
	magnitude, totalWeight vector

	// scale and bias are the grid on trial: a value is near scale*level - bias.
	scale, bias vector
	// loss is a weighted squared error: the least so far, or what measure found.
	loss vector
	// These are the other sums that measure found.
	measuredQ, measuredQQ, measuredR, measuredRQ vector
	// fitScale and fitBias are the best grid, as if any could be stored. pivot is its
	// mean level, around which it is turned when its scale is rounded.
	fitScale, fitBias, pivot vector
	// scaleFactor and biasFactor are the best grid that can be stored, in the block's units.
	scaleFactor, biasFactor vector
}

const (
	tileGroups   = 8
	maxGroupSize = 32
	// leastScale keeps the inverse of a scale finite. Below it a group counts as zero.
	leastScale = 0x1p-126
	// If one value outweighs its group by more than this power of two, the fit of a bias is lost in rounding.
	widestRatioLog = 16
)

type vector [tileGroups]float32

// mul rounds a product, which keeps the compiler from fusing it with a sum.
func mul(a, b float32) float32 { return float32(a * b) }

// roundToEven is right for magnitudes below 1<<22.
func roundToEven(v float32) float32 { return float32(v+(3<<22)) - (3 << 22) }

func abs(v float32) float32 { return math.Float32frombits(math.Float32bits(v) &^ sign32) }

// clamp gives low for a NaN, as the vector instructions do.
func clamp(v, low, high float32) float32 {
	if v >= high {
		return high
	}
	if v > low {
		return v
	}
	return low
}

func inverse(scale float32) float32 {
	if abs(scale) >= leastScale {
		return 1 / scale
	}
	return 0
}

// A ladder is the levels that codes stand for, in rising order, and how a group is fitted to them.
type ladder struct {
	groupSize       int
	lowest, highest float32
	// emphasis is how much more the error of a group's largest value counts than that of a zero.
	// Between them it grows with the magnitude, or without a bias with its square, as ggml's weights do.
	emphasis float32
	// biased says that groups have a bias, which is not negative.
	biased bool
	// uneven is nil if the levels are all the integers from lowest to highest.
	uneven *unevenLevels
}

// unevenLevels is 16 integer levels, arranged for finding the nearest.
type unevenLevels struct {
	// bounds holds the midpoints that each step of a binary search may compare with.
	bounds [4]vector
	// byParity holds the levels of the even codes, and of the odd ones.
	byParity [2]vector
	// codes is indexed by twice the height above the lowest level, since midpoints are multiples of a half.
	codes [512]byte
}

func unevenLadder(levels [16]int8, emphasis float32) ladder {
	u := new(unevenLevels)
	midpoint := func(upper int) float32 { return (float32(levels[upper-1]) + float32(levels[upper])) / 2 }
	for step := range u.bounds {
		for i := range 1 << step {
			u.bounds[step][i] = midpoint((2*i + 1) << (3 - step))
		}
	}
	for code, level := range levels {
		u.byParity[code%2][code/2] = float32(level)
		for i := range u.codes {
			if code > 0 && float32(i+2*int(levels[0])) >= 2*midpoint(code) {
				u.codes[i] = byte(code)
			}
		}
	}
	return ladder{groupSize: 32, lowest: float32(levels[0]), highest: float32(levels[15]), emphasis: emphasis, uneven: u}
}

// code returns the number of the level that is nearest to v.
func (l *ladder) code(v float32) byte {
	if v = clamp(v, l.lowest, l.highest); l.uneven != nil {
		return l.uneven.codes[int(math.Floor(float64(v+v)))-2*int(l.lowest)]
	}
	return byte(roundToEven(v) - l.lowest)
}

// units are a block's scale and bias, and the range of the integers by which its groups multiply them.
type units struct{ scale, bias, perScale, perBias, least, most float32 }

// weigh multiplies the weights of a loaded tile by the importance of its values, which may end before its last group.
func (t *tile) weigh(l *ladder, importance []float32) {
	for g := range min(tileGroups, len(importance)/l.groupSize) {
		group := importance[g*l.groupSize:][:l.groupSize]
		var total float32
		var least uint32 // Positive floats compare as their bits do.
		if l.biased {
			for _, m := range group {
				least = max(least, math.Float32bits(m))
			}
			least -= widestRatioLog << 23
		}
		for i, m := range group {
			weight := &t.weights[i%maxGroupSize][g]
			*weight = mul(*weight, math.Float32frombits(max(math.Float32bits(m), least)))
			total += *weight
		}
		t.totalWeight[g] = total
	}
}
