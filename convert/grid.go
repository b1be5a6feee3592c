package convert

import (
	"math"
	"slices"
)

// The iq1, iq2 and iq3 types store a run of eight values as one point of a grid, or as two points of four
// coordinates. The nearest point is found by trying them all. That is cheap because a point's error is a sum
// over its coordinates, each of which has few levels: the errors of the levels go into four tables of
// 16 bytes, and one byte shuffle looks up 32 points at once.

const runElements = 8

// A run is eight values and the weight of each one's error.
type run struct{ values, weights vector }

// A grid is a codebook, arranged for scanning.
type grid struct {
	// rows has the points in two halves. With eight coordinates the left half has the first points
	// and the right half the others. With four, each half has all points, for its own half of the run.
	rows []gridRow
	// branches has each half's points by their entries in the first two tables, for the portable kernel.
	branches [2][16][16][]leaf
	// fourWide says that points have four coordinates.
	fourWide bool
	// levels holds the values that a coordinate can have, and repeats the last to fill up.
	levels vector
}

// A gridRow has, for each table, the entry that each of 16 points on the left and 16 on the right takes.
type gridRow [4][32]byte

// A leaf is a point, and its entries in the last two tables.
type leaf struct {
	point         uint16
	third, fourth byte
}

// newGrid arranges points, whose lanes hold the given levels.
func newGrid(points []lanes, levels ...byte) *grid {
	g := &grid{fourWide: len(levels) > 4}
	for i := range g.levels {
		g.levels[i] = float32(levels[min(i, len(levels)-1)])
	}
	half := len(points) / 2
	if g.fourWide {
		half = len(points)
	}
	g.rows = make([]gridRow, half/16)
	for i := range 2 * half {
		point := points[i%len(points)]
		level := func(coordinate int) int { return slices.Index(levels, byte(point>>(8*coordinate))) }
		var entries [4]byte
		for table := range entries {
			entry := level(table) + table%2*8 // Two coordinates share a table, with eight entries each.
			if !g.fourWide {
				entry = level(table) + 4*level(table+4) // An entry is the sum for two coordinates.
			}
			entries[table] = byte(entry)
			g.rows[i%half/16][table][i/half*16+i%16] = byte(entry)
		}
		branch := &g.branches[i/half][entries[0]][entries[1]]
		*branch = append(*branch, leaf{uint16(i % half), entries[2], entries[3]})
	}
	return g
}

// A probe asks for the points nearest to a run, and gets the answer.
type probe struct {
	// A point stands for scale*level - bias.
	scale, bias float32
	// perUnit turns an error into the bytes of the tables.
	perUnit float32
	// limit spares the scan if floor reaches it.
	limit float32

	// floor is the error that would remain if each value could have its nearest level.
	floor float32
	// best has, for each half of the grid, the least error above the floor in its
	// upper 16 bits, and the first point that has it in the lower.
	best [2]uint32
}

// saturated is an error that is too large for a byte.
const saturated = math.MaxUint8

// scanGrid is the portable kernel. It has no shuffle, so it skips the points that cannot be the nearest.
func scanGrid(g *grid, r *run, p *probe) {
	levels := 3
	if g.fourWide {
		levels = 8
	}
	var errs [runElements]vector
	var floors vector
	for i := range errs {
		value, weight, least := r.values[i]+p.bias, r.weights[i], uint32(math.MaxUint32)
		for level, height := range g.levels[:levels] {
			miss := value - mul(p.scale, height)
			errs[i][level] = mul(mul(miss, miss), weight)
			least = min(least, math.Float32bits(errs[i][level])) // Positive floats compare as their bits do.
		}
		floors[i] = math.Float32frombits(least)
	}
	// This is the order of the vector kernel.
	p.floor = (floors[0] + floors[4] + (floors[2] + floors[6])) + (floors[1] + floors[5] + (floors[3] + floors[7]))
	if p.floor >= p.limit {
		return
	}
	var costs [runElements][8]uint16
	for i := range costs {
		for level := range levels {
			costs[i][level] = uint16(roundToEven(min(mul(errs[i][level]-floors[i], p.perUnit), saturated)))
		}
	}
	var tables [2]costTables
	for table := range 4 {
		if g.fourWide {
			copy(tables[0][table][table%2*8:], costs[table][:])
			copy(tables[1][table][table%2*8:], costs[table+4][:])
			continue
		}
		for _, entry := range pairEntries {
			tables[0][table][entry] = costs[table][entry%4] + costs[table+4][entry/4]
		}
	}
	if g.fourWide {
		p.best[0] = tables[0].search(&g.branches[0], lowEntries, highEntries)
		p.best[1] = tables[1].search(&g.branches[1], lowEntries, highEntries)
	} else {
		p.best[0] = tables[0].search(&g.branches[0], pairEntries, pairEntries)
		p.best[1] = tables[0].search(&g.branches[1], pairEntries, pairEntries)
	}
}

// The entries of a table that are in use.
var (
	pairEntries = []byte{0, 1, 2, 4, 5, 6, 8, 9, 10}
	lowEntries  = []byte{0, 1, 2, 3, 4, 5, 6, 7}
	highEntries = []byte{8, 9, 10, 11, 12, 13, 14, 15}
)

type costTables [4][16]uint16

// search returns the least cost above the first point that has it. It starts
// from the entries that cost nothing, whose points rule out most other branches.
func (t *costTables) search(branches *[16][16][]leaf, firsts, seconds []byte) uint32 {
	best := uint32(saturated << 16)
	try := func(first, second byte) {
		cost := t[0][first%16] + t[1][second%16]
		if uint32(cost)<<16 > best {
			return
		}
		for _, l := range branches[first%16][second%16] {
			best = min(best, uint32(cost+t[2][l.third%16]+t[3][l.fourth%16])<<16|uint32(l.point))
		}
	}
	try(firsts[slices.IndexFunc(firsts, func(e byte) bool { return t[0][e%16] == 0 })],
		seconds[slices.IndexFunc(seconds, func(e byte) bool { return t[1][e%16] == 0 })])
	for _, first := range firsts {
		if uint32(t[0][first%16])<<16 > best {
			continue
		}
		for _, second := range seconds {
			try(first, second)
		}
	}
	return best
}
