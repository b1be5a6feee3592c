package mtx

import (
	"fmt"
	"hash/maphash"
	"math"
	"slices"
)

// bucketSize is about how many entries are compared in memory at a time.
const bucketSize = 1 << 20

func (m *matrix) notSymmetric(row, col int64) error {
	return fmt.Errorf("the metadata says that it is %s, but the elements at [%d, %d] and [%[3]d, %[2]d] do not mirror each other; "+
		"set the key %[4]q to general", m.symmetry, row, col, symmetryKey)
}

func (m *matrix) allowsOnDiagonal(v number) bool {
	return m.anyDiagonal || m.symmetry.allowsOnDiagonal(v)
}

// checkSymmetry fails unless the lower triangle tells the whole matrix.
func (m *matrix) checkSymmetry() error {
	switch {
	case m.symmetry == general:
		return nil
	case m.coordinate:
		return m.checkSparseSymmetry()
	}
	return m.eachBatch(0, m.count, func(b *batch, first int64) error {
		across := batches.Get().(*batch)
		defer batches.Put(across)
		across.entries = across.entries[:len(b.entries)]
		if err := across.loadValues(m.inRows, first); err != nil {
			return err
		}
		for i, e := range b.entries {
			if e.row == e.col && !m.allowsOnDiagonal(e.value) || e.row != e.col && !m.symmetry.mirror(e.value).equal(across.entries[i].value) {
				return m.notSymmetric(e.row, e.col)
			}
		}
		return nil
	}, nil)
}

// checkSparseSymmetry needs no memory for a matrix whose entries pair off: in each
// bucket of cells, the hashes of the two triangles cancel. Only where they do
// not, which entries that add up may explain, are the cells compared.
func (m *matrix) checkSparseSymmetry() error {
	seed := maphash.MakeSeed()
	balances := map[uint64]uint64{}
	bucketOf := func(e entry) uint64 { return maphash.Comparable(seed, m.cell(e)) % uint64(m.count/bucketSize+1) }
	err := m.eachFolded(func(e entry, upper bool) {
		sum := maphash.Comparable(seed, [4]uint64{uint64(m.cell(e)), canonical(e.value.re), canonical(e.value.im), uint64(e.value.whole)})
		if upper {
			sum = -sum
		}
		balances[bucketOf(e)] += sum
	})
	for bucket, balance := range balances {
		if err == nil && balance != 0 {
			err = m.compareTriangles(func(e entry) bool { return bucketOf(e) == bucket })
		}
	}
	return err
}

// canonical returns the same bits for values that are equal.
func canonical(f float64) uint64 {
	if math.IsNaN(f) {
		f = quietNaN
	}
	return math.Float64bits(f + 0)
}

func (m *matrix) compareTriangles(chosen func(entry) bool) error {
	type sums struct{ lower, upper number }
	cells := map[int64]sums{}
	err := m.eachFolded(func(e entry, upper bool) {
		if !chosen(e) {
			return
		}
		s := cells[m.cell(e)]
		if upper {
			s.upper = s.upper.plus(e.value)
		} else {
			s.lower = s.lower.plus(e.value)
		}
		cells[m.cell(e)] = s
	})
	var wrong []int64
	for cell, s := range cells {
		if !s.lower.equal(s.upper) {
			wrong = append(wrong, cell)
		}
	}
	if err != nil || len(wrong) == 0 {
		return err
	}
	return m.notSymmetric(slices.Min(wrong)/m.cols, slices.Min(wrong)%m.cols)
}

// eachFolded visits the entries off the diagonal, with those of the upper triangle
// mirrored onto the lower. It checks those on the diagonal.
func (m *matrix) eachFolded(visit func(e entry, upper bool)) error {
	return m.eachBatch(0, m.count, nil, func(b *batch, _ int64) error {
		for _, e := range b.entries {
			switch {
			case e.row > e.col:
				visit(e, false)
			case e.row < e.col:
				visit(m.mirrored(e), true)
			case !m.allowsOnDiagonal(e.value):
				return m.notSymmetric(e.row, e.col)
			}
		}
		return nil
	})
}
