package spelling

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

type object = values

const tinyTokenizer = `{"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
	"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}`

// anyFamily has sizes under the names of all families. Each takes those that it knows.
var anyFamily = object{
	"num_hidden_layers": 4, "num_key_value_heads": 4, "head_dim": 8, "max_position_embeddings": 64,
	"n_layer": 2, "n_layers": 2, "n_head": 4, "n_heads": 4, "dim": 32, "hidden_dim": 64, "intermediate_size_mlp": 48,
	"n_routed_experts": 8, "moe_num_experts": 8, "num_experts": 8, "num_experts_per_tok": 2, "moe_k": 2, "n_group": 4,
	"topk_group": 2, "moe_intermediate_size": 32, "n_shared_experts": 1, "shared_intermediate_size": 16,
	"kv_lora_rank": 16, "q_lora_rank": 12, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6,
	"linear_conv_kernel_dim": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2,
	"linear_num_value_heads": 4, "mamba_d_conv": 4, "mamba_d_state": 8, "mamba_n_heads": 8, "mamba_n_groups": 1,
	"num_heads": 8, "n_groups": 1, "ssm_state_size": 8, "mamba_num_heads": 8, "mamba_head_dim": 8,
	"rope_parameters": object{},
}

var t5Sizes = object{"num_layers": 2, "d_model": 64, "d_ff": 32, "d_kv": 4, model.TieKey: false}

var ownSettings = map[string]object{
	"gpt_bigcode":       {"n_embd": 32},
	"qwen3_vl_moe_text": {"norm_topk_prob": true},
	"minimax_m2":        {"shared_intermediate_size": 0},
	"t5":                t5Sizes,
	"umt5":              t5Sizes,
	"exaone4":           {"sliding_window": nil},
	"lfm2":              {"full_attn_idxs": []int{1}},
	"nemotron_h":        {lettersKey: "M-*-"},
	"granitemoehybrid":  {"num_local_experts": 8, typesKey: []string{"mamba", "attention", "mamba", "mamba"}},
	"gemma4_text": {
		"global_head_dim": 16, "hidden_size_per_layer_input": 0,
		"rope_parameters": object{fullLayer: object{"rope_type": "proportional", partialSetting: 0.25}},
	},
}

// eachFamily calls test with a model of each family.
func eachFamily(t *testing.T, test func(t *testing.T, f *family, source *model.Model)) {
	chosen := map[*family]object{
		t5Encoder:      {"architectures": []string{t5Encoder.class}},
		umT5Encoder:    {"architectures": []string{umT5Encoder.class}},
		gemmaEmbedding: {"use_bidirectional_attention": true},
		nemotronHMoE:   {lettersKey: "ME*E", "moe_shared_expert_intermediate_size": 16, "routed_scaling_factor": 2},
	}
	for _, f := range families {
		t.Run(f.modelType+" as "+f.architecture, func(t *testing.T) {
			test(t, f,
				checkpoint(t, f.modelType, chosen[f]))
		})
	}
}

func tinyConfig(modelType string, changes object) object {
	config := object{
		"model_type": modelType, "vocab_size": 4, "num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 64,
		"num_attention_heads": 4, "max_position_embeddings": 16384,
	}
	switch modelType {
	case "gpt2":
		config = object{"model_type": modelType, "vocab_size": 4, "n_layer": 2, "n_embd": 32, "n_head": 4,
			"n_positions": 8}
	case "bert":
		config["max_position_embeddings"] = 8
	case "gemma2", "gemma3_text":
		maps.Copy(config, object{"num_key_value_heads": 2, "head_dim": 16, "query_pre_attn_scalar": 16,
			"sliding_window": 8})
	case "mixtral":
		maps.Copy(config, object{"num_key_value_heads": 2, "num_local_experts": 12})
	case "qwen3_moe":
		maps.Copy(config, object{"num_experts": 12, "moe_intermediate_size": 32, "norm_topk_prob": true})
	case "llama", "mistral", "qwen2", "qwen3", "phi3":
		config["num_key_value_heads"] = 2
	default:
		maps.Copy(config, anyFamily)
		maps.Copy(config, ownSettings[modelType])
	}
	maps.Copy(config, changes)
	return config
}

func file(name, text string) model.File {
	return model.File{Name: name, Data: mmapio.Bytes([]byte(text))}
}

