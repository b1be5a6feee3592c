package ztensor

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func version01(t testing.TB) []byte {
	packed := compressed(t, []byte("123456789"))
	// An array of one map of indefinite length, then two ordinary ones.
	big := encode(t, fields{"name": "big", "offset": 64, "size": 8, "dtype": "uint32", "shape": []int{2}, "data_endianness": "big", "unit": "volt"})
	return file1(t, magic0, []any{
		cbor.RawMessage(slices.Concat([]byte{0xbf}, big[1:], []byte{0xff})),
		fields{"name": "summed", "offset": 128, "size": 9, "dtype": "uint8", "shape": []int{9}, "encoding": "raw", "checksum": "crc32c:0xe3069283"},
		fields{"name": "packed", "offset": 192, "size": len(packed), "dtype": "int8", "shape": []int{9}, "encoding": "zstd", "layout": "dense"},
	}, "", []byte{1, 2, 3, 4, 5, 6, 7, 8}, []byte("123456789"), packed)
}

func version10(t testing.TB, values []byte) []byte {
	coords := compressed(t, bytesOf([]uint64{4, 1}))
	return file1(t, magic1, fields{"version": "1.0", "generator": "test", "attributes": fields{"k": "v"}, "tensors": fields{
		"s": fields{"dtype": "float32", "shape": []int{5}, "format": "sparse_coo", "components": fields{
			"values": fields{"offset": 64, "length": len(values), "encoding": "zstd"},
			"coords": fields{"offset": 128, "length": len(coords), "encoding": "zstd"},
		}},
	}}, "", values, coords)
}

func TestVersion01(t *testing.T) {
	c := read(t, Format1, version01(t))
	require.NoError(t, verify(c))
	require.Contains(t, c.Origin.Rewrite, "0.1")
	want, big := []byte{4, 3, 2, 1, 8, 7, 6, 5}, c.Tensors[0]
	for start := range want {
		for end := start; end <= len(want); end++ {
			require.Equal(t, want[start:end], modeltest.Bytes(t, mmapio.Slice(big.Data(), int64(start), int64(end-start))))
		}
	}
	require.Equal(t, model.Metadata{{Key: "unit", Value: "volt"}}, big.Attributes)
	require.Equal(t, "123456789", string(modeltest.Bytes(t, c.Tensors[2].Data())))

	again := read(t, Format1, modeltest.Write(t, Format1, c, asStored))
	require.NoError(t, verify(again))
	require.Empty(t, again.Origin.Rewrite)
	modeltest.RequireSameTensors(t, c.Tensors, again.Tensors)
}

func TestVersion10MeasuresSparseParts(t *testing.T) {
	values := compressed(t, bytesOf([]float32{1, 2}))
	c := read(t, Format1, version10(t, values))
	require.Equal(t, "v", c.Metadata.Get("k"))
	modeltest.RequireSameTensors(t, []*model.Tensor{{Name: "s", Shape: []int64{5}, Layout: model.SparseCOO, Parts: []model.Part{
		part("values", convert.Float32, []float32{1, 2}), part("coords", convert.Uint64, []uint64{4, 1}),
	}}}, c.Tensors)

	damaged := read(t, Format1, version10(t, values[:len(values)-5]))
	require.ErrorContains(t, mmapio.Err(damaged.Tensors[0].Data()), "damaged")
	again := read(t, Format1, modeltest.Write(t, Format1, damaged, asStored))
	require.ErrorContains(t, verify(again), "damaged")
}

func TestMeasuringIsBounded(t *testing.T) {
	bomb := slices.Concat([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3}, slices.Repeat([]byte{0x02, 0, 0x10, 0}, 12), []byte{0x03, 0, 0x10, 0})
	components := fields{}
	for i := range 100 {
		components[fmt.Sprint(i)] = fields{"dtype": "u8", "offset": 64, "length": len(bomb), "encoding": "zstd"}
	}
	manifest := fields{"version": "1.1.0", "objects": fields{"t": fields{"shape": []int{1}, "format": "x", "components": components}}}
	_, err := modeltest.Read(t, Format1, file1(t, magic1, manifest, magic1, bomb))
	require.ErrorContains(t, err, "inflate more than")
}

