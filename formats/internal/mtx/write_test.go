package mtx

import (
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func part(role string, dtype convert.DType, values any) model.Part {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return model.Part{Role: role, DType: dtype, Data: mmapio.Bytes(data)}
}

func container(layout string, rows, cols int64, parts ...model.Part) *model.Container {
	return &model.Container{Tensors: []*model.Tensor{{Name: torchsla.MatrixName, Shape: []int64{rows, cols}, Layout: layout, Parts: parts}}}
}

// square returns a matrix of 2 by 2.
func square(values ...float64) *model.Container {
	return container("", 2, 2, part("", convert.Float64, values))
}

// coo returns a matrix of 3 by 3.
func coo(values []float32, coords ...int32) *model.Container {
	return container(model.SparseCOO, 3, 3, part("values", convert.Float32, values), part("coords", convert.Int32, coords))
}

func set(c *model.Container, key string, value any) *model.Container {
	c.Metadata = c.Metadata.With(model.Entry{Key: key, Value: value})
	return c
}

func written(t testing.TB, c *model.Container) string {
	return string(modeltest.Write(t, Format, c, model.Options{}))
}

func TestWrittenText(t *testing.T) {
	csr := container(model.SparseCSR, 4, 2, part("values", convert.Bool, []byte{1, 2, 0}),
		part("indices", convert.Uint16, []uint16{1, 0, 1}), part("indptr", convert.Int64, []int64{0, 0, 1, 1, 3}))
	for want, c := range map[string]*model.Container{
		"array integer general\n2 2\n   1\n   3\n-128\n   4\n":          container("", 2, 2, part("", convert.Int8, []int8{1, -128, 3, 4})),
		"coordinate integer general\n4 2 3\n2 2 1\n4 1 1\n4 2 0\n":      csr,
		"coordinate real general\n3 3 1\n3 1 0.10000000149011612\n":     torchsla.Lower(coo([]float32{0.1}, 2, 0)),
		"coordinate integer general\n3 3 1\n1 1 100000000\n":            set(coo([]float32{1e8}, 0, 0), fieldKey, "Integer"),
		"coordinate complex general\n3 3 1\n1 1 2 0\n":                  set(coo([]float32{2}, 0, 0), fieldKey, "complex"),
		"coordinate pattern general\n3 3 1\n1 2\n":                      set(coo([]float32{1}, 0, 1), fieldKey, "pattern"),
		"coordinate real general\n% one\n%\n%three\n3 3 0\n":            set(coo(nil), commentsKey, " one\n\nthree"),
		"coordinate real symmetric\n3 3 2\n2 1 1\n2 1 2\n":              set(coo([]float32{1, 3, 2, 0}, 1, 0, 1, 0, 0, 1, 0, 2), symmetryKey, "symmetric"),
		"coordinate real skew-symmetric\n3 3 1\n2 1 -5\n":               set(coo([]float32{5, -5, 0}, 0, 1, 2, 1, 0, 2), symmetryKey, "skew-symmetric"),
		"coordinate real general\n%ztfs.metadata {\"a\": [1]}\n3 3 0\n": set(coo(nil), "a", []any{int64(1)}),
	} {
		require.Equal(t, banner+want, written(t, c))
	}
}

func TestFloatsReadBackToTheBit(t *testing.T) {
	values := decode[float64](t, modeltest.Random("bits", convert.Float64, 3*2000).Data())
	for i, value := range values {
		if math.IsNaN(value) {
			values[i] = math.Copysign(quietNaN, value)
		}
	}
	copy(values, []float64{math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 5e-324, -2.2250738585072014e-308, -math.MaxFloat64, -0.00012345678901234567})
	for _, c := range []*model.Container{
		container("", 3, 2000, part("", convert.Float64, values)), container("", 1000, 3, part("", convert.Complex128, values)),
	} {
		stored := modeltest.Write(t, Format, c, model.Options{Compression: model.Compression{Codec: gzipCodec}})
		got := mustRead(t, string(stored))
		require.Equal(t, gzipCodec, got.Origin.Compression.Codec)
		modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
	}
}

func TestDataThatBeliesTheMetadataIsRefused(t *testing.T) {
	for want, c := range map[string]*model.Container{
		"symmetric, but the elements at [1, 0] and [0, 1]":  set(square(1, 2, 3, 4), symmetryKey, "symmetric"),
		"skew-symmetric, but the elements at [1, 1]":        set(square(0, 2, -2, 4), symmetryKey, "skew-symmetric"),
		"symmetric, but the elements at [2, 0] and [0, 2]":  set(coo([]float32{1}, 0, 2), symmetryKey, "symmetric"),
		"skew-symmetric, but the elements at [2, 2]":        set(coo([]float32{1}, 2, 2), symmetryKey, "skew-symmetric"),
		"integer, but the element at [0, 1] is 2.5":         set(square(1, 2.5, 3, 4), fieldKey, "integer"),
		"integer, but the element at [0, 0] is 1e+19":       set(square(1e19, 2, 3, 4), fieldKey, "integer"),
		"unsigned-integer, but the element at [0, 0] is -1": set(square(-1, 2, 3, 4), fieldKey, "unsigned-integer"),
		"pattern, but the element at [0, 2] is 2":           set(coo([]float32{2}, 0, 2), fieldKey, "pattern"),
		"real, but the element at [0, 0] is 1 2":            set(container("", 1, 1, part("", convert.Complex64, complex64(1+2i))), fieldKey, "real"),
		`tensor "matrix": an entry at [3, 0] lies outside`:  coo([]float32{1}, 3, 0),
		`tensor "matrix": its indices do not match its values`: container(model.SparseCSR, 1, 1, part("values", convert.Int8, []int8{1}),
			part("indices", convert.Int8, []int8{0}), part("indptr", convert.Int8, []int8{0, 2})),
	} {
		_, err := lay(c)
		require.ErrorContains(t, err, want)
	}
}

func TestOtherContainersAreRefusedWithoutReading(t *testing.T) {
	unread := func(dtype convert.DType, shape ...int64) *model.Tensor {
		size, _ := dtype.Size(shape)
		return model.NewTensor("t", dtype, shape, mmapio.Broken(size, io.ErrClosedPipe))
	}
	holding := func(tensors ...*model.Tensor) *model.Container { return &model.Container{Tensors: tensors} }
	for want, c := range map[string]*model.Container{
		"not 0 tensors":    holding(),
		"not 2 tensors":    holding(unread(convert.Int8, 1, 1), unread(convert.Int8, 1, 1)),
		"not of shape [4]": holding(unread(convert.Int8, 4)),
		"cannot hold q4_0": holding(unread(convert.Q4_0, 1, 32)),
		"must be square":   set(holding(unread(convert.Int8, 1, 2)), symmetryKey, "hermitian"),
		`the field "7"`:    set(holding(unread(convert.Int8, 1, 2)), fieldKey, int64(7)),
		"do not match":     coo([]float32{1}, 0),
	} {
		var report model.Report
		check(c, model.Options{}, &report)
		require.Len(t, report.Problems, 1)
		require.Contains(t, report.Problems[0], want)
		_, err := lay(c)
		require.ErrorContains(t, err, want)
	}

	text, err := lay(holding(unread(convert.BFloat16, 1<<20, 1<<20)))
	require.NoError(t, err, "an array is laid out without reading it")
	require.Greater(t, text.Size(), int64(1<<40))
}

func TestAnyRangeOfTheLayoutIsThatOfTheFile(t *testing.T) {
	const size = 92 // for three batches
	values, coords := make([]int32, size*size), make([]int16, 2*size*size)
	for i := range values {
		values[i] = int32(i / size * (i % size))
		coords[i], coords[size*size+i] = int16(i/size), int16(i%size)
	}
	array := func() *model.Container { return container("", size, size, part("", convert.Int32, values)) }
	sparse := container(model.SparseCOO, size, size, part("values", convert.Int32, values), part("coords", convert.Int16, coords))
	for _, c := range []*model.Container{array(), set(array(), symmetryKey, "symmetric"), set(sparse, symmetryKey, "symmetric")} {
		want := written(t, c)
		require.True(t, slices.Equal(elements(t, array()), elements(t, mustRead(t, want))))
		text, err := lay(c)
		require.NoError(t, err)
		random := rand.New(rand.NewPCG(1, 2))
		for range 10 {
			from := random.IntN(len(want))
			to := from + random.IntN(len(want)-from)
			require.Equal(t, want[from:to], string(modeltest.Bytes(t, mmapio.Slice(text, int64(from), int64(to-from)))))
		}
	}
}

func TestAllMetadataSurvives(t *testing.T) {
	for _, comments := range []any{"plain\n\xff", "", "a\rb", carrierPrefix + "{}", []any{"list"}} {
		c := square(1, 2, 2, 1)
		c.Metadata = model.Metadata{
			{Key: "long", Value: strings.Repeat("é ", 2000)}, {Key: symmetryKey, Value: "symmetric", Type: "string"},
			{Key: commentsKey, Value: comments}, {Key: "eps", Value: float32(1e-5), Type: "float32"}, {Key: fieldKey, Value: "real"},
		}
		text := written(t, c)
		require.Equal(t, c.Metadata, mustRead(t, text).Metadata)
		for line := range strings.Lines(text) {
			require.LessOrEqual(t, len(line), 1024)
		}
	}
}