func withConfig(t testing.TB, c *model.Model, config object) *model.Model {
	text, err := json.Marshal(config)
	require.NoError(t, err)
	changed := *c
	changed.Files = []model.File{file(model.ConfigFile, string(text)), file("tokenizer.json", tinyTokenizer),
		file("README.md", "hello")}
	return &changed
}

// counting returns float32 values that all differ, and that survive adding 1.
func counting(name string, first int, shape ...int64) *model.Tensor {
	count, _ := convert.Elements(shape)
	var data []byte
	for i := range int(count) {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(first+i)))
	}
	return model.NewTensor(name, convert.Float32, shape, mmapio.Bytes(data))
}

// checkpoint returns a model with the tensors that its config calls for.
func checkpoint(t testing.TB, modelType string, changes object) *model.Model {
	c := withConfig(t, &model.Model{}, tinyConfig(modelType, changes))
	tr := check(c)
	require.NoError(t, tr.readSettings())
	for _, s := range tr.slots() {
		for _, name := range s.torch {
			if s.flags&headTied == 0 {
				c.Tensors = append(c.Tensors, counting(tr.family.torchName(s, name), len(c.Tensors), s.stored...))
			}
		}
	}
	require.NoError(t, tr.Err)
	return c
}

func find(t testing.TB, c *model.Model, name string) *model.Tensor {
	i := slices.IndexFunc(c.Tensors, func(tensor *model.Tensor) bool { return tensor.Name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return c.Tensors[i]
}

func without(c *model.Model, part string) *model.Model {
	return c.WithTensors(slices.DeleteFunc(slices.Clone(c.Tensors),
		func(t *model.Tensor) bool { return strings.Contains(t.Name, part) }))
}

func adding(c *model.Model, tensors ...*model.Tensor) *model.Model {
	for _, tensor := range tensors {
		c = without(c, tensor.Name)
	}
	return c.WithTensors(slices.Concat(c.Tensors, tensors))
}

func widened(t testing.TB, tensor *model.Tensor) []float64 {
	count, _ := convert.Elements(tensor.Shape)
	all := make([]float64, count)
	require.True(t, convert.Widen(tensor.DType(), all, modeltest.Bytes(t, tensor.Data())))
	return all
}

// toGGUF goes through a file, so that the way back has nothing but what GGUF holds.
func toGGUF(t testing.TB, c *model.Model) *model.Model {
	result, err := ForLlamaCpp(c, Env{})
	require.NoError(t, err)
	require.NoError(t, result.Validate())
	read, err := modeltest.Read(t, gguf.Format, modeltest.Write(t, gguf.Format, &result.Container, model.Options{}))
	require.NoError(t, err)
	return model.New(*read)
}

func back(t testing.TB, c *model.Model) (*model.Model, object) {
	result, err := ForTransformers(c, Env{})
	require.NoError(t, err)
	require.NoError(t, result.Validate())
	var config object
	start(result, Env{}).folder.Decode(model.ConfigFile, &config)
	return result, config
}

func TestEveryFamilyComesBack(t *testing.T) {
	eachFamily(t, func(t *testing.T, f *family, source *model.Model) {
		there := toGGUF(t, source)
		assert.Equal(t, f.architecture, there.Architecture())
		returned, _ := back(t, there)
		assert.False(t, SpelledForLlamaCpp(returned))
		if f == roberta { // Its first positions do not come back.
			return
		}
		require.Len(t, returned.Tensors, len(source.Tensors))
		for i, tensor := range source.Tensors {
			assert.Equal(t, tensor.Name, returned.Tensors[i].Name)
			if !strings.HasSuffix(tensor.Name, "A_log") { // These values are too large for the exponential.
				modeltest.RequireSameTensors(t, source.Tensors[i:i+1], returned.Tensors[i:i+1])
			}
		}
		if f.returnsAs == "" {
			assert.Subset(t, toGGUF(t, returned).Metadata, there.Metadata)
		}
	})
}

func TestTheManualListsEveryFamily(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/runtimes.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(manual), "## Families")
	table, _, _ = strings.Cut(table, "\n## ")
	var listed, known []string
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*?) \\| `(.*?)` \\|").FindAllStringSubmatch(table, -1)[1:] {
		for modelType := range strings.SplitSeq(row[1], ", ") {
			listed = append(listed, strings.Trim(modelType, "`")+" as "+row[2])
		}
	}
	for _, f := range families {
		for _, modelType := range append([]string{f.modelType}, f.aliases...) {
			known = append(known, modelType+" as "+f.architecture)
		}
	}
	assert.ElementsMatch(t, known, listed)
}

