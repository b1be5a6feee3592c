package step

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func TestSliceOfAVectorIsPythons(t *testing.T) {
	letters := model.NewTensor("w", convert.Uint8, []int64{6}, mmapio.Bytes([]byte("abcdef")))
	for text, want := range map[string]string{
		"2": "c", "-1": "f", "1:3": "bc", "1 : 3 ,": "bc", "::2": "ace", "::-1": "fedcba", "4:1:-2": "ec", "-2:": "ef", ":-4": "ab",
		"3:3": "", "4:2": "", "9:": "", "-9:9": "abcdef", "9:-9:-4": "fb", ":0:-1": "fedcb", "-9::-1": "", "None:2:None": "ab",
		":99999999999999999999": "abcdef", "::99999999999999999999": "a", "::-99999999999999999999": "f",
	} {
		require.Equal(t, want, string(content(t, spec(t, text).slice(letters).Data())), text)
	}
}

func TestSliceShapes(t *testing.T) {
	tensor := modeltest.Random("w", convert.Float16, 2, 3, 4)
	for text, want := range map[string][]int64{
		"0": {3, 4}, "..., 0": {2, 3}, "1, ..., 1:": {3, 3}, "0, 0, 0": {}, "0, ..., 0, 0": {}, ":, None, 5:": {2, 1, 0, 4},
	} {
		require.Equal(t, want, spec(t, text).slice(tensor).Shape, text)
	}
	for _, text := range []string{"2", "-3", ":, 3", ":, :, :, :", strings.Repeat("None,", 62)} {
		require.Empty(t, Slice(holding(tensor), spec(t, text)).Tensors, text)
	}
	require.Same(t, tensor, spec(t, "..., 0:9").slice(tensor))
}

func TestParseSpecSaysWhatIsWrong(t *testing.T) {
	for text, cause := range map[string]string{
		"": "missing", ",": "missing", "0,,1": "missing", "a": "whole number", "1.5": "whole number", ".git": "whole number",
		"1:2:3:4": "whole number", "::0": "zero", "...,...": "only once", strings.Repeat(":,", 200): "too many",
	} {
		_, err := ParseSpec(text)
		require.ErrorContains(t, err, cause, text)
	}
}

// drawTerm returns a term for an axis, and the indices that it takes.
func drawTerm(t *rapid.T, length int64) (text string, indices []int64) {
	start := rapid.Int64Range(0, length-1).Draw(t, "start")
	step := rapid.Int64Range(-3, 3).Draw(t, "step")
	if step == 0 {
		return fmt.Sprint(start - length), []int64{start}
	}
	stop := start
	for count := rapid.IntRange(1, 9).Draw(t, "count"); count > 0 && stop >= 0 && stop < length; count, stop = count-1, stop+step {
		indices = append(indices, stop)
	}
	if stop < 0 {
		return fmt.Sprintf("%d::%d", start, step), indices
	}
	return fmt.Sprintf("%d:%d:%d", start, stop, step), indices
}

func TestSliceEqualsANaiveOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dtype := rapid.SampledFrom([]convert.DType{convert.Bool, convert.Float16, convert.Float32, convert.Complex128}).Draw(t, "dtype")
		shape := rapid.SliceOfN(rapid.Int64Range(1, 9), 1, 4).Draw(t, "shape")
		tensor := modeltest.Random("w", dtype, shape...)
		pieces, terms := [][]byte{content(t, tensor.Data())}, []string{}
		for _, length := range shape[:rapid.IntRange(1, len(shape)).Draw(t, "terms")] {
			text, indices := drawTerm(t, length)
			var taken [][]byte
			for _, piece := range pieces {
				size := int64(len(piece)) / length
				for _, i := range indices {
					taken = append(taken, piece[i*size:][:size])
				}
			}
			pieces, terms = taken, append(terms, text)
		}
		sliced := spec(t, strings.Join(terms, ",")).slice(tensor)
		require.NoError(t, sliced.Validate())
		requireContent(t, slices.Concat(pieces...), sliced.Data())
	})
}

func TestQuantizedSliceNeedsBlockBounds(t *testing.T) {
	for _, tensor := range []*model.Tensor{modeltest.Random("w", convert.Q8_0, 5, 128), randomMX(convert.Float4E2M1FN, 32, 5, 128)} {
		for _, text := range []string{"1", "::-2", ":, 32:96", "3, -32:", "None, 1:3, :64", ":, 7:7"} {
			sliced := spec(t, text).slice(tensor)
			require.Equal(t, tensor.DType(), sliced.DType(), text)
			require.NoError(t, sliced.Validate(), text)
			want := spec(t, text).slice(as(tensor, convert.Float32))
			require.Equal(t, content(t, want.Data()), content(t, as(sliced, convert.Float32).Data()), text)
		}
		for _, text := range []string{":, 0", ":, :16", ":, 16:48", ":, ::2", ":, ::-1", "..., None", "0, 0"} {
			require.Nil(t, spec(t, text).slice(tensor), text)
		}
	}
}

func TestSliceLeavesOutWhatHasNoElementsToPick(t *testing.T) {
	c := holding(
		model.NewTensor("unknown", convert.Unknown("x"), []int64{4}, mmapio.Zeros(8)), randomMatrix(model.SparseCSR, 4, 4),
		modeltest.Random("rows that share bytes", convert.Float4E2M1FN, 4, 3), modeltest.Random("scalar", convert.Float32),
	)
	require.Empty(t, Slice(c, spec(t, "1:2")).Tensors)
	require.Equal(t, c.Tensors, Slice(c, spec(t, "...")).Tensors)
}

func TestSliceReadsOnlyWhatItNeeds(t *testing.T) {
	tensor := modeltest.Random("w", convert.Float32, 16, 4096)
	read := metered(&tensor.Parts[0])
	data := content(t, spec(t, "::4, 128:256").slice(tensor).Data())
	require.Equal(t, len(data), read.bytes)
}

func FuzzSpec(f *testing.F) {
	for _, seed := range []string{"0:8", ":,32:64", "-1", "...,::-2", "None,1", "-9223372036854775808::-9223372036854775808"} {
		f.Add(seed)
	}
	c := holding(append(samples(), modeltest.Random("cube", convert.Float32, 3, 4, 5), modeltest.Random("empty", convert.Int8, 2, 0, 2))...)
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ParseSpec(text)
		if err != nil {
			return
		}
		sliced := Slice(c, parsed)
		require.NoError(t, sliced.Validate())
		for _, tensor := range sliced.Tensors {
			content(t, as(tensor, convert.Float32).Data())
		}
	})
}
