package convert

import "sync"

// Importance says how much an error counts in each column of a matrix, or of each matrix in a stack.
type Importance struct {
	weights       []float32
	rows, columns int64
}

// leastImportance, as a share of the mean, keeps a column that calibration never reached from counting for nothing.
const leastImportance = 1e-7

// NewImportance takes, for each matrix of a stack, the mean square of each input column.
// They must be finite and not negative. It keeps meanSquares, and scales them.
func NewImportance(meanSquares []float32, rows, columns int64) *Importance {
	for rest := meanSquares; len(rest) > 0; rest = rest[columns:] {
		var sum float64
		for _, v := range rest[:columns] {
			sum += float64(v)
		}
		for i, v := range rest[:columns] {
			rest[i] = 1
			if sum > 0 {
				rest[i] = max(float32(float64(v)*float64(columns)/sum), leastImportance)
			}
		}
	}
	return &Importance{meanSquares, rows, columns}
}

// fill gives the importance of each element from first on.
func (m *Importance) fill(dst []float32, first int64) {
	for len(dst) > 0 {
		row := m.weights[first/(m.rows*m.columns)*m.columns:][:m.columns]
		n := copy(dst, row[first%m.columns:])
		dst, first = dst[n:], first+int64(n)
	}
}

// A searcher is a kernel from float32 that is told the importance of each value, or nil if all count alike.
type searcher func(dst, src []byte, importance []float32)

// UsesImportance reports whether an [Importance] changes how t is encoded.
func (t DType) UsesImportance() bool { return weighedSchemes[t] != nil || gridSchemes[t] != nil }

// Weighed returns a converter that keeps the error least where m says that it counts.
// Use its [Converter.ConvertAt]. If the target has no use for m, the result is c.
func (c *Converter) Weighed(m *Importance) *Converter { return c.weighed(m, fastestSearches) }

func (c *Converter) weighed(m *Importance, kernels *searchKernels) *Converter {
	if m == nil || c.from == c.to || !c.to.UsesImportance() {
		return c
	}
	weighed := *c
	weighed.direct, weighed.importance = nil, m
	if grid := gridSchemes[c.to]; grid != nil {
		weighed.search = grid.searcher(c.to, kernels)
	} else {
		weighed.search = weighedSchemes[c.to].searcher(c.to, kernels)
	}
	return &weighed
}

func (c *Converter) encodeWeighed(dst, floats []byte, first int64) {
	buffer := importanceBuffers.Get().(*[batchElements]float32)
	defer importanceBuffers.Put(buffer)
	importance := buffer[:len(floats)/4]
	c.importance.fill(importance, first)
	c.search(dst, floats, importance)
}

var importanceBuffers = sync.Pool{New: func() any { return new([batchElements]float32) }}