func TestRotatedRowsInterleaveInEachHead(t *testing.T) {
	source := adding(checkpoint(t, "llama", object{"attention_bias": true}),
		counting("model.layers.1.self_attn.k_proj.bias", 0, 16))
	got := widened(t, find(t, toGGUF(t, source), "blk.1.attn_k.bias"))
	assert.Equal(t, []float64{0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15}, got)
}

func TestGPT2IsTransposedAndNeedsNoPrefix(t *testing.T) {
	source := adding(checkpoint(t, "gpt2", nil), counting("h.0.mlp.c_fc.weight", 0, 32, 128),
		counting("h.0.attn.bias", 0, 8, 8))
	var notices model.Notices
	result, err := ForLlamaCpp(source, Env{Notices: &notices})
	require.NoError(t, err)
	up := find(t, result, "blk.0.ffn_up.weight")
	assert.Equal(t, []int64{128, 32}, up.Shape)
	assert.Equal(t, []float64{1, 129, 257}, widened(t, up)[32:35])
	assert.Equal(t, []string{"llama.cpp has no use for these tensors, so they are left out: h.0.attn.bias"},
		notices.All())
	assert.Equal(t, []model.File{source.Files[2]}, result.Files, "the config and the tokenizer are used up")
}

func TestGemmaNormsGainOneInFloat32(t *testing.T) {
	// 2^-9 is lost by a sum in bfloat16.
	norm := model.NewTensor("model.norm.weight", convert.BFloat16, []int64{32},
		mmapio.Bytes(slices.Repeat([]byte{0, 0x3b}, 32)))
	result := find(t, toGGUF(t, adding(checkpoint(t, "gemma2", nil), norm)), "output_norm.weight")
	assert.Equal(t, convert.Float32, result.DType())
	assert.Equal(t, 1+1.0/512, widened(t, result)[31])
}

func TestGemma3LeavesItsVisionTower(t *testing.T) {
	text := checkpoint(t, "gemma3_text", nil)
	whole := withConfig(t, &model.Model{}, object{"model_type": "gemma3",
		"text_config": tinyConfig("gemma3_text", nil)})
	whole.Tensors = []*model.Tensor{counting("vision_tower.patch.weight", 0, 2)}
	for _, tensor := range text.Tensors {
		whole.Tensors = append(whole.Tensors, tensor.WithName("language_model."+tensor.Name))
	}
	modeltest.RequireSameTensors(t, toGGUF(t, text).Tensors, toGGUF(t, whole).Tensors)
}

func TestExpertsStackInNumericOrder(t *testing.T) {
	source := checkpoint(t, "mixtral", nil)
	slices.SortFunc(source.Tensors, func(a, b *model.Tensor) int { return strings.Compare(a.Name, b.Name) })
	up := find(t, toGGUF(t, source), "blk.0.ffn_up_exps.weight")
	assert.Equal(t, []int64{12, 64, 32}, up.Shape)
	assert.Equal(t, widened(t, find(t, source, "model.layers.0.block_sparse_moe.experts.10.w3.weight")),
		widened(t, up)[10*64*32:][:64*32])
}

func TestFusedExpertsHaveTheGateFirst(t *testing.T) {
	source := adding(without(checkpoint(t, "qwen3_moe", object{"num_hidden_layers": 1}), ".experts."),
		counting("model.layers.0.mlp.experts.gate_up_proj", 0, 12, 64, 32),
		counting("model.layers.0.mlp.experts.down_proj", 0, 12, 32, 32))
	result := toGGUF(t, source)
	assert.EqualValues(t, 64*32, widened(t, find(t, result, "blk.0.ffn_gate_exps.weight"))[32*32])
	assert.EqualValues(t, 96*32, widened(t, find(t, result, "blk.0.ffn_up_exps.weight"))[32*32])
}

