package integration

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/integration/internal/harness"
)

// withFolder has the sample in the folder src, with a config and a file in a subfolder.
func withFolder(s *harness.Shell) *harness.Shell {
	s.WriteModel("src/model.safetensors", harness.Sample())
	s.Write("src/config.json", []byte(`{"torch_dtype":  "bfloat16", "text_config": {"dtype": "bfloat16"}, "note": "bfloat16"}`))
	s.Write("src/tokenizer.json", []byte("{}"))
	return s
}

func namesIn(s *harness.Shell, dir string) []string { return slices.Sorted(maps.Keys(s.Tree(dir))) }

func TestFolderGetsWeightsAndFilesWithTheTrueDType(t *testing.T) {
	s := withFolder(harness.New(t))
	assert.Regexp(t, `; 26\d\.\d KiB written`, s.Run("ztfs convert src/ out/ --dtype float16 --allow overflow").Stdout)
	assert.Equal(t, []string{"config.json", "model.safetensors", "tokenizer.json"}, namesIn(s, "out"))
	const config = `{"torch_dtype":  "float16", "text_config": {"dtype": "float16"}, "note": "bfloat16"}`
	assert.Equal(t, config, string(s.Read("out/config.json")))
	assert.Equal(t, config, s.Run("ztfs cat src .as/f16/.export/config.json").Stdout)
	s.Run("ztfs convert src/ gguf/ --format gguf; ztfs diff gguf src; test ! -e out.staging")
	s.Fails(1, "ztfs convert src/ out/", "not empty", "--force")
	s.Fails(1, "ztfs convert src/ out --format gguf", "end the name with /")
	s.Fails(1, "ztfs convert src/ src/config.json/", "is a file")
}

func TestWeightsGetTheNameThatTheirLoaderExpects(t *testing.T) {
	for weights, config := range map[string][2]string{
		"adapter_model.safetensors":           {"adapter_config.json", `{"r": 8}`},
		"diffusion_pytorch_model.safetensors": {"config.json", `{"_diffusers_version": "0.30.0"}`},
	} {
		s := harness.New(t)
		s.WriteModel("src/weights.zt", harness.Sample())
		s.Write("src/"+config[0], []byte(config[1]))
		s.Run("ztfs convert src out/; ztfs cat src .export/" + weights + " | cmp - out/" + weights)
		s.Run("ztfs cat src .export/model.safetensors | cmp - out/" + weights)
	}
}

func TestReshardingLeavesNoOutdatedShard(t *testing.T) {
	s := withFolder(harness.New(t))
	s.Run("mkdir out; ztfs convert src out/ --max-shard-size 8kB; ztfs diff src out")
	assert.Equal(t, []string{
		"config.json", "model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors", "model-00003-of-00003.safetensors",
		"model.safetensors.index.json", "tokenizer.json",
	}, namesIn(s, "out"))
	s.Run("echo mine >out/notes.txt; ztfs convert out out/ --max-shard-size 100kB --force")
	assert.Equal(t, []string{
		"config.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
		"model.safetensors.index.json", "notes.txt", "tokenizer.json",
	}, namesIn(s, "out"))
	s.Run("ztfs convert out out/ --force; cmp src/model.safetensors out/model.safetensors")
	assert.Equal(t, []string{"config.json", "model.safetensors", "notes.txt", "tokenizer.json"}, namesIn(s, "out"))
}

func TestSplitsOfAFile(t *testing.T) {
	s := withoutFUSE(t, "m.safetensors")
	s.Run("ztfs convert m.safetensors m.gguf --max-shard-size 100kB; ztfs diff m.safetensors m-00002-of-00002.gguf; test ! -e m.gguf")
	s.Fails(1, "ztfs convert m.safetensors m.gguf --max-shard-size 8kB", "m-00001-of-00002.gguf exists", "--force")
	s.Fails(2, "ztfs convert m.safetensors m.zt --max-shard-size 8kB", "without shards")
	s.Fails(1, "ztfs convert m.safetensors parts/ --partitions 2", "one sparse matrix")
	assert.False(t, s.Exists("parts"))
}

func TestPartitionsHoldTheMatrix(t *testing.T) {
	s := harness.New(t)
	s.Write("m.mtx", []byte("%%MatrixMarket matrix coordinate real general\n5 5 5\n1 1 1\n1 5 2\n3 2 3\n4 4 4\n5 3 5\n"))
	s.Run("ztfs convert m.mtx parts/ --partitions 4")
	assert.Equal(t, s.Run("ztfs cat m.mtx .dense/matrix.bin").Stdout, s.Run("ztfs cat parts .dense/matrix.bin").Stdout)
	assert.Equal(t, "2 4", s.Run("ztfs cat parts .rank/0-of-4/halo_nodes.bin | od -An -td8 | xargs echo -n").Stdout)
	s.Fails(1, "ztfs convert m.mtx more/ --partitions 6", "at most 5")
}

func TestStepsApplyToEveryReadingCommand(t *testing.T) {
	s := withSample(t, "m.safetensors")
	const steps = ` --include 'layer.*' --exclude '*.bias' --rename 's/^layer\.//'`
	assert.Equal(t, []string{"weight"}, tensorNames(s, "m.safetensors"+steps))
	s.Run("ztfs convert m.safetensors o.gguf" + steps + "; ztfs extract m.safetensors x" + steps + "; ztfs verify m.safetensors" + steps)
	s.Run("ztfs cat m.safetensors '.only/*.weight/layer.weight.bin' | cmp - x/weight.bin")
	s.Run("ztfs diff m.safetensors o.gguf --include '*weight' --rename 's/^layer.//'")
	s.Fails(1, "ztfs ls m.safetensors --include nothing", "matches no tensor")
	s.Fails(2, "ztfs meta set m.safetensors k v --include embed", "--include")
	s.Fails(2, "ztfs mount --rw m.safetensors mnt --include embed", "--output")
	s.Mount("m.safetensors"+steps, "mnt")
	s.Run("diff -r mnt x; test ! -e mnt/.staging")
}

func TestStepsAndFolderSurviveACrash(t *testing.T) {
	for _, prepare := range []string{"true", "mkdir out"} {
		s := withFolder(harness.NewWithFUSE(t))
		s.Run(prepare)
		daemon := s.Mount(`src --rename 's/^layer/l/' --output out/ --max-shard-size 100kB`, "mnt")
		s.Run("mv mnt/l.bias.bin mnt/b.bin; echo '{}' >mnt/__files__/config.json")
		s.Kill(daemon)
		s.Fails(1, "ztfs umount mnt", "ztfs commit")
		s.Run("cd src; ztfs commit ../out/")
		assert.Equal(t, []string{"embed", "l.weight", "b"}, tensorNames(s, "out/model.safetensors.index.json"))
		assert.Equal(t, "{}\n", string(s.Read("out/config.json")))
		assert.Len(t, namesIn(s, "out"), 5)
	}
}
