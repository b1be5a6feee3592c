package listing

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

var longName = strings.Repeat("n", 300)

func sample() *Listing {
	sparse := &model.Tensor{Name: "s", Shape: []int64{9}, Layout: model.SparseCOO, Parts: []model.Part{
		{Role: "values", DType: convert.Int8, Data: mmapio.Zeros(1)}, {Role: "coords", DType: convert.Uint32, Data: mmapio.Zeros(4)},
	}}
	tensors := []*model.Tensor{modeltest.Random("z", convert.Int16, 2), modeltest.Random("a", convert.Uint8, 4), sparse}
	for _, t := range tensors {
		t.Parts[0].Stored = &model.Stored{}
	}
	return New(model.New(model.Container{Tensors: tensors}))
}

func put(path, content string) []Change {
	return []Change{{Path: path, Data: mmapio.Bytes([]byte(content))}}
}
func remove(path string) []Change { return []Change{{Path: path}} }

func move(from, to string) []Change {
	data, _ := sample().Find(from)
	return []Change{{Path: from}, {Path: to, Data: data, Origin: from, Intact: true}}
}

func newByte(stem string) []Change {
	return append(put(stem+".bin", "x"), put(stem+".json", `{"dtype": "u8", "shape": []}`)...)
}

// summary marks with a star the tensors that a pack can copy as stored.
func summary(c *model.Model) string {
	var words []string
	for _, t := range c.Tensors {
		words = append(words, fmt.Sprintf("%s:%s%v%s", t.Name, t.DType(), t.Shape, map[bool]string{true: "*"}[t.Parts[0].Stored != nil]))
	}
	return strings.Join(words, " ")
}

func TestApply(t *testing.T) {
	const z, a, s = "z:int16[2]* ", "a:uint8[4]* ", "s:int8[9]*"
	for name, c := range map[string]struct {
		changes [][]Change
		want    string
	}{
		"scratch is no tensor":           {[][]Change{put(".x.bin", ""), put("a.json~", ""), put("x.swp", ""), put("x.tmp/y", "")}, z + a + s},
		"a lone sidecar is dropped":      {[][]Change{remove("a.bin")}, z + s},
		"data outlives its sidecar":      {[][]Change{remove("a.json")}, z + a + s},
		"renamed data keeps its place":   {[][]Change{move("z.bin", "x%2Fy.bin")}, "x/y:int16[2]* " + a + s},
		"the file name decides":          {[][]Change{move("z.bin", "y.bin"), move("z.json", "y.json")}, "y:int16[2]* " + a + s},
		"the sidecar beside it rules":    {[][]Change{move("z.bin", "a.bin")}, "a:uint8[4] " + s},
		"parts are renamed together":     {[][]Change{move("s@values.bin", "t@values.bin"), move("s@coords.bin", "t@coords.bin")}, z + a + "t:int8[9]*"},
		"new ones come in natural order": {[][]Change{newByte("b10"), newByte("b2")}, z + a + s + " b2:uint8[] b10:uint8[]"},
		"as people write sidecars":       {[][]Change{put("a.json", "\ufeff{\r\n\"DType\": \"torch.float16\",\r\n\"shape\": [2.0]}\r\n")}, z + "a:float16[2] " + s},
		"a cut name is in the sidecar": {
			[][]Change{put(Stem(longName)+".bin", ""), put(Stem(longName)+".json", `{"name": "`+longName+`", "dtype": "u8", "shape": [0]}`)},
			z + a + s + " " + longName + ":uint8[0]",
		},
	} {
		got, findings := sample().Apply(slices.Concat(c.changes...))
		assert.Empty(t, findings.Problems, name)
		assert.Equal(t, c.want, summary(got), name)
	}
}

func TestApplyNamesEachProblem(t *testing.T) {
	for want, changes := range map[string][]Change{
		"a.bin: its size is 1 bytes":         put("a.bin", "x"),
		"b.bin has no sidecar":               put("b.bin", "x"),
		"b.json has no data":                 move("a.json", "b.json"),
		"notes.txt is not NAME.bin":          put("notes.txt", ""),
		"dir/b.bin is not NAME.bin":          put("dir/b.bin", ""),
		"mv its files to b.bin":              put("a.json", `{"name": "b", "dtype": "u8", "shape": [4]}`),
		"a.json: invalid JSON on line 2":     put("a.json", "{\n'dtype'"),
		`the field "strides"`:                put("a.json", `{"dtype": "u8", "shape": [4], "strides": [1]}`),
		`"shape" holds -1`:                   put("a.json", `{"dtype": "u8", "shape": [-1]}`),
		"s@coords.bin is missing":            remove("s@coords.bin"),
		`s@values.bin has 2 bytes`:           put("s@values.bin", "xy"),
		"a@b.bin is no part":                 put("a@b.bin", ""),
		"was cut short":                      newByte(Stem(longName)),
		"a.npy describes the same tensor":    append(put("a.npy", ""), put("a.bin", "1234")...),
		`the field "key" is not one of`:      put(MetadataFile, `{"key": "value"}`),
		`key "n": -1 is not a value of type`: put(MetadataFile, `{"metadata": {"n": -1}, "types": {"n": "uint32"}}`),
	} {
		_, findings := sample().Apply(changes)
		require.Len(t, findings.Problems, 1, want)
		assert.Contains(t, findings.Problems[0], want)
	}
}

func TestHalfEditedTensorIsNotShownAsGood(t *testing.T) {
	c, _ := sample().Apply(put("a.bin", "x"))
	require.ErrorContains(t, mmapio.Err(c.Tensors[1].Data()), "its size is 1 bytes")
}

// Whatever is accepted must be written back as something that says the same.
func FuzzSidecarAndMetadata(f *testing.F) {
	for _, name := range []string{"a.json", "s.json", MetadataFile} {
		data, _ := sample().Find(name)
		f.Add(name, modeltest.Bytes(f, data))
	}
	f.Add(MetadataFile, []byte(`{"metadata": {"a": [1.5], "b": {"$bytes": "/w=="}}, "types": {"a": "array<float32>", "b": "string"}}`))
	f.Fuzz(func(t *testing.T, name string, text []byte) {
		c, findings := sample().Apply(put(name, string(text)))
		if len(findings.Problems) > 0 || c.Validate() != nil {
			return
		}
		listing := New(c)
		var files []Change
		for _, name := range listing.List(".") {
			if data, _ := listing.Find(name); data != nil {
				files = append(files, Change{Path: name, Data: data})
			}
		}
		again, findings := New(&model.Model{}).Apply(files)
		require.Empty(t, findings.Problems)
		require.True(t, c.Metadata.Equal(again.Metadata))
		modeltest.RequireSameTensors(t, c.Tensors, again.Tensors)
	})
}
