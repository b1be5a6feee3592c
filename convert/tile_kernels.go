package convert

import "math"

// searchKernels are the loops in which nearly all the time of a search goes.
// The first trial of a kind is kept whatever its loss.
type searchKernels struct {
	// load fills a tile from eight groups of float32.
	load func(t *tile, l *ladder, src []byte)
	// measure finds the loss, and the other sums, of the grid on trial.
	measure func(t *tile, l *ladder)
	// tryEnds puts each group's origin on the level low, with steps of perLevel times its span.
	// It fits a grid to the codes that this gives, and keeps that as the fit if it is better.
	tryEnds func(t *tile, l *ladder, low, perLevel float32, first bool)
	// tryFactors tries the storable scale nearest to the fit's plus nudge units, with the bias that suits it.
	tryFactors func(t *tile, l *ladder, u *units, nudge float32, first bool)
	// round gives the codes of src, which the tile was loaded from, on the grid on trial.
	round func(t *tile, l *ladder, codes, src []byte)
	// interleave stores a field of each code. It takes a run of codes for each field that fits a byte,
	// each as long as dst, which is a multiple of 16. The first run goes to the lowest bits.
	interleave func(dst, codes []byte, shift, width int)
	// scanGrid answers a probe, for the grid types.
	scanGrid func(g *grid, r *run, p *probe)
}

var portableSearches = &searchKernels{loadTile, measureTile, tryEnds, tryFactors, roundTile, interleave, scanGrid}

func loadTile(t *tile, l *ladder, src []byte) {
	for g := range tileGroups {
		group := src[4*g*l.groupSize:]
		low, high, magnitude := float32(0), float32(math.Inf(-1)), uint32(0)
		for i := range l.groupSize {
			v := loadFloat32(group[4*i:])
			if t.values[i][g] = v; v < low {
				low = v
			}
			if v > high {
				high = v
			}
			magnitude = max(magnitude, math.Float32bits(v)&^sign32)
		}
		switch {
		case l.biased:
			t.origin[g], t.span[g] = low, high-low
		case -low > high:
			t.origin[g], t.span[g] = 0, low
		default:
			t.origin[g], t.span[g] = 0, high
		}
		t.magnitude[g], t.totalWeight[g] = math.Float32frombits(magnitude), 0
		unit := inverse(t.magnitude[g])
		for i := range l.groupSize {
			share := mul(abs(t.values[i][g]), unit)
			if !l.biased {
				share = mul(share, share)
			}
			t.weights[i][g] = mul(share, l.emphasis) + 1
			t.totalWeight[g] += t.weights[i][g]
		}
	}
}

// sums are weighted, of the levels q and of what they leave over, r = value + bias - scale*q.
type sums struct{ q, qq, r, rq, rr float32 }

// sum puts group g on the grid on trial.
func (t *tile) sum(l *ladder, g int) sums {
	scale, bias, perScale := t.scale[g], t.bias[g], inverse(t.scale[g])
	var sumQ, sumQQ, sumR, sumRQ, sumRR float32
	for i := range t.values[:l.groupSize] {
		v := t.values[i][g] + bias
		q := mul(v, perScale)
		if l.uneven == nil {
			q = roundToEven(clamp(q, l.lowest, l.highest))
		} else {
			code := l.code(q)
			q = l.uneven.byParity[code%2][code/2%8]
		}
		r := v - mul(q, scale)
		wq, wr := mul(t.weights[i][g], q), mul(t.weights[i][g], r)
		sumQ, sumQQ = sumQ+wq, sumQQ+mul(wq, q)
		sumR, sumRQ, sumRR = sumR+wr, sumRQ+mul(wr, q), sumRR+mul(wr, r)
	}
	return sums{sumQ, sumQQ, sumR, sumRQ, sumRR}
}

func measureTile(t *tile, l *ladder) {
	for g := range tileGroups {
		s := t.sum(l, g)
		t.measuredQ[g], t.measuredQQ[g], t.measuredR[g], t.measuredRQ[g], t.loss[g] = s.q, s.qq, s.r, s.rq, s.rr
	}
}

func tryEnds(t *tile, l *ladder, low, perLevel float32, first bool) {
	for g := range tileGroups {
		t.scale[g] = mul(t.span[g], perLevel)
		t.bias[g] = mul(t.scale[g], low) - t.origin[g]
		if first {
			t.fitScale[g], t.fitBias[g], t.pivot[g], t.loss[g] = t.scale[g], t.bias[g], 0, math.MaxFloat32
		}
		t.refit(l, g, t.sum(l, g))
	}
}

// refit solves for the grid that suits the summed codes best, and keeps it if it beats the fit.
func (t *tile) refit(l *ladder, g int, s sums) {
	keep := func(scale, bias, pivot, loss float32) {
		if loss < t.loss[g] {
			t.fitScale[g], t.fitBias[g], t.pivot[g], t.loss[g] = scale, bias, pivot, loss
		}
	}
	if bias := t.bias[g]; l.biased {
		perWeight := 1 / t.totalWeight[g]
		pivot, meanR := mul(s.q, perWeight), mul(s.r, perWeight)
		spread, slant := s.qq-mul(pivot, s.q), s.rq-mul(pivot, s.r)
		step := slant / spread
		// A spread that is lost in rounding means that all codes are alike.
		if moved := bias - meanR + mul(step, pivot); moved >= 0 && spread > mul(s.qq, 0x1p-16) {
			keep(t.scale[g]+step, moved, pivot, s.rr-mul(meanR, s.r)-mul(step, slant))
			return
		}
		s.rq, s.rr = s.rq-mul(bias, s.q), s.rr+mul(bias, mul(bias, t.totalWeight[g])-s.r-s.r)
	}
	step := s.rq / s.qq
	if scale := t.scale[g] + step; scale > 0 || !l.biased {
		keep(scale, 0, 0, s.rr-mul(step, s.rq))
	}
}

func tryFactors(t *tile, l *ladder, u *units, nudge float32, first bool) {
	for g := range tileGroups {
		scaleFactor := roundToEven(clamp(mul(t.fitScale[g], u.perScale)+nudge, u.least, u.most))
		t.scale[g] = mul(u.scale, scaleFactor)
		turned := t.fitBias[g] + mul(t.scale[g]-t.fitScale[g], t.pivot[g])
		biasFactor := roundToEven(clamp(mul(turned, u.perBias), 0, u.most))
		t.bias[g] = mul(u.bias, biasFactor)
		if loss := t.sum(l, g).rr; first || loss < t.loss[g] {
			t.scaleFactor[g], t.biasFactor[g], t.loss[g] = scaleFactor, biasFactor, loss
		}
	}
}

func roundTile(t *tile, l *ladder, codes, _ []byte) {
	for g := range tileGroups {
		perScale := inverse(t.scale[g])
		for i := range l.groupSize {
			codes[g*l.groupSize+i] = l.code(mul(t.values[i][g]+t.bias[g], perScale))
		}
	}
}

func interleave(dst, codes []byte, shift, width int) {
	for i := 0; i < len(dst); i += 8 {
		var packed lanes
		for bit, at := 0, i; bit < 8; bit, at = bit+width, at+len(dst) {
			packed |= lanes(le.Uint64(codes[at:])).field(shift, width) << (bit & 7)
		}
		le.PutUint64(dst[i:], uint64(packed))
	}
}
