package ztensor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func TestEverythingSurvives(t *testing.T) {
	for _, format := range bothFormats {
		for _, options := range []model.Options{asStored, withZstd} {
			want := everything(t)
			file := modeltest.Write(t, format, want, options)
			require.True(t, format.Detect(file[:100], mmapio.Bytes(file)))
			got := read(t, format, file)
			require.NoError(t, verify(got))
			modeltest.RequireSameTensors(t, want.Tensors, got.Tensors)
			require.Equal(t, want.Metadata, got.Metadata)
			require.Equal(t, options.Compression.Codec, got.Origin.Compression.Codec)
			if format == Format {
				slices.SortFunc(want.Tensors, compareNames)
			}
			for i, tensor := range want.Tensors {
				require.Equal(t, tensor.Name, got.Tensors[i].Name)
				require.Equal(t, tensor.Attributes, got.Tensors[i].Attributes)
			}
			require.True(t, bytes.Equal(file, modeltest.Write(t, format, got, asStored)), "a rewrite changes nothing")
		}
	}
}

func TestCanonicalForm(t *testing.T) {
	data := []byte("tied")
	tensor := func(name string, data []byte) *model.Tensor {
		return model.NewTensor(name, convert.Uint8, []int64{int64(len(data))}, mmapio.Bytes(data))
	}
	object := func(offset int, data []byte) fields {
		return fields{"shape": []int{len(data)}, "layout": "dense", "parts": fields{"data": fields{
			"dtype": "u8", "blob": []int{offset, len(data)}, "digest": fmt.Sprintf("xxh3:%016x", xxh3.Hash(data)),
		}}}
	}
	blobs := make([][]byte, 47) // At every 4 KiB, up to the third multiple of 64 KiB.
	blobs[15], blobs[31] = data, []byte("else")
	want := file2(t, fields{"objects": fields{"aa": object(1<<16, data), "b": object(2<<16, blobs[31]), "c": object(1<<16, data)}}, blobs...)
	got := modeltest.Write(t, Format, holding(tensor("c", data), tensor("b", blobs[31]), tensor("aa", data)), asStored)
	require.True(t, bytes.Equal(want, got))
}

func TestEqualDigestsDoNotTieDifferentBytes(t *testing.T) {
	object := func(offset int) fields {
		return dense2(fields{"blob": []int{offset, 4}, "digest": "unknown:00"})["objects"].(fields)["t"].(fields)
	}
	c := read(t, Format, file2(t, fields{"objects": fields{"a": object(4096), "b": object(8192)}}, []byte("this"), []byte("that")))
	modeltest.RequireSameTensors(t, c.Tensors, read(t, Format, modeltest.Write(t, Format, c, asStored)).Tensors)
}

func TestLargeParts(t *testing.T) {
	want := modeltest.Random("large", convert.Uint8, 5*frameSize+3)
	path := filepath.Join(t.TempDir(), "large")
	require.NoError(t, os.WriteFile(path, modeltest.Bytes(t, want.Data()), 0o600))
	file, err := mmapio.Open(path)
	require.NoError(t, err)
	defer file.Close()
	for _, format := range bothFormats {
		for _, options := range []model.Options{asStored, withZstd} {
			c := read(t, format, modeltest.Write(t, format, holding(model.NewTensor("large", want.DType(), want.Shape, file)), options))
			require.NoError(t, c.Tensors[0].Parts[0].Stored.Verify())
			require.True(t, bytes.Equal(modeltest.Bytes(t, want.Data()), modeltest.Bytes(t, c.Tensors[0].Data())))
		}
	}
}

func TestOnlyOptionsRecompress(t *testing.T) {
	encodings := func(format *model.Format, c *model.Container, options model.Options) (names []string) {
		again := read(t, format, modeltest.Write(t, format, c, options))
		require.NoError(t, verify(again))
		for _, tensor := range again.Tensors {
			names = append(names, tensor.Parts[0].Stored.Encoding)
		}
		return names
	}
	for i, format := range bothFormats {
		packed := read(t, format, modeltest.Write(t, format, holding(modeltest.Random("a", convert.Int8, 9)), withZstd))
		raw := read(t, format, modeltest.Write(t, format, holding(modeltest.Random("b", convert.Int8, 9)), asStored))
		c := packed.WithTensors([]*model.Tensor{packed.Tensors[0], raw.Tensors[0], modeltest.Random("c", convert.Int8, 9)})
		require.Equal(t, []string{"zstd", "raw", "zstd"}, encodings(format, c, asStored))
		require.Equal(t, []string{"zstd", "zstd", "zstd"}, encodings(format, c, withZstd))
		require.Equal(t, []string{"raw", "raw", "raw"}, encodings(format, c, withNone))
		require.Equal(t, []string{"raw", "raw", "raw"}, encodings(bothFormats[1-i], c, asStored))
	}
}

