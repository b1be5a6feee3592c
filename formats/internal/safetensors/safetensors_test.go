package safetensors

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func file(header string, dataSize int) []byte {
	out := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for i := range dataSize {
		out = append(out, byte(i))
	}
	return out
}

func bytesEntry(name string, begin, end int) string {
	return fmt.Sprintf(`"%s":{"dtype":"U8","shape":[%d],"data_offsets":[%d,%d]}`, name, end-begin, begin, end)
}

func object(members ...string) string { return "{" + strings.Join(members, ",") + "}" }

func names(tensors []*model.Tensor) (all []string) {
	for _, t := range tensors {
		all = append(all, t.Name)
	}
	return all
}

const untidyHeader = ` {
	"b\u00e9\"": {"data_offsets": [2, 6], "note": {"x": [1, "]"]}, "shape": [], "dtype": "F128"},
	"__metadata__": {"$bytes": "AA=="},
	"empty": {"dtype": "F32", "shape": [0, 3], "data_offsets": [2, 2]},
	"": {"dtype": "F4", "shape": [4, 1], "data_offsets": [0, 2]}
} `

func TestReadFollowsTheDataNotTheHeader(t *testing.T) {
	data := file(untidyHeader, 6)
	require.True(t, detect(data, mmapio.Bytes(data)))
	c, err := modeltest.Read(t, Format, data)
	require.NoError(t, err)
	require.Equal(t, []string{"", "empty", `bé"`}, names(c.Tensors))
	require.Equal(t, model.Metadata{{Key: "$bytes", Value: "AA=="}}, c.Metadata)
	last := c.Tensors[2]
	require.Equal(t, convert.Unknown("F128"), last.DType())
	require.Equal(t, []byte{2, 3, 4, 5}, modeltest.Bytes(t, last.Data()))
	require.Equal(t, &model.Stored{File: "model", Offset: int64(len(data) - 4), Size: 4, Encoding: model.Raw}, last.Parts[0].Stored)
}

func TestReadRefuses(t *testing.T) {
	one := object(bytesEntry("a", 0, 4))
	for cause, data := range map[string][]byte{
		"tensor data needs 65 bytes, but the file has 64": file(one, 3),
		"header needs 61 bytes, but the file has 20":      file(one, 4)[:20],
		"no trailing bytes":                               file(one, 5),
		"exceeds the format's limit":                      []byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"),
		"invalid UTF-8":                                   file(object(bytesEntry("\xff", 0, 4)), 4),
		`"b" overlaps "a"`:                                file(object(bytesEntry("a", 0, 4), bytesEntry("b", 3, 6)), 6),
		"gap of 1 bytes":                                  file(object(bytesEntry("a", 1, 4)), 4),
		`tensor "a" appears twice`:                        file(object(bytesEntry("a", 0, 2), bytesEntry(`\u0061`, 2, 4)), 4),
		`key "k" appears twice`:                           file(`{"__metadata__":{"k":"","k":""}}`, 0),
		"__metadata__ appears twice":                      file(`{"__metadata__":null,"__metadata__":{}}`, 0),
		`field "dtype" appears twice`:                     file(`{"a":{"dtype":"U8","dtype":"I8"}}`, 0),
		"lacks one of":                                    file(`{"a":{"dtype":"U8"}}`, 0),
		"in its shape is negative":                        file(`{"a":{"shape":[-1]}}`, 0),
		"too large":                                       file(`{"a":{"shape":[18446744073709551616]}}`, 0),
		"limit of 64 numbers":                             file(`{"a":{"shape":[`+strings.Repeat("1,", 64)+`1]}}`, 0),
		"exceeded max depth":                              file(`{"a":{"x":`+strings.Repeat("[", 20_000), 0),
		"are no range":                                    file(`{"a":{"data_offsets":[4,0]}}`, 4),
		"the end of the header":                           file(`{}x`, 0),
	} {
		_, err := modeltest.Read(t, Format, data)
		require.ErrorContains(t, err, cause)
	}
}

func TestWriteKeepsOrderTypesAndMetadata(t *testing.T) {
	c := &model.Container{Metadata: model.Metadata{
		{Key: "z", Value: "text"}, {Key: "n", Value: int64(-3), Type: "int16"}, {Key: "list", Value: []any{"a", nil}},
	}}
	for id, dtype := range dtypes {
		c.Tensors = append(c.Tensors, modeltest.Random(id+"\n", dtype, 3, 4), modeltest.Random(id+".empty", dtype, 0))
	}
	got, err := modeltest.Read(t, Format, modeltest.Write(t, Format, c, model.Options{}))
	require.NoError(t, err)
	require.Equal(t, names(c.Tensors), names(got.Tensors))
	modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
	require.Equal(t, c.Metadata, got.Metadata)
	require.Zero(t, got.Tensors[0].Parts[0].Stored.Offset%8)
}

func TestCheckAndLayRefuseAlike(t *testing.T) {
	sparse := modeltest.Random("s", convert.Float32, 2)
	sparse.Layout = model.SparseCSR
	for cause, tensor := range map[string]*model.Tensor{
		"reserves":       modeltest.Random(metadataKey, convert.Int8, 1),
		"UTF-8":          modeltest.Random("\xff", convert.Int8, 1),
		".as/float16/":   modeltest.Random("q", convert.Q4_0, 32),
		"complex128":     modeltest.Random("c", convert.Complex128, 1),
		"no whole bytes": modeltest.Random("f", convert.Float4E2M1FN, 3),
		"unknown:200":    model.NewTensor("u", convert.Unknown("200"), nil, mmapio.Zeros(1)),
		".dense/":        sparse,
	} {
		c, report := &model.Container{Tensors: []*model.Tensor{tensor}}, &model.Report{}
		check(c, model.Options{}, report)
		_, err := layOut(c, "", model.Options{})
		require.ErrorContains(t, err, cause)
		require.Equal(t, []string{err.Error()}, report.Problems)
	}
}

