package heatmap

import (
	"math"

	"ztfs/formats/model"
	"ztfs/formats/values"
	"ztfs/mmapio"
)

// grid gathers the values of a tensor into cells.
type grid struct {
	rows, columns axis
	cells         []cell
}

type cell struct {
	// total is the value of a cell of one element, and otherwise the sum of the magnitudes.
	total    float64
	nan, inf bool
}

func newGrid(rows, columns axis) *grid {
	return &grid{rows, columns, make([]cell, rows.cells*columns.cells)}
}

func (g *grid) pooled() bool { return g.rows.pool > 1 || g.columns.pool > 1 }

func (g *grid) read(t *model.Tensor, cache *mmapio.Cache) error {
	if t.Sparse() {
		return values.WalkSparse(t, cache, func(elements []int64, batch []float64) {
			for i, element := range elements {
				g.add(element, batch[i:i+1])
			}
		})
	}
	plain, err := values.Walkable(t, cache)
	if err != nil {
		return err
	}
	return values.Walk(plain, 0, t.Elements(), g.add)
}

// add takes in consecutive values, from the element numbered first on.
func (g *grid) add(first int64, batch []float64) {
	row, column := first/g.columns.length, first%g.columns.length
	for ; len(batch) > 0; row, column = row+1, 0 {
		line := batch[:min(int64(len(batch)), g.columns.length-column)]
		batch = batch[len(line):]
		at, room := row/g.rows.pool*int64(g.columns.cells)+column/g.columns.pool, g.columns.pool-column%g.columns.pool
		for ; len(line) > 0; at, room = at+1, g.columns.pool {
			run := line[:min(int64(len(line)), room)]
			line = line[len(run):]
			g.cells[at].add(run, g.pooled())
		}
	}
}

func (c *cell) add(run []float64, pooled bool) {
	sum := 0.0
	for _, v := range run {
		sum += math.Abs(v)
	}
	switch {
	case math.IsNaN(sum):
		c.nan = true
	case math.IsInf(sum, 0):
		c.inf = true
	case pooled:
		c.total += sum
	default:
		c.total = run[0]
	}
}

// shown returns what decides the colour of each cell: its value, or the mean of its magnitudes.
func (g *grid) shown() []float64 {
	span := func(a axis, i int) float64 { return float64(min(a.pool, a.length-int64(i)*a.pool)) }
	shown := make([]float64, len(g.cells))
	for i, c := range g.cells {
		shown[i] = c.total / span(g.rows, i/g.columns.cells) / span(g.columns, i%g.columns.cells)
	}
	return shown
}