func TestDamageNeverGetsAFreshDigest(t *testing.T) {
	for _, from := range bothFormats {
		file := modeltest.Write(t, from, holding(modeltest.Random("t", convert.Int8, 9)), asStored)
		c := read(t, from, file)
		file[c.Tensors[0].Parts[0].Stored.Offset] ^= 1
		for _, to := range bothFormats {
			for _, options := range []model.Options{asStored, withZstd} {
				written, err := modeltest.TryWrite(to, c, options)
				if err == nil {
					err = verify(read(t, to, written))
				}
				require.ErrorContains(t, err, "its digest should be")
			}
		}
	}
}

func TestAFailedReadFailsTheWrite(t *testing.T) {
	cause := errors.New("unplugged")
	data := mmapio.Join(mmapio.Zeros(2*frameSize), mmapio.Broken(frameSize, cause))
	for _, format := range bothFormats {
		for _, options := range []model.Options{asStored, withZstd} {
			c := holding(model.NewTensor("t", convert.Int8, []int64{data.Size()}, data))
			_, err := modeltest.TryWrite(format, c, options)
			require.ErrorIs(t, err, cause)
		}
	}
}

func TestWhatTheModelCannotSayIsKept(t *testing.T) {
	manifest := dense2(fields{"encoding": "x.lz/1", "decoded_length": 4, "blob": []int{4096, 2}})
	manifest["attributes"] = fields{"labels": map[int]string{0: "cat"}}
	c := read(t, Format, file2(t, manifest, []byte("lz")))
	require.Equal(t, metadata(t, `{"labels": {"0": "cat"}}`), c.Metadata)
	require.ErrorContains(t, mmapio.Err(c.Tensors[0].Data()), `encoding "x.lz/1"`)

	file := modeltest.Write(t, Format, c, asStored)
	require.Equal(t, "lz", string(file[4096:4098]))
	require.True(t, bytes.Contains(file, encode(t, manifest["attributes"])))

	var report model.Report
	Format.Check(c, withNone, &report)
	require.Len(t, report.Problems, 1)
}

func TestDeepValuesBecomeText(t *testing.T) {
	for _, depth := range []int{maxValueDepth, maxValueDepth + 1} {
		var value any = int64(1)
		for range depth {
			value = []any{value}
		}
		tensor := modeltest.Random("t", convert.Int8)
		tensor.Attributes = model.Metadata{{Key: "deep", Value: value}}
		require.Equal(t, tensor.Attributes, read(t, Format, modeltest.Write(t, Format, holding(tensor), asStored)).Tensors[0].Attributes)
	}
}

func TestCheck(t *testing.T) {
	shaped := func(tensor *model.Tensor, shape ...int64) *model.Tensor {
		tensor.Shape = shape
		return tensor
	}
	foreign := holding(model.NewTensor("t", convert.Unknown("42"), nil, mmapio.Zeros(1)))
	foreign.Origin.Format = "gguf"
	for want, c := range map[string]*model.Container{
		"rename it":                holding(modeltest.Random("", convert.Int8)),
		"no type for float6":       holding(modeltest.Random("t", convert.Float6E2M3FN, 4)),
		"no type for unknown:bool": holding(model.NewTensor("t", convert.Unknown("bool"), nil, mmapio.Zeros(1))),
		"no type for unknown:42":   foreign,
		"size of its indptr":       holding(csr(nil, []uint64{0})),
		"size of its coords":       holding(coo(1, 2, 3)),
		"not that of a sparse_csr": holding(shaped(csr(nil, nil), 2)),
		"has no axis 1":            holding(shaped(mx(t), 4, 16)),
		"size of its data":         holding(shaped(quantGroup(t), 3, 16)),
	} {
		var report model.Report
		Format.Check(c, asStored, &report)
		require.Len(t, report.Problems, 1, want)
		require.Contains(t, report.Problems[0], want)
	}
}

func TestQuantizedLayoutsMaySayTooLittle(t *testing.T) {
	c := holding(mx(t), quantGroup(t), &model.Tensor{Name: "gguf", Layout: "gguf.q8_0/1", Parts: mx(t).Parts})
	for _, tensor := range c.Tensors {
		tensor.Attributes = metadata(t, `{"group_size": 4}`)
	}
	modeltest.RequireSameTensors(t, c.Tensors, read(t, Format, modeltest.Write(t, Format, c, asStored)).Tensors)
}

func TestSignedIndicesBecomeUnsignedWithAWarning(t *testing.T) {
	tensor := coo(1, 2)
	tensor.Part("coords").DType = convert.Int64
	var report model.Report
	Format.Check(holding(tensor), asStored, &report)
	require.Len(t, report.All(), 1)
	modeltest.RequireSameTensors(t, []*model.Tensor{coo(1, 2)}, read(t, Format, modeltest.Write(t, Format, holding(tensor), asStored)).Tensors)
}

func BenchmarkRead(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		c := holding()
		for i := range count {
			c.Tensors = append(c.Tensors, model.NewTensor(fmt.Sprint("blk.", i), convert.Float32, []int64{2, 2}, mmapio.Zeros(16)))
		}
		for _, format := range bothFormats {
			file := modeltest.Write(b, format, c, asStored)
			b.Run(fmt.Sprint(format.Name, "/", count), func(b *testing.B) {
				for b.Loop() {
					read(b, format, file)
				}
			})
		}
	}
}
