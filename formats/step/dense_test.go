package step

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

func cooTensor(values model.Part, shape []int64, coords ...int64) *model.Tensor {
	return &model.Tensor{
		Name: "coo", Shape: shape, Layout: model.SparseCOO, Parts: []model.Part{values, integers("coords", convert.Int64, coords...)},
	}
}

func csrTensor(values model.Part, shape, columns, starts []int64) *model.Tensor {
	parts := []model.Part{values, integers("indices", convert.Uint32, columns...), integers("indptr", convert.Uint64, starts...)}
	return &model.Tensor{Name: "csr", Shape: shape, Layout: model.SparseCSR, Parts: parts}
}

// matrixOf returns a square matrix whose entries lie in the given cells. For CSR their rows must not fall.
func matrixOf(layout string, values model.Part, side int64, cells []int64) *model.Tensor {
	rows, columns, starts := make([]int64, len(cells)), make([]int64, len(cells)), make([]int64, side+1)
	for i, cell := range cells {
		rows[i], columns[i] = cell/side, cell%side
	}
	if layout == model.SparseCOO {
		return cooTensor(values, []int64{side, side}, append(rows, columns...)...)
	}
	for row := range starts {
		start, _ := slices.BinarySearch(rows, int64(row))
		starts[row] = int64(start)
	}
	return csrTensor(values, []int64{side, side}, columns, starts)
}

func randomCells(seed uint64, count, cells int64) []int64 {
	random, picked := rand.New(rand.NewPCG(seed, 0)), make([]int64, count)
	for i := range picked {
		picked[i] = random.Int64N(cells)
	}
	return picked
}

// randomMatrix is in order if it is CSR, and shuffled if it is COO.
func randomMatrix(layout string, side, count int64) *model.Tensor {
	cells := randomCells(1, count, side*side)
	if layout == model.SparseCSR {
		slices.Sort(cells)
	}
	return matrixOf(layout, randomPart("values", convert.Int32, count), side, cells)
}

// addNaively returns the dense form of int32 values.
func addNaively(values []byte, cells []int64, elements int64) []byte {
	sums := make([]byte, 4*elements)
	for i, cell := range cells {
		le.PutUint32(sums[4*cell:], le.Uint32(sums[4*cell:])+le.Uint32(values[4*i:]))
	}
	return sums
}

func TestDenseCOOOfAnyRankAndOrder(t *testing.T) {
	cache := newCache(t)
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SliceOfN(rapid.Int64Range(1, 12), 0, 4).Draw(t, "shape")
		elements, _ := convert.Elements(shape)
		count := rapid.Int64Range(0, 5000).Draw(t, "count")
		cells := randomCells(rapid.Uint64().Draw(t, "seed"), count, elements)
		for run := range slices.Chunk(cells, rapid.SampledFrom([]int{1, 700, 5000}).Draw(t, "ordered run")) {
			slices.Sort(run)
		}
		var coords []int64
		inner := elements
		for _, length := range shape {
			inner /= length
			for _, cell := range cells {
				coords = append(coords, cell/inner%length)
			}
		}
		tensor := cooTensor(randomPart("values", convert.Int32, count), shape)
		index := rapid.SampledFrom([]convert.DType{convert.Uint8, convert.Int16, convert.Int32, convert.Uint64}).Draw(t, "index")
		tensor.Parts[1] = integers("coords", index, coords...)
		requireContent(t, addNaively(content(t, tensor.Data()), cells, elements), densify(tensor, cache).Data())
	})
}

func TestDenseCSRWithEmptyAndUnorderedRows(t *testing.T) {
	cache := newCache(t)
	rapid.Check(t, func(t *rapid.T) {
		side, count := rapid.Int64Range(1, 200).Draw(t, "side"), rapid.Int64Range(0, 5000).Draw(t, "count")
		cells := randomCells(rapid.Uint64().Draw(t, "seed"), count, side*side)
		unit := rapid.SampledFrom([]int64{1, side}).Draw(t, "ordered by")
		slices.SortFunc(cells, func(a, b int64) int { return int(a/unit - b/unit) })
		tensor := matrixOf(model.SparseCSR, randomPart("values", convert.Int32, count), side, cells)
		requireContent(t, addNaively(content(t, tensor.Data()), cells, side*side), densify(tensor, cache).Data())
	})
}

func TestDenseOfMoreEntriesThanAreSortedAtOnce(t *testing.T) {
	const count, elements, runLength = 20_000, 5000, entryBatch + 7
	cells := randomCells(1, count, elements)
	tensor := cooTensor(randomPart("values", convert.Int32, count), []int64{elements}, cells...)
	index, err := indexEntries(tensor, newCache(t), runLength)
	require.NoError(t, err)
	require.Len(t, index.runs, count/runLength+1)
	d := &dense{width: 4, add: addIntegers, index: func() (*entryIndex, error) { return index, nil }}
	want := addNaively(content(t, tensor.Data()), cells, elements)
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.Int64Range(0, elements-10).Draw(t, "first")
		got := make([]byte, 40)
		require.NoError(t, d.fill(got, first))
		require.Equal(t, want[4*first:][:40], got)
	})
}

func TestDenseReadsOnlyNearbyEntries(t *testing.T) {
	for _, layout := range []string{model.SparseCSR, model.SparseCOO} {
		tensor := randomMatrix(layout, 1000, 20_000)
		read := metered(&tensor.Parts[0])
		data, page := densify(tensor, newCache(t)).Data(), make([]byte, 4096)
		require.NoError(t, mmapio.ReadFull(data, page, 0))
		read.bytes = 0
		require.NoError(t, mmapio.ReadFull(data, page, data.Size()/2))
		require.LessOrEqual(t, read.bytes, 2*minPage*4, layout)
	}
}