func TestRefusals1(t *testing.T) {
	dense := func(component fields) []byte {
		object := fields{"shape": []int{4}, "format": "dense", "components": fields{"data": component}}
		return file1(t, magic1, fields{"version": "1.2.0", "objects": fields{"t": object}}, magic1, []byte("data"))
	}
	good := dense(fields{"dtype": "u8", "offset": 64, "length": 4})
	for want, file := range map[string][]byte{
		"needs 17 bytes":       good[:10],
		"cut off":              good[:len(good)-20],
		"is damaged":           file1(t, magic1, cbor.RawMessage{0x01}, magic1),
		"only 1.x":             file1(t, magic1, fields{"version": "3.0"}, magic1),
		"not an array":         file1(t, magic0, fields{}, ""),
		"no offset":            dense(fields{"dtype": "u8", "length": 4}),
		"lie beyond":           dense(fields{"dtype": "u8", "offset": uint64(1<<64 - 1), "length": 4}),
		"is 3 bytes":           dense(fields{"dtype": "u8", "offset": 64, "length": 3}),
		"is 5 bytes":           dense(fields{"dtype": "u8", "offset": 64, "length": 4, "encoding": "zstd", "uncompressed_length": 5}),
		`storage dtype "u128"`: dense(fields{"dtype": "u128", "offset": 64, "length": 4}),
	} {
		_, err := modeltest.Read(t, Format1, file)
		require.ErrorContains(t, err, want)
	}
}

func TestRefusals2(t *testing.T) {
	good := file2(t, dense2(nil), nil)
	patched := func(at int, b byte) []byte {
		file := slices.Clone(good)
		file[(at+len(file))%len(file)] = b
		return file
	}
	attribute := func(value ...byte) []byte {
		return file2(t, fields{"objects": fields{}, "attributes": fields{"k": cbor.RawMessage(value)}})
	}
	object := func(name string, parts fields, shape ...uint64) []byte {
		return file2(t, fields{"objects": fields{name: fields{"shape": shape, "layout": "x/1", "parts": parts}}}, nil)
	}
	blob := func(length int) fields { return fields{"dtype": "u8", "blob": []int{4096, length}} }
	for want, file := range map[string][]byte{
		"too short":              good[:47],
		"text mode":              patched(4, '\n'),
		"do not end in a footer": good[:len(good)-1],
		"container version 3":    patched(-16, 3),
		"does not match":         patched(-41, 0xee),
		"does not fit":           patched(-28, 1),
		"data shard":             file2(t, nil),
		"a number or a length":   attribute(0x18, 1),
		"length is not in its":   attribute(0x9f, 0xff),
		"a float is not":         attribute(0xfa, 0x3f, 0x80, 0, 0),
		"undefined":              attribute(0xf7),
		"has a tag":              attribute(0xd8, 99, 1),
		"out of order":           attribute(0xa2, 2, 0, 1, 0),
		"deeper than 32":         attribute(append(slices.Repeat([]byte{0x81}, 31), 0)...),
		"attributes are missing": file2(t, fields{"objects": fields{}, "attributes": nil}),
		"objects are missing":    file2(t, fields{}),
		"tensor name":            object(strings.Repeat("n", 1025), fields{"p": blob(1)}),
		"part name":              object("t", fields{"\x00": blob(1)}),
		"no parts":               object("t", fields{}),
		"overflows":              object("t", fields{"p": blob(1)}, 1<<40, 1<<40),
		"overlap":                object("t", fields{"p": blob(1), "q": blob(2)}),
		"not aligned":            file2(t, dense2(fields{"blob": []int{4100, 4}}), nil),
		"lie beyond":             file2(t, dense2(fields{"blob": []int{1 << 20, 4}}), nil),
		"must be stored as f32":  file2(t, dense2(fields{"type": "complex64"}), nil),
		"lower-case":             file2(t, dense2(fields{"digest": "xxh3:AB"}), nil),
		"decoded_length":         file2(t, dense2(fields{"encoding": "x/1"}), nil),
		"table of shards":        file2(t, dense2(fields{"shard": "a"}), nil),
		"shard name":             file2(t, fields{"objects": fields{}, "shards": fields{"../a": fields{}}}),
	} {
		_, err := modeltest.Read(t, Format, file)
		require.ErrorContains(t, err, want)
	}
}

func TestShards(t *testing.T) {
	shard := file2(t, nil, []byte("data"))
	manifest := dense2(fields{"shard": "a"})
	manifest["shards"] = fields{"a": fields{"size": len(shard), "digest": fmt.Sprintf("sha256:%x", sha256.Sum256(shard))}}
	folder := modeltest.Folder{"m.zt": file2(t, manifest)}
	_, err := folder.Read(t, Format, "m.zt")
	require.ErrorContains(t, err, `"m-a.zt": it is missing`)

	folder["m-a.zt"] = shard[1:]
	_, err = folder.Read(t, Format, "m.zt")
	require.ErrorContains(t, err, "the root expects")

	folder["m-a.zt"] = shard
	c, err := folder.Read(t, Format, "m.zt")
	require.NoError(t, err)
	require.NoError(t, verify(c))
	require.Equal(t, "m-a.zt", c.Tensors[0].Parts[0].Stored.File)
	single := read(t, Format, modeltest.Write(t, Format, c, asStored))
	require.Equal(t, "data", string(modeltest.Bytes(t, single.Tensors[0].Data())))

	shard[100] ^= 1
	require.ErrorContains(t, verify(c), `shard "m-a.zt": its digest`)
}

