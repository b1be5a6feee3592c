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
	// fourWide says that points have four coordinates.
	fourWide bool
	// levels holds the values that a coordinate can have, and repeats the last to fill up.
	levels vector
}

// A gridRow has, for each table, the entry that each of 16 points on the left and 16 on the right takes.
type gridRow [4][32]byte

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
		for table := range 4 {
			entry := level(table) + table%2*8 // Two coordinates share a table, with eight entries each.
			if !g.fourWide {
				entry = level(table) + 4*level(table+4) // An entry is the sum for two coordinates.
			}
			g.rows[i%half/16][table][i/half*16+i%16] = byte(entry)
		}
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

// scanGrid is the portable kernel.
func scanGrid(g *grid, r *run, p *probe) {
	levels := 3
	if g.fourWide {
		levels = 8
	}
	var errs [runElements]vector
	var floors vector
	for i := range errs {
		floors[i] = math.MaxFloat32
		for level, height := range g.levels[:levels] {
			miss := r.values[i] + p.bias - mul(p.scale, height)
			errs[i][level] = mul(mul(miss, miss), r.weights[i])
			floors[i] = min(floors[i], errs[i][level])
		}
	}
	// This is the order of the vector kernel.
	p.floor = (floors[0] + floors[4] + (floors[2] + floors[6])) + (floors[1] + floors[5] + (floors[3] + floors[7]))
	if p.floor >= p.limit {
		return
	}
	var costs [runElements][8]uint32
	for i := range costs {
		for level := range levels {
			costs[i][level] = uint32(roundToEven(min(mul(errs[i][level]-floors[i], p.perUnit), saturated)))
		}
	}
	for half := range p.best {
		var tables [4][16]uint32
		for table := range tables {
			for entry := range 16 {
				if g.fourWide {
					tables[table][entry] = costs[4*half+table][entry%8]
				} else {
					tables[table][entry] = costs[table][entry%4] + costs[table+4][entry/4]
				}
			}
		}
		p.best[half] = scanHalf(g.rows, half, &tables)
	}
}

func scanHalf(rows []gridRow, half int, tables *[4][16]uint32) uint32 {
	least, first := uint32(saturated), 0
	for i := range rows {
		row := &rows[i]
		for j := half & 1 * 16; j < half&1*16+16; j++ {
			cost := tables[0][row[0][j]&15] + tables[1][row[1][j]&15] +
				tables[2][row[2][j]&15] + tables[3][row[3][j]&15]
			if cost < least {
				least, first = cost, 16*i+j%16
			}
		}
	}
	return least<<16 | uint32(first)
}
