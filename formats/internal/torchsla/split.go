package torchsla

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// maxSplit bounds the work of a split: every partition maps all rows.
const maxSplit = 1 << 16

// CheckSplit says why c cannot be saved in n partitions, if it cannot.
func CheckSplit(c *model.Container, n int) error {
	c = Matrix(c)
	if len(c.Tensors) != 1 || !c.Tensors[0].Sparse() || len(c.Tensors[0].Shape) != 2 {
		return errors.New("--partitions needs a model of one sparse matrix; choose it with --include, or split dense tensors with .rank/")
	}
	switch t := c.Tensors[0]; {
	case t.Shape[0] != t.Shape[1]:
		return fmt.Errorf("tensor %q has the shape %s, and torch-sla partitions only square matrices", t.Name, convert.FormatShape(t.Shape))
	case int64(n) > min(t.Shape[0], maxSplit):
		return fmt.Errorf("tensor %q of %d rows can have at most %d partitions; ask for fewer", t.Name, t.Shape[0], min(t.Shape[0], maxSplit))
	case Count(t.Parts[0]) < 0:
		return fmt.Errorf("tensor %q has values of type %s; give --dtype float32", t.Name, t.DType())
	}
	return nil
}

// Split is a matrix cut into runs of rows, one for each rank, as torch-sla's method "simple" cuts it.
type Split struct {
	matrix     *model.Tensor
	rows, cols []int64
	values     []byte
	run        int64 // rows in each partition but the last
	shares     []share
}

type share struct {
	entries []int64 // positions in the matrix's arrays
	// halo holds the nodes of other ranks that share an entry with this rank's own, in order.
	halo []int64
}

// NewSplit reads the matrix of c, which has passed [CheckSplit], into memory.
func NewSplit(c *model.Container, n int) (_ *Split, err error) {
	t := Matrix(c).Tensors[0]
	s := &Split{matrix: t, run: (t.Shape[0] + int64(n) - 1) / int64(n), shares: make([]share, n)}
	if s.rows, s.cols, err = coordinates(t); err != nil {
		return nil, formatkit.InTensor(t.Name, err)
	}
	if s.values, err = mmapio.ReadAll(t.Data()); err != nil {
		return nil, formatkit.InTensor(t.Name, err)
	}
	for i, row := range s.rows {
		col := s.cols[i]
		if uint64(row) >= uint64(t.Shape[0]) || uint64(col) >= uint64(t.Shape[0]) {
			return nil, fmt.Errorf("tensor %q: the entry at %d, %d lies outside the matrix; save it again", t.Name, row, col)
		}
		owner, other := &s.shares[row/s.run], &s.shares[col/s.run]
		if owner.entries = append(owner.entries, int64(i)); owner != other {
			owner.halo, other.halo = append(owner.halo, col), append(other.halo, row)
		}
	}
	for i := range s.shares {
		slices.Sort(s.shares[i].halo)
		s.shares[i].halo = slices.Compact(s.shares[i].halo)
	}
	return s, nil
}

// coordinates returns the row and the column of each value of a COO or CSR matrix.
func coordinates(t *model.Tensor) (rows, cols []int64, err error) {
	count := Count(t.Parts[0])
	read := func(role string, want int64) []int64 {
		var numbers []int64
		if part := t.Part(role); part == nil || !IsInteger(part.DType) || Count(*part) != want {
			err = fmt.Errorf("it needs %d integers in its part %q; save it again", want, role)
		} else if err == nil {
			numbers, err = AllIntegers(*part)
		}
		return numbers
	}
	if t.Layout == model.SparseCOO {
		if coords := read("coords", 2*count); err == nil {
			rows, cols = coords[:count], coords[count:]
		}
		return rows, cols, err
	}
	cols, starts := read("indices", count), read("indptr", t.Shape[0]+1)
	if err != nil {
		return nil, nil, err
	}
	if starts[0] != 0 || starts[t.Shape[0]] != count || !slices.IsSorted(starts) {
		return nil, nil, errors.New(`its part "indptr" does not rise from 0 to the number of values; save it again`)
	}
	for row := range t.Shape[0] {
		rows = append(rows, slices.Repeat([]int64{row}, int(starts[row+1]-starts[row]))...)
	}
	return rows, cols, nil
}

// owned returns the range of rows of a rank.
func (s *Split) owned(rank int) (first, end int64) {
	return min(int64(rank)*s.run, s.matrix.Shape[0]), min(int64(rank+1)*s.run, s.matrix.Shape[0])
}

