package convert

import "slices"

// The types that are searched for. The unpackers give the layout of each block.
//
// The trials and emphases were tuned on the weights of GPT-2, SmolLM2 and MiniLM. Without emphasis
// the plain error is least, but large weights shrink, and those sway the logits most.
// A change to either changes the bytes that ztfs writes.
var schemes = map[DType]*scheme{
	Q2K: {
		ladder: ladder{groupSize: 16, highest: 3, emphasis: 40, biased: true}, trials: spans(3),
		mostFactor: 15, settle: (*search).settleFactors, pack: packQ2K,
	},
	Q3K: {
		ladder: ladder{groupSize: 16, lowest: -4, highest: 3, emphasis: 10}, trials: extremes(-4, -4.5, -3.6, -3.2),
		leastFactor: -32, mostFactor: 31, settle: (*search).settleFactors, pack: packQ3K,
	},
	Q4K: {
		ladder: ladder{groupSize: 32, highest: 15, emphasis: 3, biased: true}, trials: spans(15),
		mostFactor: 63, settle: (*search).settleFactors, pack: packQ4K,
	},
	Q5K: {
		ladder: ladder{groupSize: 32, highest: 31, emphasis: 3, biased: true}, trials: spans(31),
		mostFactor: 63, settle: (*search).settleFactors, pack: packQ5K,
	},
	Q6K: {
		ladder: ladder{groupSize: 16, lowest: -32, highest: 31, emphasis: 20}, trials: extremes(-32, -31, -30, -29, -28, -27),
		leastFactor: -128, mostFactor: 127, settle: (*search).settleFactors, pack: packQ6K,
	},
	IQ4NL: {ladder: unevenLadder(iq4Levels, 6), trials: iq4Trials, settle: (*search).settleHalves, pack: packIQ4NL},
	IQ4XS: {
		ladder: unevenLadder(iq4Levels, 6), trials: iq4Trials,
		leastFactor: -32, mostFactor: 31, settle: (*search).settleFactors, pack: packIQ4XS,
	},
	MXFP4: {
		ladder: unevenLadder([16]int8{-12, -8, -6, -4, -3, -2, -1, 0, 0, 1, 2, 3, 4, 6, 8, 12}, 0),
		settle: (*search).settleExponents, pack: packMXFP4,
	},
}

var iq4Trials = extremes(-127, -135, -119, 113, 121)

// extremes returns the trials that put a group's extreme value on each of the levels.
func extremes(levels ...float32) (trials [][2]float32) {
	for _, level := range levels {
		trials = append(trials, [2]float32{0, level})
	}
	return trials
}

// spans returns the trials that use all levels up to top, and one fewer, each also a little shifted.
func spans(top float32) [][2]float32 {
	return [][2]float32{{0, top}, {-0.3, top - 0.3}, {0.3, top + 0.3}, {0.2, top - 1}, {-0.2, top - 1}}
}

// weighedSchemes are for values whose importance is known. A few columns often outweigh all others, and
// then the best grid is one that happens to hit their values. So it pays to try more, over a wider range.
var weighedSchemes = map[DType]*scheme{
	Q2K:   schemes[Q2K].with(1, slices.Concat(spans(3), wideSpans(3, 0.35, 2, 3))),
	Q3K:   schemes[Q3K].with(1, extremesFrom(-4, -5.2, -2.8, 10)),
	Q4K:   schemes[Q4K].with(1, slices.Concat(spans(15), wideSpans(15, 0.35, 3, 4))),
	Q5K:   schemes[Q5K].with(1, slices.Concat(spans(31), wideSpans(31, 0.35, 3, 4))),
	Q6K:   schemes[Q6K].with(0, extremesFrom(-32, -33, -27, 10)),
	IQ4NL: schemes[IQ4NL].with(1, weighedIQ4Trials),
	IQ4XS: schemes[IQ4XS].with(1, weighedIQ4Trials),
	Q4_0:  smallBlocks(ladder{lowest: -8, highest: 7}, extremesFrom(-8, -9.4, -6.4, 12)),
	Q5_0:  smallBlocks(ladder{lowest: -16, highest: 15}, extremesFrom(-16, -16.8, -14.2, 6)),
	Q4_1:  smallBlocks(ladder{highest: 15, biased: true}, slices.Concat(spans(15), wideSpans(15, 0.35, 3, 4))),
	Q5_1:  smallBlocks(ladder{highest: 31, biased: true}, slices.Concat(spans(31), wideSpans(31, 0.35, 3, 4))),
}

var weighedIQ4Trials = slices.Concat(extremesFrom(-127, -145, -100, 8), extremesFrom(113, 95, 135, 6))

func (sc *scheme) with(emphasis float32, trials [][2]float32) *scheme {
	changed := *sc
	changed.emphasis, changed.trials, changed.refits = emphasis, trials, true
	return &changed
}

// smallBlocks returns the scheme of one of q4_0 to q5_1, which are searched for only when they are weighed.
func smallBlocks(l ladder, trials [][2]float32) *scheme {
	l.groupSize, l.emphasis = 32, 1
	return &scheme{ladder: l, trials: trials, settle: (*search).settleHalves, pack: packSmallBlock}
}

