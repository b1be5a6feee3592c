package integration

import (
	"fmt"
	"math/rand/v2"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/integration/internal/remotetest"
	"ztfs/mmapio"
)

// finite returns floats of one or two bytes whose exponents are small.
func finite(name string, dtype convert.DType, shape ...int64) *model.Tensor {
	size, _ := dtype.Size(shape)
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(rand.Uint32())&0x8f | 0x20
	}
	return model.NewTensor(name, dtype, shape, mmapio.Bytes(data))
}

// withFP8Llama saves a small model as fp8/, and an adapter for its projections as adapter/.
func withFP8Llama(s *harness.Shell) *harness.Shell {
	const width, layer = 256, "model.layers.0."
	base, adapter := &model.Container{}, &model.Container{}
	base.Tensors = append(base.Tensors, finite("model.embed_tokens.weight", convert.Float16, 4, width))
	for _, norm := range []string{"model.norm", layer + "input_layernorm", layer + "post_attention_layernorm"} {
		base.Tensors = append(base.Tensors, finite(norm+".weight", convert.Float16, width))
	}
	for _, module := range []string{"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"} {
		name := layer + module + "_proj."
		base.Tensors = append(base.Tensors, finite(name+"weight", convert.Float8E4M3FN, width, width), finite(name+"weight_scale_inv", convert.Float16, 4, 4))
		name = "base_model.model." + name
		adapter.Tensors = append(adapter.Tensors, finite(name+"lora_A.weight", convert.Float16, 2, width), finite(name+"lora_B.weight", convert.Float16, width, 2))
	}
	s.WriteModel("fp8/model.safetensors", base)
	s.Write("fp8/config.json", fmt.Appendf(nil, `{"model_type": "llama", "vocab_size": 4, "num_hidden_layers": 1, "num_attention_heads": 4,
		"hidden_size": %d, "intermediate_size": %[1]d, "max_position_embeddings": 64, "tie_word_embeddings": true,
		"quantization_config": {"quant_method": "fp8", "weight_block_size": [64, 64]}}`, width))
	s.Write("fp8/tokenizer.json", []byte(`{"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
		"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}`))
	s.WriteModel("adapter/adapter_model.safetensors", adapter)
	s.Write("adapter/adapter_config.json", []byte(`{"peft_type": "LORA", "lora_alpha": 64}`))
	return s
}

func TestStepsAtOnceEqualStepsInTurn(t *testing.T) {
	s := withFP8Llama(harness.NewWithFUSE(t))
	files := map[string][]byte{}
	for _, dir := range []string{"fp8", "adapter"} {
		for name, content := range s.Tree(dir) {
			files[path.Join(dir, name)] = []byte(content)
		}
	}
	s.Env = append(s.Env, remotetest.New(t, files).Env()...)
	s.Run(`ztfs convert fp8 plain/ --dequant; ztfs convert plain tuned/ --lora adapter; ztfs convert tuned half/ --blend plain
		ztfs convert half want.gguf --for llama.cpp --dtype q4_k_m; ztfs ls want.gguf | grep -q q4_k`)
	s.Fails(1, "ztfs diff plain half")

	const hub = "hf://" + remotetest.Repository
	const steps = hub + "/fp8 --dequant --lora " + hub + "/adapter --blend 0.5:s3://" + remotetest.Bucket + "/fp8"
	s.Run("ztfs convert " + steps + " got.gguf --for llama.cpp --dtype q4_k_m; ztfs diff got.gguf want.gguf")
	s.Mount(steps, "mnt")
	s.Run("ztfs diff mnt/.for/llama.cpp/.as/q4_k_m/.export/model.gguf want.gguf; ztfs diff mnt/.export half")
	s.Mount("fp8", "stored")
	s.Run("ztfs diff stored/.dequant/.export plain; test ! -e 'stored/.only/*.weight/.dequant'")
}

func TestConfigIsFoundBesideAFile(t *testing.T) {
	s := withFP8Llama(harness.New(t))
	s.Run(`ztfs convert fp8 want.safetensors --dequant --lora adapter
		ztfs convert fp8/model.safetensors got.safetensors --dequant --lora adapter/adapter_model.safetensors
		cmp got.safetensors want.safetensors; cp fp8/model.safetensors adapter/adapter_model.safetensors .`)
	s.Fails(1, "ztfs ls model.safetensors --dequant", "weight_scale_inv", "config.json")
	s.Fails(1, "ztfs ls fp8 --dequant --lora adapter_model.safetensors", "adapter_config.json")
}

func TestMergingAfterAFilterAndARename(t *testing.T) {
	s := withFP8Llama(harness.New(t))
	const first, merges = ` --dequant --include '*q_proj*' --rename 's/.*\.q/q/'`, " --lora adapter --blend 0.25:fp8"
	s.Run("ztfs convert fp8 all/ --dequant" + merges + "; ztfs convert all want.safetensors" + first)
	s.Run("ztfs convert fp8 got.safetensors" + first + merges + "; cmp got.safetensors want.safetensors")
	assert.Equal(t, []string{"q_proj.weight"}, tensorNames(s, "got.safetensors"))
}

func TestMergingRefusesBeforeAnythingIsWritten(t *testing.T) {
	s := withFP8Llama(harness.New(t))
	s.Run("ztfs convert fp8 short/ --exclude '*v_proj.weight_scale_inv' --allow mismatch; ztfs convert fp8 no-mlp/ --dequant --exclude '*mlp*' --allow mismatch")
	s.Fails(1, "ztfs convert short out/ --dequant", "v_proj.weight", "scale is missing")
	s.Fails(1, "ztfs convert fp8 out/ --lora adapter", "q_proj.weight", "--dequant")
	s.Fails(1, "ztfs convert fp8 out/ --blend fp8", "q_proj.weight", "--dequant")
	s.Fails(1, "ztfs convert no-mlp out/ --lora adapter", "gate_proj.lora_A.weight")
	s.Fails(1, "ztfs convert no-mlp out/ --blend fp8", "gate_proj.weight")
	s.Fails(2, "ztfs convert fp8 out/ --blend 0.5:", "names no model")
	s.Run("! ls -d out*")
}

func TestMergeSurvivesACrash(t *testing.T) {
	s := withFP8Llama(harness.NewWithFUSE(t))
	const steps, edited = "fp8 --dequant --lora 0.5:adapter --blend ./fp8", "model.layers.0.mlp.up_proj.weight.bin"
	const edit = "printf edit | dd conv=notrunc status=none of="
	s.Run("ztfs extract " + steps + " want; " + edit + "want/" + edited)
	daemon := s.Mount(steps+" --output out/", "mnt")
	s.Run(edit + "mnt/" + edited)
	s.Kill(daemon)
	s.Fails(1, "ztfs umount mnt", "ztfs commit")

	for _, input := range []string{"adapter/adapter_config.json", "fp8/config.json", "adapter/adapter_model.safetensors"} {
		s.Run("touch -r " + input + " then; touch -d tomorrow " + input)
		s.Fails(1, "ztfs commit out/", input+" has changed", edited)
		s.Run("touch -r then " + input)
	}
	s.Run("cd adapter; ztfs commit ../out/")
	s.Run("ztfs extract out got; diff -r -x __files__ -x __metadata__.json got want")
}
