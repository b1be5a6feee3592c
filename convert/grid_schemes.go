package convert

import "sync"

// The grid types. The unpackers give the layout of each block. A change to any
// figure here changes the bytes that ztfs writes.
var gridSchemes = map[DType]*gridScheme{
	IQ1S: {
		grid: iq1Arranged, points: iq1Grid[:], signs: shiftedGroups, groupRuns: 4, factors: 8,
		levelUnit: 1. / 8, typicalLevel: 7, step: 8, boost: 1.1, pack: packIQ1S,
	},
	IQ1M: {
		grid: iq1Arranged, points: iq1Grid[:], signs: shiftedRuns, groupRuns: 2, factors: 8,
		levelUnit: 1. / 8, typicalLevel: 7, step: 8, boost: 1.1, pack: packIQ1M,
	},
	IQ2XXS: {
		grid: arranged(iq2xxsGrid[:], 8, 25, 43), points: iq2xxsGrid[:], signs: evenSigns, groupRuns: 4, factors: 16,
		levelUnit: 1. / 8, typicalLevel: 21, step: 17, boost: 1, pack: packIQ2XXS,
	},
	IQ2XS: {
		grid: arranged(iq2xsGrid[:], 8, 25, 43), points: iq2xsGrid[:], signs: evenSigns, groupRuns: 2, factors: 16,
		levelUnit: 1. / 8, typicalLevel: 22, step: 17, boost: 1, pack: packIQ2XS,
	},
	IQ2S: {
		grid: arranged(iq2sGrid[:], 8, 25, 43), points: iq2sGrid[:], signs: freeSigns, groupRuns: 2, factors: 16,
		levelUnit: 1. / 8, typicalLevel: 23, step: 17, boost: 1, pack: packIQ2S,
	},
	IQ3XXS: {
		grid:   arranged(iq3xxsGrid[:], 4, 12, 20, 28, 36, 44, 52, 62),
		points: iq3xxsGrid[:], signs: evenSigns, groupRuns: 4, factors: 16,
		levelUnit: 1. / 4, typicalLevel: 24, step: 8, boost: 1, pack: packIQ3XXS,
	},
	IQ3S: {
		grid:   arranged(iq3sGrid[:], 1, 3, 5, 7, 9, 11, 13, 15),
		points: iq3sGrid[:], signs: freeSigns, groupRuns: 4, factors: 16,
		levelUnit: 1, typicalLevel: 5.8, step: 2, boost: 1, pack: packIQ3S,
	},
}

var iq1Arranged = arranged(iq1Grid[:], 0, 8, 16)

func arranged(points []lanes, levels ...byte) func() *grid {
	return sync.OnceValue(func() *grid { return newGrid(points, levels...) })
}

// The packers are given a cleared block.

func packIQ1S(block []byte, s *gridSearch) {
	le.PutUint16(block, s.scale)
	for g := range 8 {
		word := uint16(s.factor[g])<<12 | s.choices[4*g].down<<15
		for n, c := range s.choices[4*g:][:4] {
			block[2+4*g+n] = byte(c.points[0])
			word |= c.points[0] >> 8 << (3 * n)
		}
		le.PutUint16(block[34+2*g:], word)
	}
}

func packIQ1M(block []byte, s *gridSearch) {
	for n, c := range &s.choices {
		block[n] = byte(c.points[0])
		block[32+n/2] |= byte(c.points[0]>>8|c.down<<3) << (n % 2 * 4)
	}
	for i := range 4 {
		word := s.scale >> (4 * i) << 12
		for g, factor := range s.factor[4*i:][:4] {
			word |= uint16(factor) << (3 * g)
		}
		le.PutUint16(block[48+2*i:], word)
	}
}

func packIQ2XXS(block []byte, s *gridSearch) {
	le.PutUint16(block, s.scale)
	for g := range 8 {
		for n, c := range s.choices[4*g:][:4] {
			block[2+8*g+n] = byte(c.points[0])
		}
		le.PutUint32(block[6+8*g:], s.signsAndFactor(g))
	}
}

func packIQ2XS(block []byte, s *gridSearch) {
	le.PutUint16(block, s.scale)
	for n, c := range &s.choices {
		le.PutUint16(block[2+2*n:], c.points[0]|uint16(s.minuses[n])<<9)
	}
	s.storeFactors(block[66:])
}

func packIQ2S(block []byte, s *gridSearch) {
	le.PutUint16(block, s.scale)
	for n, c := range &s.choices {
		block[2+n] = byte(c.points[0])
		block[66+n/4] |= byte(c.points[0]>>8) << (n % 4 * 2)
	}
	copy(block[34:], s.minuses[:])
	s.storeFactors(block[74:])
}

func packIQ3XXS(block []byte, s *gridSearch) {
	le.PutUint16(block, s.scale)
	for n, c := range &s.choices {
		block[2+2*n], block[3+2*n] = byte(c.points[0]), byte(c.points[1])
	}
	for g := range 8 {
		le.PutUint32(block[66+4*g:], s.signsAndFactor(g))
	}
}

func packIQ3S(block []byte, s *gridSearch) {
	le.PutUint16(block, s.scale)
	for n, c := range &s.choices {
		block[2+2*n], block[3+2*n] = byte(c.points[0]), byte(c.points[1])
		block[66+n/4] |= byte(c.points[0]>>8|c.points[1]>>8<<1) << (n % 4 * 2)
	}
	copy(block[74:], s.minuses[:])
	s.storeFactors(block[106:])
}

// signsAndFactor returns seven signs for each of a group's four runs, under its factor.
func (s *gridSearch) signsAndFactor(group int) uint32 {
	word := uint32(s.factor[group]) << 28
	for n, minuses := range s.minuses[4*group:][:4] {
		word |= uint32(minuses&127) << (7 * n)
	}
	return word
}

// storeFactors fills dst with nibbles.
func (s *gridSearch) storeFactors(dst []byte) {
	for i := range dst {
		dst[i] = s.factor[2*i] | s.factor[2*i+1]<<4
	}
}
