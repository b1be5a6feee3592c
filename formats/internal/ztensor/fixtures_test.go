package ztensor

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// fields is a map in a manifest that a test makes without the package's writers.
type fields = map[string]any

func encode(t testing.TB, value any) []byte {
	if raw, ok := value.(cbor.RawMessage); ok {
		return raw // The encoder would refuse some that a damaged file can hold.
	}
	encoded, err := encoding.Marshal(value)
	require.NoError(t, err)
	return encoded
}

// withBlobs returns magic, then blob i at (i+1)*stride, up to the start of the next.
func withBlobs(magic string, stride int, blobs ...[]byte) []byte {
	file := make([]byte, (len(blobs)+1)*stride)
	copy(file, magic)
	for i, blob := range blobs {
		copy(file[(i+1)*stride:], blob)
	}
	return file
}

// file1 puts blob i at offset 64*(i+1).
func file1(t testing.TB, magic string, manifest any, closing string, blobs ...[]byte) []byte {
	encoded := encode(t, manifest)
	return slices.Concat(withBlobs(magic, 64, blobs...), encoded, le.AppendUint64(nil, uint64(len(encoded))), []byte(closing))
}

// file2 puts blob i at offset 4096*(i+1). A nil manifest makes a data shard.
func file2(t testing.TB, manifest any, blobs ...[]byte) []byte {
	file, footer := withBlobs(magic2, 4096, blobs...), make([]byte, 24)
	if manifest != nil {
		encoded := encode(t, manifest)
		footer = le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, uint64(len(file))), uint64(len(encoded))), xxh3.Hash(encoded))
		file = append(file, encoded...)
	}
	return slices.Concat(file, footer, le.AppendUint64(nil, 2), []byte(magic2))
}

// dense2 is the manifest of one tensor of four bytes, with the given changes to its part.
func dense2(changes fields) fields {
	part := fields{"dtype": "u8", "blob": []int{4096, 4}}
	for key, value := range changes {
		part[key] = value
	}
	return fields{"objects": fields{"t": fields{"shape": []int{4}, "layout": "dense", "parts": fields{"data": part}}}}
}

func compressed(t testing.TB, data []byte) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	return encoder.EncodeAll(data, nil)
}

func bytesOf(values any) []byte {
	data, _ := binary.Append(nil, le, values)
	return data
}

func part(role string, dtype convert.DType, values any) model.Part {
	return model.Part{Role: role, DType: dtype, Data: mmapio.Bytes(bytesOf(values))}
}

func metadata(t testing.TB, text string) model.Metadata {
	value, err := model.ParseJSON([]byte(text))
	require.NoError(t, err)
	return value.(model.Metadata)
}

func csr(indices, indptr []uint64) *model.Tensor {
	return &model.Tensor{Name: "csr", Shape: []int64{2, 3}, Layout: model.SparseCSR, Parts: []model.Part{
		part("values", convert.Float32, make([]float32, len(indices))), part("indices", convert.Uint64, indices), part("indptr", convert.Uint64, indptr),
	}}
}

func coo(coords ...uint64) *model.Tensor {
	return &model.Tensor{Name: "coo", Shape: []int64{4, 5}, Layout: model.SparseCOO, Parts: []model.Part{
		part("values", convert.Int8, make([]int8, len(coords)/2)), part("coords", convert.Uint64, coords),
	}}
}

func mx(t testing.TB) *model.Tensor {
	return &model.Tensor{
		Name: "mx", Shape: []int64{2, 32}, Layout: model.MX, Attributes: metadata(t, `{"block_size": 32, "scale_form": "e8m0_exponent"}`),
		Parts: []model.Part{part("data", convert.Float4E2M1FN, make([]byte, 32)), part("scales", convert.Float8E8M0FNU, []byte{127, 128})},
	}
}

func quantGroup(t testing.TB) *model.Tensor {
	return &model.Tensor{
		Name: "quant_group", Shape: []int64{2, 16}, Layout: model.QuantGroup,
		Attributes: metadata(t, `{"axis": 1, "bits": 4, "packing": {"word": "u8", "order": "lsb_first", "per_word": 2}, "group_size": 8,
			"scale_form": "f32_factors", "zero_point": {"form": "tensor", "packing": "same_as_data"}}`),
		Parts: []model.Part{
			part("data", convert.Uint8, make([]byte, 16)), part("scales", convert.Float32, []float32{1, 2, 3, 4}), part("zeros", convert.Uint8, []byte{1, 2}),
		},
	}
}

// everything has a tensor of each kind that the formats hold.
func everything(t testing.TB) *model.Container {
	annotated := modeltest.Random("q4_k", convert.Q4K, 2, 256)
	annotated.Attributes = metadata(t, `{"": 1, "note": {"$bytes": "AP8="}}`)
	tensors := []*model.Tensor{
		annotated, csr([]uint64{0, 2, 1}, []uint64{0, 2, 3}), coo(3, 0, 4, 1), mx(t), quantGroup(t),
		modeltest.Random("scalar", convert.Float64), modeltest.Random("empty", convert.Float32, 0, 3),
		model.NewTensor("new type", convert.Unknown("f8_e3m4"), []int64{3}, mmapio.Bytes([]byte{1, 2, 3})),
		model.NewTensor("new wide type", convert.Unknown("posit:u16"), []int64{1}, mmapio.Bytes([]byte{1, 2})),
		{Name: "new layout", Shape: []int64{9}, Layout: "x.custom/1", Parts: []model.Part{part("codes", convert.Uint8, []byte{7})}},
		{Name: "impostor", Shape: []int64{9}, Layout: "unknown:mx", Parts: []model.Part{part("codes", convert.Uint8, []byte{8})}},
		{
			Name: "new ggml type", Shape: []int64{8}, Layout: "gguf.q9_9/1", Parts: []model.Part{part("data", convert.Uint8, []byte{1, 2, 3})},
			Attributes: metadata(t, `{"block_bytes": 3, "elems_per_block": 8}`),
		},
	}
	for dtype := range elementTypes {
		tensors = append(tensors, modeltest.Random(string(dtype), dtype, 3, 2))
	}
	return &model.Container{Tensors: tensors, Metadata: model.Metadata{
		{Key: "z", Value: float32(0.1), Type: "float32"},
		{Key: "a.long.key", Value: []any{int64(-1), uint64(1 << 63), 0.1, 1.5, nil, true, []byte{}, model.Metadata{}}},
		{Key: "unsorted", Value: []any{metadata(t, `{"long": {"b": 1, "a": 2}, "z": 3}`)}},
		{Key: "", Value: "not \xff UTF-8", Type: "string"},
	}}
}

func read(t testing.TB, format *model.Format, file []byte) *model.Container {
	t.Helper()
	c, err := modeltest.Read(t, format, file)
	require.NoError(t, err)
	return c
}

// verify does what the verify command does.
func verify(c *model.Container) (err error) {
	for _, t := range c.Tensors {
		for _, part := range t.Parts {
			read := mmapio.EachChunk(part.Data, chunkSize, func([]byte, int64) error { return nil })
			err = errors.Join(err, read, part.Stored.Verify())
		}
	}
	if c.Origin.Verify != nil {
		err = errors.Join(err, c.Origin.Verify())
	}
	return err
}

func holding(tensors ...*model.Tensor) *model.Container { return &model.Container{Tensors: tensors} }

var (
	bothFormats = []*model.Format{Format, Format1}
	asStored    = model.Options{}
	withZstd    = model.Options{Compression: model.Compression{Codec: zstdCodec, Level: 1}}
	withNone    = model.Options{Compression: model.Compression{Codec: model.NoCodec}}
)