const (
	indexName = "m.safetensors.index.json"
	shard1    = "m-1.safetensors"
	shard2    = "m-2.safetensors"
	shard3    = "m-3.safetensors"
)

// sharded has a second copy of "a" in its third shard, and a key that only its second has.
func sharded() modeltest.Folder {
	return modeltest.Folder{
		indexName: []byte(`{"metadata": {"total_size": 10}, "note": [1], "weight_map": {
			"d": "m-3.safetensors", "a": "m-1.safetensors", "b": "m-1.safetensors", "c": "m-2.safetensors"}}`),
		shard1: file(object(`"__metadata__":{"format":"pt"}`, bytesEntry("a", 0, 1), bytesEntry("b", 1, 3)), 3),
		shard2: file(object(`"__metadata__":{"format":"pt","own":"2"}`, bytesEntry("c", 0, 3)), 3),
		shard3: file(object(bytesEntry("a", 0, 1), bytesEntry("d", 1, 5)), 5),
	}
}

func TestShardedRefusals(t *testing.T) {
	for cause, damage := range map[string]func(modeltest.Folder){
		`"m-2.safetensors" is missing`:           func(f modeltest.Folder) { delete(f, shard2) },
		`"m-2.safetensors": the file is cut off`: func(f modeltest.Folder) { f[shard2] = f[shard2][:30] },
		"damaged or cut off":                     func(f modeltest.Folder) { f[indexName] = f[indexName][:90] },
	} {
		folder := sharded()
		damage(folder)
		_, err := folder.Read(t, Format, indexName)
		require.ErrorContains(t, err, cause)
	}
}

func TestRelayRewritesOnlyWhatChanges(t *testing.T) {
	replace := func(i int, size int64) func(*model.Container) {
		return func(c *model.Container) { c.Tensors[i] = modeltest.Random(c.Tensors[i].Name, convert.Int8, size) }
	}
	remove := func(i int) func(*model.Container) {
		return func(c *model.Container) { c.Tensors = slices.Delete(c.Tensors, i, i+1) }
	}
	describe := func(name string, shape ...int64) func(*model.Container) {
		return func(c *model.Container) {
			c.Tensors[1] = &model.Tensor{Name: name, Shape: shape, Parts: c.Tensors[1].Parts}
		}
	}
	set := func(key string) func(*model.Container) {
		return func(c *model.Container) { c.Metadata = c.Metadata.With(model.Entry{Key: key, Value: int64(7)}) }
	}
	for name, test := range map[string]struct {
		edit    func(*model.Container)
		changed []string
	}{
		"nothing":       {func(*model.Container) {}, nil},
		"replace":       {replace(2, 3), []string{shard2}},
		"resize":        {replace(2, 9), []string{shard2, indexName}},
		"reshape":       {describe("b", 1, 2), []string{shard1}},
		"rename":        {describe("renamed", 2), []string{shard1, indexName}},
		"empty a shard": {remove(2), []string{shard1, shard2, indexName}},
		"remove a twin": {remove(0), []string{shard1, shard3, indexName}},
		"new key":       {set("new"), []string{shard1}},
		"changed key":   {set("own"), []string{shard2}},
		"removed key":   {func(c *model.Container) { c.Metadata = c.Metadata.Without("format") }, []string{shard1, shard2}},
		"add": {
			func(c *model.Container) { c.Tensors = append(c.Tensors, modeltest.Random("new", convert.Int8, 2)) },
			[]string{shard3, indexName},
		},
	} {
		t.Run(name, func(t *testing.T) {
			folder := sharded()
			old, err := folder.Read(t, Format, indexName)
			require.NoError(t, err)
			c := old.WithTensors(slices.Clone(old.Tensors))
			test.edit(c)
			require.Equal(t, test.changed, folder.Update(t, Format, old, c))

			got, err := folder.Read(t, Format, indexName)
			require.NoError(t, err)
			require.Equal(t, names(c.Tensors), names(got.Tensors))
			modeltest.RequireSameTensors(t, c.Tensors, got.Tensors)
			require.Equal(t, c.Metadata, got.Metadata)
			var total int64
			for _, tensor := range c.Tensors {
				total += tensor.Size()
			}
			require.Contains(t, string(folder[indexName]), fmt.Sprintf(`"total_size": %d`, total))
			require.Contains(t, string(folder[indexName]), `"note"`)
		})
	}
}

func TestAnEditKeepsAShardThatShowedNothing(t *testing.T) {
	folder := sharded()
	folder[shard3] = file(object(bytesEntry("a", 0, 1)), 1) // The index still gives it "d".
	old, err := folder.Read(t, Format, indexName)
	require.NoError(t, err)
	c := old.WithTensors(old.Tensors)
	c.Metadata = c.Metadata.With(model.Entry{Key: "new", Value: "1"})
	require.Equal(t, []string{shard1}, folder.Update(t, Format, old, c))
	_, err = folder.Read(t, Format, indexName)
	require.NoError(t, err)
}

func FuzzRead(f *testing.F) {
	modeltest.Fuzz(f, Format, file(untidyHeader, 6), sharded()[shard2], sharded()[indexName])
}

func BenchmarkReadMillionTensors(b *testing.B) {
	members := make([]string, 1_000_000)
	for i := range members {
		members[i] = bytesEntry(fmt.Sprintf("layers.%d.weight", i), i, i+1)
	}
	data := file(object(members...), len(members))
	for b.Loop() {
		_, err := modeltest.Read(b, Format, data)
		require.NoError(b, err)
	}
}