func seekable2(t testing.TB, edit func(table []byte)) []byte {
	first, second := compressed(t, []byte("dat")), compressed(t, []byte("a"))
	table := slices.Concat(bytesOf([]uint32{
		skippableMagic, 33, uint32(len(first)), 3, 0, uint32(len(second)), 1, 0, 2,
	}), []byte{checksumColumn}, bytesOf(uint32(seekableMagic)))
	edit(table)
	stored := slices.Concat(first, second, table)
	return file2(t, dense2(fields{"encoding": seekableEncoding, "decoded_length": 4, "blob": []int{4096, len(stored)}}), stored)
}

func TestSeekTable(t *testing.T) {
	c := read(t, Format, seekable2(t, func([]byte) {}))
	require.Equal(t, "data", string(modeltest.Bytes(t, c.Tensors[0].Data())))
	for want, edit := range map[string]func([]byte){
		"header is wrong":   func(table []byte) { table[4]++ },
		"footer is wrong":   func(table []byte) { table[35] = 0xff },
		"exceeds the limit": func(table []byte) { table[15] = 2 },
		"it makes 5 bytes":  func(table []byte) { table[12]++ },
		"frame 0":           func(table []byte) { table[12], table[24] = 2, 2 },
	} {
		require.ErrorContains(t, verify(read(t, Format, seekable2(t, edit))), want)
	}
}

func TestVerifyAppliesTheDataRules(t *testing.T) {
	for want, tensor := range map[string]*model.Tensor{
		"element 1 is 2":     model.NewTensor("t", convert.Bool, []int64{2}, mmapio.Bytes([]byte{1, 2})),
		"spare nibble":       model.NewTensor("t", convert.Float4E2M1FN, []int64{1}, mmapio.Bytes([]byte{0x11})),
		"starts at 1":        csr([]uint64{0}, []uint64{1, 1, 1}),
		"from 1 to 0":        csr([]uint64{0}, []uint64{0, 1, 0}),
		"ends at 0":          csr([]uint64{0}, []uint64{0, 0, 0}),
		"index 3":            csr([]uint64{3}, []uint64{0, 1, 1}),
		"rise strictly":      csr([]uint64{1, 1}, []uint64{0, 2, 2}),
		"5 on axis 1":        coo(0, 5),
		"coords name cell 7": coo(1, 0, 1, 2, 0, 2),
	} {
		require.ErrorContains(t, verify(read(t, Format, modeltest.Write(t, Format, holding(tensor), asStored))), want)
	}
	unordered := holding(csr([]uint64{2, 1}, []uint64{0, 2, 2}), coo(1, 1, 2, 2))
	require.NoError(t, verify(read(t, Format1, modeltest.Write(t, Format1, unordered, asStored))))
}

func TestRepeatedCellsAreFoundInManyPasses(t *testing.T) {
	require.NoError(t, generation2.verifyCOO(coo(3, 2, 1, 0, 3, 2, 0, 0, 0, 0, 1, 1), 1))
	require.ErrorContains(t, generation2.verifyCOO(coo(3, 2, 1, 0, 3, 3, 0, 0, 0, 0, 1, 0), 1), "cell 15")
}

func FuzzRead1(f *testing.F) {
	modeltest.Fuzz(f, Format1, version01(f), version10(f, compressed(f, make([]byte, 8))), modeltest.Write(f, Format1, everything(f), withZstd))
}

// FuzzManifest2 mends the footer's hash, which would otherwise turn every mutation away.
func FuzzManifest2(f *testing.F) {
	for _, file := range [][]byte{seekable2(f, func([]byte) {}), modeltest.Write(f, Format, holding(coo(1, 2), mx(f)), withZstd)} {
		start := le.Uint64(file[len(file)-footerSize:])
		f.Add(file[start:len(file)-footerSize], file[4096:4096+100])
	}
	f.Fuzz(func(t *testing.T, manifest, blob []byte) {
		if decoding.Wellformed(manifest) != nil {
			return
		}
		c, err := modeltest.Read(t, Format, file2(t, cbor.RawMessage(manifest), blob, blob, blob, blob))
		if err != nil || slices.ContainsFunc(c.Tensors, func(t *model.Tensor) bool { return t.Size() > 1<<20 }) {
			return
		}
		if verify(c) == nil {
			modeltest.RequireSameTensors(t, c.Tensors, read(t, Format, modeltest.Write(t, Format, c, asStored)).Tensors)
		}
	})
}

func FuzzRead2(f *testing.F) { modeltest.Fuzz(f, Format, seekable2(f, func([]byte) {})) }