func TestDenseAddsUpInEveryType(t *testing.T) {
	cache := newCache(t)
	negativeZero := float32(math.Copysign(0, -1))
	for _, dtype := range []convert.DType{convert.Float64, convert.Float32, convert.Float16, convert.BFloat16, convert.Float8E5M2} {
		values := model.Part{Role: "values", DType: convert.Float32, Data: mmapio.Bytes(float32s(1.5, negativeZero, 2.5))}
		viewed := densify(as(cooTensor(values, []int64{3}, 2, 0, 2), dtype), cache)
		require.Equal(t, float32s(negativeZero, 0, 4), content(t, as(viewed, convert.Float32).Data()), dtype)
	}
	sum := func(dtype convert.DType, values []byte) ([]byte, error) {
		part := model.Part{Role: "values", DType: dtype, Data: mmapio.Bytes(values)}
		return mmapio.ReadAll(densify(cooTensor(part, []int64{1}, 0, 0), cache).Data())
	}
	for dtype, c := range map[convert.DType]struct{ values, want []byte }{
		convert.Complex64: {float32s(1, 2, 10, 20), float32s(11, 22)},
		convert.Bool:      {[]byte{1, 1}, []byte{1}},
	} {
		got, err := sum(dtype, c.values)
		require.NoError(t, err)
		require.Equal(t, c.want, got, dtype)
	}
	_, err := sum(convert.Float8E5M2FNUZ, []byte{1, 1})
	require.ErrorContains(t, err, ".as/float32/.dense/")
}

func TestDenseOfATorchSLASave(t *testing.T) {
	matrix := cooTensor(model.Part{Role: "values", DType: convert.Float32, Data: mmapio.Bytes(float32s(7))}, []int64{1, 2}, 0, 1)
	matrix.Name = torchsla.MatrixName
	save := torchsla.Lower(&holding(matrix).Container)
	require.Len(t, save.Tensors, 4)
	viewed := Dense(model.New(*save), newCache(t))
	require.Len(t, viewed.Tensors, 1)
	require.Equal(t, float32s(0, 7), content(t, viewed.Tensors[0].Data()))
}

func TestBadIndicesFailTheRead(t *testing.T) {
	values, shape := randomPart("values", convert.Float32, 2), []int64{2, 3}
	for cause, tensor := range map[string]*model.Tensor{
		"index 3 on axis 1":        cooTensor(values, shape, 0, 1, 0, 3),
		"index -1 on axis 0":       cooTensor(values, shape, 0, -1, 0, 0),
		"3 elements instead of 4":  cooTensor(values, shape, 0, 1, 0),
		"index 7 on axis 1":        csrTensor(values, shape, []int64{0, 7}, []int64{0, 1, 2}),
		"is 1 at row 0":            csrTensor(values, shape, []int64{0, 1}, []int64{1, 1, 2}),
		"is 2 at row 2":            csrTensor(values, shape, []int64{0, 1}, []int64{0, 3, 2}),
		"is 1 at row 2":            csrTensor(values, shape, []int64{0, 1}, []int64{0, 1, 1}),
		`no part "coords"`:         {Shape: shape, Layout: model.SparseCOO, Parts: []model.Part{values}},
		"is float32, not integers": {Shape: shape, Layout: model.SparseCOO, Parts: []model.Part{values, randomPart("coords", convert.Float32, 4)}},
	} {
		_, err := mmapio.ReadAll(densify(tensor, newCache(t)).Data())
		require.ErrorContains(t, err, cause)
	}
}

func TestDenseOfHugeShapes(t *testing.T) {
	values := model.Part{Role: "values", DType: convert.Float32, Data: mmapio.Bytes(float32s(7))}
	data := densify(cooTensor(values, []int64{1 << 30, 1 << 30}, 1<<30-1, 1<<30-1), newCache(t)).Data()
	require.Equal(t, float32s(0, 7), content(t, mmapio.Slice(data, data.Size()-8, 8)))

	overflowing := cooTensor(values, []int64{1 << 31, 1 << 31}, 0, 0)
	require.Same(t, overflowing, densify(overflowing, newCache(t)))
}

func FuzzDense(f *testing.F) {
	f.Add(true, uint8(2), uint8(3), []byte{0, 2}, []byte{0, 1, 2})
	f.Add(false, uint8(2), uint8(3), []byte{1, 0}, []byte{2, 2})
	cache := newCache(f)
	f.Fuzz(func(t *testing.T, isCSR bool, rows, columns uint8, first, second []byte) {
		part := func(role string, data []byte) model.Part {
			return model.Part{Role: role, DType: convert.Int8, Data: mmapio.Bytes(data)}
		}
		tensor := &model.Tensor{Shape: []int64{int64(rows), int64(columns)}, Layout: model.SparseCOO}
		values := bytes.Repeat([]byte{1}, len(first))
		tensor.Parts = []model.Part{part("values", values), part("coords", slices.Concat(first, second))}
		if isCSR {
			tensor.Layout, tensor.Parts = model.SparseCSR, []model.Part{part("values", values), part("indices", first), part("indptr", second)}
		}
		if data, err := mmapio.ReadAll(densify(tensor, cache).Data()); err == nil && len(data) > 0 {
			var sum byte
			for _, element := range data {
				sum += element
			}
			require.Equal(t, byte(len(values)), sum)
		}
	})
}

func BenchmarkDense(b *testing.B) {
	for _, layout := range []string{model.SparseCSR, model.SparseCOO} {
		b.Run(layout, func(b *testing.B) {
			benchmarkReads(b, densify(onDisk(b, randomMatrix(layout, 10_000, 1_000_000)), newCache(b)).Data())
		})
	}
}