// local returns a rank's own number for a node, which is -1 if it has none. Its rows come first, then its halo.
func (s *Split) local(rank int, node int64) int64 {
	first, end := s.owned(rank)
	if first <= node && node < end {
		return node - first
	}
	if i, found := slices.BinarySearch(s.shares[rank].halo, node); found {
		return end - first + int64(i)
	}
	return -1
}

// haloFrom returns the nodes of a rank's halo that its neighbour owns.
func (s *Split) haloFrom(rank, neighbour int) []int64 {
	halo := s.shares[rank].halo
	first, end := s.owned(neighbour)
	from, _ := slices.BinarySearch(halo, first)
	to, _ := slices.BinarySearch(halo, end)
	return halo[from:to]
}

func (s *Split) neighbours(rank int) (ranks []int) {
	for _, node := range s.shares[rank].halo {
		ranks = append(ranks, int(node/s.run))
	}
	return slices.Compact(ranks)
}

// Tensors returns those of a rank's file.
func (s *Split) Tensors(rank int) []*model.Tensor {
	entries, halo := s.shares[rank].entries, s.shares[rank].halo
	first, end := s.owned(rank)
	toGlobal := func(i int64) int64 {
		if i < end-first {
			return first + i
		}
		return halo[i-(end-first)]
	}
	nodes := end - first + int64(len(halo))
	tensors := []*model.Tensor{
		indexVector(rowsName, int64(len(entries)), func(i int64) int64 { return s.rows[entries[i]] - first }),
		indexVector(colsName, int64(len(entries)), func(i int64) int64 { return s.local(rank, s.cols[entries[i]]) }),
		indexVector("owned_nodes", end-first, toGlobal),
		indexVector("halo_nodes", int64(len(halo)), func(i int64) int64 { return halo[i] }),
		indexVector("local_nodes", nodes, toGlobal),
		indexVector("local_to_global", nodes, toGlobal),
		indexVector("global_to_local", s.matrix.Shape[0], func(node int64) int64 { return s.local(rank, node) }),
	}
	localVector := func(name string, nodes []int64) *model.Tensor {
		return indexVector(name, int64(len(nodes)), func(i int64) int64 { return s.local(rank, nodes[i]) })
	}
	for _, neighbour := range s.neighbours(rank) {
		tensors = append(tensors,
			localVector(fmt.Sprint("send_to_", neighbour), s.haloFrom(neighbour, rank)),
			localVector(fmt.Sprint("recv_from_", neighbour), s.haloFrom(rank, neighbour)))
	}
	width := int64(s.matrix.DType().Block().Bytes)
	values := make([]byte, 0, int64(len(entries))*width)
	for _, i := range entries {
		values = append(values, s.values[i*width:][:width]...)
	}
	return append(tensors, model.NewTensor(valuesName, s.matrix.DType(), []int64{int64(len(entries))}, mmapio.Bytes(values)))
}

func indexVector(name string, length int64, element func(i int64) int64) *model.Tensor {
	return model.NewTensor(name, convert.Int64, []int64{length}, mmapio.Units(8*length, 8, func(dst []byte, first int64) error {
		for i := range int64(len(dst) / 8) {
			binary.LittleEndian.PutUint64(dst[8*i:], uint64(element(first+i)))
		}
		return nil
	}))
}

// Metadata returns the fields of the save's entry file. The model's own keys follow those of torch-sla.
func (s *Split) Metadata(own model.Metadata) model.Metadata {
	var partitions []any
	for rank, share := range s.shares {
		first, end := s.owned(rank)
		neighbours := []any{}
		for _, neighbour := range s.neighbours(rank) {
			neighbours = append(neighbours, int64(neighbour))
		}
		partitions = append(partitions, model.Metadata{
			{Key: "partition_id", Value: int64(rank)}, {Key: "num_owned", Value: end - first},
			{Key: "num_halo", Value: int64(len(share.halo))}, {Key: "num_local", Value: end - first + int64(len(share.halo))},
			{Key: "nnz", Value: int64(len(share.entries))}, {Key: "neighbors", Value: neighbours},
		})
	}
	fields := model.Metadata{
		{Key: formatKey, Value: partitionedFormat}, {Key: "version", Value: "2.0"},
		{Key: "shape", Value: []any{s.matrix.Shape[0], s.matrix.Shape[1]}}, {Key: "dtype", Value: "torch." + string(s.matrix.DType())},
		{Key: partitionsKey, Value: int64(len(s.shares))}, {Key: "placement_axis", Value: int64(0)},
		{Key: "partition_method", Value: "simple"}, {Key: "partitions", Value: partitions},
	}
	for _, entry := range own {
		if _, taken := fields.Find(entry.Key); !taken {
			fields = append(fields, entry)
		}
	}
	return fields
}
