package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
)

func TestCopiedContainerIsImported(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--create new.gguf", "mnt")
	s.Run("cp m.safetensors mnt/; cmp mnt/.export/model.safetensors m.safetensors; ztfs umount mnt; ztfs diff m.safetensors new.gguf")
}

func TestSavedFolderIsImportedWithItsFiles(t *testing.T) {
	s := withFolder(harness.NewWithFUSE(t))
	s.Run("ztfs convert src sharded/ --max-shard-size 8kB")
	s.Mount("--create new/", "mnt")
	s.Fails(1, "cp sharded/* mnt/; rm mnt/*-00002-*; ztfs umount mnt", "00002-of-00003.safetensors", "missing")
	s.Run("cp sharded/*-00002-* mnt/; ztfs umount mnt; diff -r src new")
}

func TestImportsMayNotDisagree(t *testing.T) {
	s := withSample(t, "m.safetensors")
	bias := func(seed string) *model.Container {
		return &model.Container{Tensors: []*model.Tensor{
			model.NewTensor("layer.bias", convert.Int8, []int64{4}, modeltest.Random(seed, convert.Int8, 4).Data()),
		}}
	}
	s.WriteModel("a.zt", bias("a"))
	s.WriteModel("same.gguf", bias("a"))
	s.WriteModel("other.gguf", bias("other"))
	s.Mount("m.safetensors", "mnt")
	s.Fails(1, "cp a.zt same.gguf other.gguf mnt/.staging/; ztfs umount mnt", "other.gguf gives other values than a.zt to: layer.bias", "stays mounted")
	assert.Contains(t, s.Run("rm mnt/.staging/other.gguf; ztfs umount mnt").Stdout, "0 added, 1 replaced")
	s.Run("ztfs diff m.safetensors a.zt --include layer.bias | grep -v key && exit 1; test ! -e m.safetensors.files")
}

func TestWhatTheTargetCannotCarryIsKeptBesideIt(t *testing.T) {
	s := withFolder(harness.NewWithFUSE(t))
	s.Mount("src --output new.gguf", "mnt")
	s.Run("cd mnt; echo edited >__files__/config.json; mkdir __files__/sub; cp ../src/model.safetensors __files__/sub/; echo draft >notes.tmp")
	assert.Regexp(t, `(?s)kept in \S+new.gguf.files/: config.json, sub/model.safetensors.*left out: tokenizer.json.*notes.tmp`, s.Run("ztfs umount mnt").Stderr)
	assert.Equal(t, map[string]string{
		"config.json": "edited\n", "notes.tmp": "draft\n", "sub/model.safetensors": string(s.Read("src/model.safetensors")),
	}, s.Tree("new.gguf.files"))

	s.Mount("--rw new.gguf", "mnt")
	s.Fails(1, "mkdir mnt/__files__; echo again >mnt/__files__/config.json; ztfs umount mnt", "config.json is taken", "--force")
	s.Run("ztfs umount mnt --force")
	assert.Equal(t, "again\n", string(s.Read("new.gguf.files/config.json")))
}

func TestIdenticalBytesRewriteNothing(t *testing.T) {
	s := withFolder(harness.NewWithFUSE(t))
	s.Run("ztfs extract src x")
	s.Mount("--rw src", "mnt")
	assert.Contains(t, s.Run("cp -r x/. mnt/; ztfs umount mnt").Stdout, "nothing changed")
}

func holdingTensors(names ...string) *model.Container {
	c := &model.Container{}
	for _, name := range names {
		c.Tensors = append(c.Tensors, modeltest.Random(name, convert.Float32, 2))
	}
	return c
}

func TestHalfASaveIsNotImported(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.WriteModel("save/model-00001-of-00002.safetensors", holdingTensors("embed"))
	s.WriteModel("save/model-00002-of-00002.safetensors", holdingTensors("layer.bias"))
	s.Mount("--rw m.safetensors", "mnt")
	s.Fails(1, "cp save/*-00001-* mnt/; ztfs umount mnt", "one shard of 2", "--allow incomplete")
	assert.Contains(t, s.Run("cp save/*-00002-of* mnt/; ztfs umount mnt").Stdout, "2 replaced")
}

func TestAWholeSavedModelReplacesTheWeights(t *testing.T) {
	s := withFolder(harness.NewWithFUSE(t))
	s.WriteModel("save/model.safetensors", holdingTensors("transformer.embed"))
	s.WriteModel("save/optimizer.safetensors", holdingTensors("state.0.exp_avg"))
	s.WriteModel("save/adapter_model.safetensors", holdingTensors("embed.lora_A.weight"))
	s.Write("save/config.json", []byte(`{"saved": true}`))
	s.Mount("src --output tuned/", "mnt")
	s.Run("cp save/* mnt/; ztfs umount mnt")
	listed := s.Run("ztfs ls tuned/model.safetensors").Stdout
	assert.Contains(t, listed, "transformer.embed")
	assert.NotRegexp(t, "layer|exp_avg|lora", listed)
	s.Run("for f in config.json optimizer.safetensors adapter_model.safetensors; do cmp save/$f tuned/$f; done")
}

func TestAnImportDoesNotUndoARemoval(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.WriteModel("tuned.zt", holdingTensors("embed", "layer.bias"))
	s.Mount("--rw m.safetensors", "mnt")
	s.Fails(1, "cp tuned.zt mnt/; rm mnt/embed.*; ztfs umount mnt", "tuned.zt has tensors that were removed: embed")
	assert.Contains(t, s.Run("rm mnt/layer.*; ztfs umount mnt; ztfs ls m.safetensors").Stdout, "embed")
}

func TestWrittenAttributesAreKept(t *testing.T) {
	s := harness.NewWithFUSE(t)
	for _, name := range []string{"m.safetensors", "m.tsar"} {
		s.WriteModel(name, harness.Sample())
		s.Mount("--rw "+name, "mnt")
		s.Write("mnt/layer.bias.json", []byte(`{"dtype": "float32", "shape": [64], "attributes": {"run": 7}}`))
		s.Run("ztfs umount mnt")
		assert.JSONEq(t, `{"layer.bias": {"run": 7}}`, string(s.Read(name+".files/attributes.json")))
	}
}