// extremesFrom returns the trial of the usual level, and of count more that are spread from first to last.
func extremesFrom(usual, first, last float32, count int) [][2]float32 {
	levels := []float32{usual}
	for i := range count {
		levels = append(levels, first+mul(last-first, float32(i))/float32(count-1))
	}
	return extremes(levels...)
}

// wideSpans returns the trials that move the low end in some steps, and for each the high end.
func wideSpans(top, step float32, lows, highs int) (trials [][2]float32) {
	for low := range lows {
		for high := range highs {
			down, up := mul(step, float32(2*low-lows+1)), mul(step, float32(2*high-highs+1))
			trials = append(trials, [2]float32{down, top + up})
		}
	}
	return trials
}

func (set kernelSet) withSearches(kernels *searchKernels) kernelSet {
	add := func(t DType, search searcher) {
		set[pair{Float32, t}] = func(dst, src []byte) { search(dst, src, nil) }
	}
	for t, scheme := range schemes {
		add(t, scheme.searcher(t, kernels))
	}
	for t, scheme := range gridSchemes {
		add(t, scheme.searcher(t, kernels))
	}
	return set
}

// storeFields stores a field of all the codes, in runs of the given length.
func (s *search) storeFields(dst []byte, run, shift, width int) {
	for codes := s.codes[:]; len(codes) > 0; dst, codes = dst[run:], codes[8/width*run:] {
		s.interleave(dst[:run], codes, shift, width)
	}
}

func packQ2K(block []byte, s *search, _ int) {
	for g := range 16 {
		block[g] = byte(s.scales[g] | s.biases[g]<<4)
	}
	s.storeFields(block[16:], 32, 0, 2)
	le.PutUint16(block[80:], s.scale)
	le.PutUint16(block[82:], s.bias)
}

func packQ3K(block []byte, s *search, _ int) {
	s.storeFields(block, 32, 2, 1)
	s.storeFields(block[32:], 32, 0, 2)
	clear(block[96:108])
	for g, factor := range s.scales {
		block[96+g%8] |= byte(factor+32) & 15 << (g / 8 * 4)
		block[104+g%4] |= byte(factor+32) >> 4 << (g / 4 * 2)
	}
	le.PutUint16(block[108:], s.scale)
}

func packQ4K(block []byte, s *search, _ int) {
	s.storeSixBitFactors(block)
	s.storeFields(block[16:], 32, 0, 4)
}

func packQ5K(block []byte, s *search, _ int) {
	s.storeSixBitFactors(block)
	s.storeFields(block[16:], 32, 4, 1)
	s.storeFields(block[48:], 32, 0, 4)
}

func (s *search) storeSixBitFactors(block []byte) {
	le.PutUint16(block, s.scale)
	le.PutUint16(block[2:], s.bias)
	for g := range 4 {
		lateScale, lateBias := s.scales[g+4], s.biases[g+4]
		block[4+g] = byte(s.scales[g] | lateScale>>4<<6)
		block[8+g] = byte(s.biases[g] | lateBias>>4<<6)
		block[12+g] = byte(lateScale&15 | lateBias<<4)
	}
}

func packQ6K(block []byte, s *search, _ int) {
	s.storeFields(block, 64, 0, 4)
	s.storeFields(block[128:], 32, 4, 2)
	for g, factor := range s.scales {
		block[192+g] = byte(factor)
	}
	le.PutUint16(block[208:], s.scale)
}

func packSmallBlock(block []byte, s *search, group int) {
	codes := (*blockCodes)(s.codes[32*group:])
	le.PutUint16(block, uint16(s.scales[group]))
	if s.biased {
		le.PutUint16(block[2:], uint16(s.biases[group])^sign16) // The block has a minimum, which is added.
	}
	nibbles := len(block) - 16
	if s.highest-s.lowest > 15 {
		codes.storeFifthBits(block[nibbles-4:])
	}
	codes.storeNibbles(block[nibbles:])
}

func packIQ4NL(block []byte, s *search, group int) {
	le.PutUint16(block, uint16(s.scales[group]))
	s.interleave(block[2:18], s.codes[32*group:], 0, 4)
}

func packIQ4XS(block []byte, s *search, _ int) {
	var high, low uint32
	for g, factor := range s.scales[:8] {
		high |= uint32(factor+32) >> 4 << (2 * g)
		low |= uint32(factor+32) & 15 << (4 * g)
	}
	le.PutUint16(block, s.scale)
	le.PutUint16(block[2:], uint16(high))
	le.PutUint32(block[4:], low)
	s.storeFields(block[8:], 16, 0, 4)
}

// mxfp4NaN is the exponent that the MX specification keeps for NaN. ggml reads it as a very large one.
const mxfp4NaN = 0xff

func packMXFP4(block []byte, s *search, group int) {
	block[0] = byte(s.scales[group])
	codes := s.codes[32*group:][:32]
	for i := 0; i < len(codes); i += 8 {
		// The ladder rises, while a stored code is a sign and a magnitude.
		x := lanes(le.Uint64(codes[i:])) ^ eachLane*8
		if x ^= x.field(3, 1) * 7; !s.finite(group) {
			block[0], x = mxfp4NaN, eachLane*7
		}
		le.PutUint64(codes[i:], uint64(x))
	}
	s.interleave(block[1:17], codes, 0, 4)
}
