package step

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// exponents returns e8m0 scales near 1.
func exponents(count int64) model.Part {
	data := make([]byte, count)
	for i := range data {
		data[i] = byte(120 + i%13)
	}
	return model.Part{Role: "scales", DType: convert.Float8E8M0FNU, Data: mmapio.Bytes(data)}
}

func randomMX(element convert.DType, blockSize, rows, columns int64) *model.Tensor {
	return &model.Tensor{
		Name: "mx", Shape: []int64{rows, columns}, Layout: model.MX,
		Parts:      []model.Part{randomPart("data", element, rows*columns), exponents(rows * columns / blockSize)},
		Attributes: model.Metadata{{Key: "axis", Value: int64(1)}, {Key: "block_size", Value: blockSize}, {Key: "note", Value: "kept"}},
	}
}

func TestMXIsElementTimesScale(t *testing.T) {
	magnitudes := []float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}
	rapid.Check(t, func(t *rapid.T) {
		blockSize := rapid.SampledFrom([]int64{2, 3, 32}).Draw(t, "blockSize")
		rows, columns := rapid.Int64Range(0, 40).Draw(t, "rows"), blockSize*rapid.Int64Range(1, 9).Draw(t, "blocks")
		tensor := randomMX(convert.Float4E2M1FN, blockSize, rows, columns)
		data, scales := content(t, tensor.Data()), content(t, tensor.Part("scales").Data)
		want := make([]float32, rows*columns)
		for i := range rows * columns {
			code := data[i/2] >> (4 * (i % 2))
			want[i] = float32(math.Ldexp(magnitudes[code&7], int(scales[i/blockSize])-127))
			if code&8 != 0 {
				want[i] = -want[i]
			}
		}
		viewed := as(tensor, convert.Float32)
		require.True(t, viewed.Plain())
		require.Equal(t, model.Metadata{{Key: "note", Value: "kept"}}, viewed.Attributes)
		requireContent(t, float32s(want...), viewed.Data())
	})
}

// drawQuantGroup returns a tensor of 32 groups a row, and its values as the specification gives them.
func drawQuantGroup(t *rapid.T) (*model.Tensor, []float32) {
	bits := rapid.SampledFrom([]int64{2, 4, 8}).Draw(t, "bits")
	word := rapid.SampledFrom([]convert.DType{convert.Uint8, convert.Uint16, convert.Uint32, convert.Uint64}).Draw(t, "word")
	order := rapid.SampledFrom([]string{"lsb_first", "msb_first"}).Draw(t, "order")
	rows, group := rapid.Int64Range(1, 12).Draw(t, "rows"), rapid.SampledFrom([]int64{1, 3, 32}).Draw(t, "group")
	width := int64(word.Block().Bytes)
	perWord, groups := 8*width/bits, 32*rows
	unpack := func(packed []byte, i int64) int64 {
		var buffer [8]byte
		copy(buffer[:width], packed[i/perWord*width:])
		place := i % perWord
		if order == "msb_first" {
			place = perWord - 1 - place
		}
		return int64(le.Uint64(buffer[:]) >> (place * bits) & (1<<bits - 1))
	}

	parts := []model.Part{randomPart("data", word, groups*group/perWord), exponents(groups)}
	zeroPoint, zero := model.Metadata{{Key: "form", Value: "none"}}, func(int64) int64 { return 0 }
	switch form := rapid.SampledFrom([]string{"none", "implied", "plain", "same_as_data"}).Draw(t, "form"); form {
	case "implied":
		zeroPoint, zero = model.Metadata{{Key: "form", Value: form}, {Key: "value", Value: int64(8)}}, func(int64) int64 { return 8 }
	case "plain", "same_as_data":
		zeroPoint = model.Metadata{{Key: "form", Value: "tensor"}, {Key: "packing", Value: form}}
		var zeros []byte
		if form == "plain" {
			parts, zero = append(parts, randomPart("zeros", convert.Int8, groups)), func(g int64) int64 { return int64(int8(zeros[g])) }
		} else {
			parts, zero = append(parts, randomPart("zeros", word, groups/perWord)), func(g int64) int64 { return unpack(zeros, g) }
		}
		zeros = content(t, parts[2].Data)
	}

	codes, scales := content(t, parts[0].Data), content(t, parts[1].Data)
	values := make([]float32, groups*group)
	for i := range groups * group {
		values[i] = float32(math.Ldexp(float64(unpack(codes, i)-zero(i/group)), int(scales[i/group])-127))
	}
	return &model.Tensor{
		Name: "quant_group", Shape: []int64{rows, 32 * group}, Layout: model.QuantGroup, Parts: parts,
		Attributes: model.Metadata{
			{Key: "axis", Value: int64(1)}, {Key: "bits", Value: bits}, {Key: "group_size", Value: group},
			{Key: "packing", Value: model.Metadata{{Key: "order", Value: order}}}, {Key: "zero_point", Value: zeroPoint},
		},
	}, values
}

func TestQuantGroupIsCodeLessZeroTimesScale(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tensor, values := drawQuantGroup(t)
		requireContent(t, float32s(values...), as(tensor, convert.Float32).Data())
		requireContent(t, convertAtOnce(t, float32s(values...), convert.Float32, convert.Q5_1), as(tensor, convert.Q5_1).Data())
	})
}

func TestRowsOfAGroupedTensorStayQuantized(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tensor, _ := drawQuantGroup(t)
		rows := spec(t, rapid.SampledFrom([]string{"-1", "::-2", "1:", "None"}).Draw(t, "spec"))
		sliced := rows.slice(tensor)
		require.Equal(t, model.QuantGroup, sliced.Layout)
		requireContent(t, content(t, rows.slice(as(tensor, convert.Float32)).Data()), as(sliced, convert.Float32).Data())
	})
}

func TestGroupedTensorsWithoutDefinedValuesPassThrough(t *testing.T) {
	with := func(key string, value any) *model.Tensor {
		tensor := randomMX(convert.Float8E5M2, 32, 32, 32)
		tensor.Attributes = tensor.Attributes.With(model.Entry{Key: key, Value: value})
		return tensor
	}
	for name, tensor := range map[string]*model.Tensor{
		"first axis":     with("axis", int64(0)),
		"no block":       with("block_size", int64(0)),
		"text":           with("block_size", "32"),
		"too few scales": with("block_size", int64(16)),
		"integers":       randomMX(convert.Int8, 32, 2, 32),
	} {
		require.Same(t, tensor, as(tensor, convert.Float32), name)
		require.Empty(t, Slice(holding(tensor), spec(t, "0")).Tensors, name)
	}
}
