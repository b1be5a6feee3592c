package integration

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image/png"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/integration/internal/remotetest"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func floatMatrix(name string, columns int64, values ...float64) *model.Tensor {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return model.NewTensor(name, convert.Float64, []int64{int64(len(values)) / columns, columns}, mmapio.Bytes(data))
}

func TestInfo(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	c := harness.Sample()
	for layer := range 12 {
		c.Tensors = append(c.Tensors, modeltest.Random(fmt.Sprintf("blk.%d.fc1.weight", layer), convert.Float16, 4, 32))
	}
	s.WriteModel("m/model.safetensors", c)
	s.Write("m/config.json", []byte("\ufeff{\"model_type\": \"llama\", \"quantization_config\": {\"quant_method\": \"fp8\"}}\r\n"))
	var info struct {
		Format, Family             string
		Parameters, Tensors, Bytes int
		Bits                       float64 `json:"bits_per_weight"`
		Notices                    []string
		LeftOut                    []any `json:"left_out"`
	}
	s.JSON("ztfs info m --json", &info)
	assert.Equal(t, []any{"safetensors", "llama", 134720, 15, 273664}, []any{info.Format, info.Family, info.Parameters, info.Tensors, info.Bytes})
	assert.InDelta(t, 16.25, info.Bits, 0.01)
	assert.Contains(t, info.Notices[0], "--dequant")
	assert.NotNil(t, info.LeftOut)
	assert.Regexp(t, `blk\.\[0-11\]\.fc1\.weight +12 +float16 +\[4, 32\]`, s.Run("ztfs info m").Stdout)
	assert.Regexp(t, `blk\.\[0-2,4-11\]\.fc1\.weight +11 +q8_0`, s.Run("ztfs info m --exclude 'blk.3.*' --dtype q8_0").Stdout)
	s.Write("m/config.json", []byte("{"))
	assert.Contains(t, s.Run("ztfs info m").Stderr, "config.json")
}

func TestStatsShowAndPicturesFindANaN(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	s.WriteModel("m.zt", &model.Container{Tensors: []*model.Tensor{floatMatrix("good", 2, 1, 2), floatMatrix("bad", 2, 1, -2, math.NaN(), 0)}})
	assert.Contains(t, s.Run("ztfs stats m.zt").Stdout, "bad: 1 NaN, first at [1, 0]")
	s.Fails(1, "ztfs stats --check m.zt", "NaN or infinity in bad")
	s.Run("ztfs stats --check m.zt --exclude bad")
	assert.Equal(t, "[nan  0.]\n-2.0\n", s.Run("ztfs show m.zt bad -1 --cache-size 1MiB; ztfs show m.zt bad '[0, 1]'").Stdout)
	s.Fails(1, "ztfs show m.zt ba", "did you mean bad")
	s.Fails(1, "ztfs show m.zt bad 2", "[2, 2]")
	s.Fails(2, "ztfs show m.zt bad x", "not a slice")

	s.Mount("m.zt --rw", "m")
	assert.Equal(t, "bad.png\ngood.png\n", s.Run("ls m/.png").Stdout)
	greenAt := func(path string, x, y int) bool {
		picture, err := png.Decode(bytes.NewReader(s.Read(path)))
		require.NoError(t, err)
		r, g, b, _ := picture.At(x, y).RGBA()
		return r == 0 && g == 0xffff && b == 0
	}
	assert.Equal(t, []bool{true, false, true}, []bool{greenAt("m/.png/bad.png", 9, 500), greenAt("m/.png/bad.png", 9, 9), greenAt("m/.slice/1/.png/bad.png", 9, 9)})
	s.Run("head -c 32 /dev/zero > m/bad.bin")
	assert.False(t, greenAt("m/.png/bad.png", 9, 500))
}

func TestMetaListsAndSetsSeveralKeys(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel("m.gguf", harness.Sample())
	s.Write("long", bytes.Repeat([]byte("line\n"), 1000))
	s.Run("ztfs meta set m.gguf a -1 --force b -2.5 c text d --file long")
	var list struct{ Metadata []map[string]any }
	s.JSON("ztfs meta ls m.gguf --json", &list)
	assert.Equal(t, []map[string]any{
		{"key": "a", "type": "int32", "value": -1.0}, {"key": "b", "type": "float32", "value": -2.5},
		{"key": "c", "type": "string", "value": "text"}, {"key": "d", "type": "string", "value": string(s.Read("long"))},
	}, list.Metadata[len(list.Metadata)-4:])
	assert.Regexp(t, `\nd +string +\(4\.9 KiB\) "line\\n.{50,100}…\n$`, s.Run("ztfs meta ls m.gguf").Stdout)

	before := s.Read("m.gguf")
	s.Fails(1, "ztfs meta set m.gguf c other a wrong", `key "a"`)
	s.Fails(2, "ztfs meta set m.gguf c other a", "VALUE")
	s.Fails(2, "ztfs meta set m.gguf a 1 a 2", "twice")
	assert.Equal(t, before, s.Read("m.gguf"))
}

func TestMetaEditsTheFilesThatTransformersReads(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel("m/model.safetensors", harness.Sample())
	s.Write("m/config.json", []byte(`{"rope_theta": 1, "x": 2}`))
	s.Write("m/tokenizer_config.json", []byte("{}"))
	want := s.Tree("m")

	s.Run("ztfs meta set m rope_theta 2 chat_template '<new>' chat_template.rag other; ztfs meta rm m x")
	s.Run("ztfs meta rm m chat_template.rag")
	want["config.json"], want["chat_template.jinja"] = `{"rope_theta": 2}`, "<new>"
	assert.Equal(t, want, s.Tree("m"))
	assert.Equal(t, "2\n<new>\n", s.Run("ztfs meta get m rope_theta; ztfs meta get m chat_template").Stdout)

	s.Fails(1, "ztfs meta set m/model.safetensors rope_theta 3", "config.json", "name the model's folder")
	assert.Equal(t, "2\n", s.Run("ztfs meta set m other 2 >/dev/null; ztfs meta get m/model.safetensors other").Stdout)
}

func TestLookingAtARemoteModel(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	const size = 64 << 20
	c := harness.Sample()
	c.Tensors = append(c.Tensors, model.NewTensor("large", convert.Float32, []int64{size >> 12, 1 << 10}, mmapio.Zeros(size)))
	s.WriteModel("m.safetensors", c)
	server := remotetest.New(t, map[string][]byte{"m.safetensors": s.Read("m.safetensors")})
	s.Env = append(s.Env, server.Env()...)
	source := " '" + strings.Replace(server.Web("m.safetensors"), "://", "://me:secret@", 1) + "?sig=secret' --disk-cache-size 0 "
	for script, want := range map[string]string{
		"info" + source: "large", "info --json" + source: "large", "meta ls" + source: "format",
		"stats" + source + "--include 'layer.*'": "layer.bias",
		"show" + source + "large":                "[0. 0. 0. ... 0. 0. 0.]]", "show" + source + "absent": "m.safetensors",
	} {
		before := server.Sent()
		result := s.Try("ztfs " + script + " 2>&1")
		assert.Contains(t, result.Stdout, want, script)
		assert.NotContains(t, result.Stdout, "secret", script)
		assert.Less(t, server.Sent()-before, int64(size/8), script)
	}
}