func TestFusedAttentionComesApart(t *testing.T) {
	there := toGGUF(t, checkpoint(t, "qwen2", object{"num_hidden_layers": 1}))
	fused := adding(without(without(without(there, "attn_q"), "attn_k"), "attn_v"),
		counting("blk.0.attn_qkv.weight", 0, 64, 32), counting("blk.0.attn_qkv.bias", 0, 64))
	returned, _ := back(t, fused)
	for name, first := range map[string]int{"q_proj.weight": 0, "k_proj.weight": 32 * 32, "v_proj.weight": 48 * 32,
		"v_proj.bias": 48} {
		assert.EqualValues(t, first, widened(t, find(t, returned, "model.layers.0.self_attn."+name))[0], name)
	}

	_, err := ForTransformers(adding(fused, counting("blk.0.attn_qkv.weight", 0, 60, 32)), Env{})
	assert.ErrorContains(t, err, "no such tensors: blk.0.attn_qkv.weight")
	_, err = ForTransformers(adding(fused, find(t, there, "blk.0.attn_v.weight")), Env{})
	assert.ErrorContains(t, err, "hold the same weight")
}

func TestQuantizedRowsMoveAsTheyAre(t *testing.T) {
	query := modeltest.Random("model.layers.0.self_attn.q_proj.weight", convert.Q4_0, 32, 32)
	there := toGGUF(t, adding(checkpoint(t, "llama", nil), query))
	moved := find(t, there, "blk.0.attn_q.weight")
	require.Equal(t, convert.Q4_0, moved.DType())
	assert.Equal(t, modeltest.Bytes(t, query.Data())[4*18:][:18], modeltest.Bytes(t, moved.Data())[18:][:18])

	returned, _ := back(t, there)
	assert.Equal(t, convert.Float32, find(t, returned, query.Name).DType())
	assert.Equal(t, fmt.Sprint(widened(t, query)), fmt.Sprint(widened(t, find(t, returned, query.Name))))
	modeltest.RequireSameTensors(t, there.Tensors, toGGUF(t, returned).Tensors)
}

func TestTheAskedSpellingPassesThrough(t *testing.T) {
	source := withConfig(t, model.New(model.Container{Tensors: []*model.Tensor{counting("x", 0, 2)}}),
		object{"model_type": "rwkv"})
	same, err := ForTransformers(source, Env{})
	require.NoError(t, err)
	assert.Equal(t, source, same)

	source.Metadata = model.Metadata{{Key: architectureKey, Value: "mamba"}}
	same, err = ForLlamaCpp(source, Env{})
	require.NoError(t, err)
	assert.Same(t, source, same)
}

func TestAFilteredModelIsSpelledWithANotice(t *testing.T) {
	source := without(checkpoint(t, "llama", nil), "model.norm.")
	source.Dropped = []string{"model.norm.weight"}
	var notices model.Notices
	_, err := ForLlamaCpp(source, Env{Notices: &notices})
	require.NoError(t, err)
	assert.Equal(t, []string{"the model will not run, since after the filter it lacks: norm.weight"}, notices.All())
}

func TestPoolingComesBack(t *testing.T) {
	source := checkpoint(t, "bert", nil)
	source.Files = append(source.Files,
		file(modulesFile, `[{"path": "pool", "type": "sentence_transformers.models.Pooling"}]`),
		file("pool/config.json", `{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}`))
	there := toGGUF(t, source)
	assert.EqualValues(t, 2, there.Metadata.Get("bert.pooling_type"))
	returned, _ := back(t, there)
	assert.EqualValues(t, 2, toGGUF(t, returned).Metadata.Get("bert.pooling_type"))
}

func FuzzConfig(f *testing.F) {
	var sources []*model.Model
	for i, family := range families {
		sources = append(sources, checkpoint(f, family.modelType, object{"architectures": []string{family.class}}))
		f.Add(uint8(i), string(modeltest.Bytes(f, sources[i].Files[0].Data)))
	}
	f.Fuzz(func(t *testing.T, i uint8, config string) {
		c := *sources[int(i)%len(sources)]
		c.Files = []model.File{file(model.ConfigFile, config), c.Files[1]}
		if there, err := ForLlamaCpp(&c, Env{}); err == nil {
			require.NoError(t, there.Validate())
			_, _ = ForTransformers(there, Env{})
		}
		CheckFit(&c)
		_, _ = PickLayers(&c, keeping(0, 0))
	})
}
