package integration

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/mmapio"
)

func oneValue(value float32) *model.Container {
	bits := math.Float32bits(value)
	data := mmapio.Bytes([]byte{byte(bits), byte(bits >> 8), byte(bits >> 16), byte(bits >> 24)})
	return &model.Container{Tensors: []*model.Tensor{model.NewTensor("w", convert.Float32, []int64{1}, data)}}
}

func withRun(s *harness.Shell) *harness.Shell {
	for step, value := range map[int]float32{2: 2, 10: float32(math.NaN()), 9: float32(math.NaN())} {
		s.WriteModel(fmt.Sprintf("run/checkpoint-%d/model.safetensors", step), oneValue(value))
		s.Write(fmt.Sprintf("run/checkpoint-%d/config.json", step), []byte("{}"))
	}
	s.WriteModel("run/quants/m-Q4.gguf", oneValue(4))
	s.WriteModel("run/quants/m-Q8.gguf", oneValue(8))
	s.Write("run/notes.txt", []byte("notes"))
	return s
}

type listedModels struct {
	Models []struct{ Path, Error, Format string }
}

func (l listedModels) paths() (paths []string) {
	for _, m := range l.Models {
		paths = append(paths, m.Path)
	}
	return paths
}

func TestCommandsGoThroughALibrary(t *testing.T) {
	s := withRun(harness.New(t))
	s.Fails(1, "ztfs stats --check run", "2 models failed; the first is run/checkpoint-9: NaN")
	s.Run("ztfs verify run; ztfs ls run; ztfs cat run .as/float64/quants/m-Q4.gguf/w.bin | od -An -tf8 | grep -w 4")
	s.Fails(1, "ztfs show run w", "several models")

	s.Run("truncate -s 20 run/checkpoint-9/model.safetensors; ln -s .. run/quants/up")
	assert.Regexp(t, `(?s)checkpoint-2 +safetensors.*checkpoint-9 .*cut off.*checkpoint-10 `, s.Run("ztfs info run").Stdout)
	for _, command := range []string{"info", "ls", "verify", "stats"} {
		var listed listedModels
		s.JSON("ztfs "+command+" --json run || true", &listed)
		require.Equal(t,
			[]string{"checkpoint-2", "checkpoint-9", "checkpoint-10", "quants/m-Q4.gguf", "quants/m-Q8.gguf"},
			listed.paths())
		assert.Empty(t, listed.Models[0].Error)
		assert.Contains(t, listed.Models[1].Error, "cut off")
	}
}

func TestAFoldersOwnModelIsInALibraryOnlyIfAsked(t *testing.T) {
	s := withRun(harness.New(t))
	s.Run("rm -r run/checkpoint-9 run/checkpoint-10; cp run/checkpoint-2/* run/")
	assert.NotContains(t, s.Run("ztfs ls run").Stdout, "checkpoint")
	var listed listedModels
	s.JSON("ztfs info --json --library run", &listed)
	assert.Equal(t, []string{"checkpoint-2", "model.safetensors", "quants/m-Q4.gguf", "quants/m-Q8.gguf"}, listed.paths())
	s.Run("ztfs convert --library run copy/; diff -r run copy")
}

func TestAMountedLibraryFollowsItsTrainer(t *testing.T) {
	s := withRun(harness.NewWithFUSE(t))
	s.Fails(1, "ztfs mount --rw run mnt", "mount that one")
	s.Mount("run", "mnt")
	assert.Equal(t, "checkpoint-2 checkpoint-9 checkpoint-10 notes.txt quants",
		strings.Join(strings.Fields(s.Run("ls -U mnt").Stdout), " "))
	s.Run("cmp mnt/notes.txt run/notes.txt; cmp mnt/checkpoint-2/.export/model.safetensors run/checkpoint-2/model.safetensors")
	s.Run("cmp mnt/.as/float16/checkpoint-2/w.bin mnt/checkpoint-2/.as/float16/w.bin; diff -r run mnt/.export")
	s.Fails(1, "cmp mnt/quants/m-Q*.gguf/w.bin >&2", "differ")
	s.Fails(1, "touch mnt/checkpoint-2/x", "Read-only")

	s.WriteModel("run/checkpoint-11/model-00001-of-00002.safetensors", oneValue(11))
	s.Await("the cause", func() bool { return s.Exists("mnt/checkpoint-11/__error__.txt") })
	assert.Contains(t, string(s.Read("mnt/checkpoint-11/__error__.txt")), "one shard of 2")
	assert.False(t, s.Exists("mnt/checkpoint-11/w.bin"))
	s.Fails(2, "ls mnt/.export/checkpoint-11", "Input/output error")
	s.WriteModel("run/checkpoint-11/model-00002-of-00002.safetensors", holdingTensors("v"))
	s.Await("the checkpoint", func() bool { return s.Exists("mnt/checkpoint-11/v.bin") })
	s.Run("ztfs umount mnt")
}

func TestALibraryKeepsAnOpenFileWhileItClosesOtherModels(t *testing.T) {
	s := harness.NewWithFUSE(t)
	for i := range 40 {
		s.WriteModel(fmt.Sprintf("many/m%d.safetensors", i), harness.Sample())
	}
	daemon := s.Mount("many", "mnt")
	s.Run("exec 5<mnt/m0.safetensors/embed.bin; cat mnt/*/layer.bias.bin >/dev/null; cmp - mnt/m9.safetensors/embed.bin <&5")
	open := s.Run(fmt.Sprintf("ls -l /proc/%d/fd | grep -c 'many/m'", daemon.Pid)).Stdout
	assert.Regexp(t, `^\d\n$|^1\d\n$`, open)
}

func TestAConvertedLibraryAppearsWholeOrNotAtAll(t *testing.T) {
	s := withRun(harness.New(t))
	s.Fails(1, "ztfs convert run one.gguf", "several models")
	s.Fails(1, "ztfs convert run run/copy/", "within the library")
	s.Run("cp run/quants/m-Q8.gguf sound; ln -s . run/loop; truncate -s 30 run/quants/m-Q8.gguf")
	s.Fails(1, "ztfs convert run out/half/ --dtype float16", "m-Q8.gguf")
	assert.Empty(t, s.Run("ls -A out").Stdout)
	s.Run("cp sound run/quants/m-Q8.gguf; ztfs convert run out/half/ --dtype float64")
	assert.Equal(t, "half\n", s.Run("ls -A out").Stdout)
	assert.Equal(t, s.Run("cd run; find . ! -type l | sort").Stdout, s.Run("cd out/half; find . | sort").Stdout)
	assert.Contains(t, s.Run("ztfs ls out/half/checkpoint-2").Stdout, "float64")
	s.Fails(1, "ztfs convert run out/half/ --force", "not empty")
}

func TestTheHubsCacheIsALibrary(t *testing.T) {
	s := harness.NewWithFUSE(t)
	for snapshot, value := range map[string]float32{"a--one/snapshots/c1": 1, "a--one/snapshots/c2": 2, "two/snapshots/c3": 3} {
		repository, commit, _ := strings.Cut(snapshot, "/snapshots/")
		s.WriteModel("hub/models--"+repository+"/blobs/"+commit+".safetensors", oneValue(value))
		s.Run(fmt.Sprintf("mkdir -p hub/models--%s; ln -s ../../blobs/%s.safetensors hub/models--%[1]s/model.safetensors",
			snapshot, commit))
	}
	s.Write("hub/models--a--one/refs/main", []byte("c2"))
	var listed listedModels
	s.JSON("ztfs ls --json hub", &listed)
	assert.Equal(t, []string{"a/one", "a/one@c1", "two"}, listed.paths())
	s.Mount("hub", "mnt")
	s.Run("od -An -tf4 mnt/a/one/w.bin | grep -w 2; od -An -tf4 mnt/a/one@c1/w.bin | grep -w 1; test ! -e mnt/a/none")
}

func TestAPatternMustMatchInSomeComponentOfAPipeline(t *testing.T) {
	s := harness.New(t)
	s.Write("pipe/model_index.json", []byte("{}"))
	s.WriteModel("pipe/unet/model.safetensors", holdingTensors("a", "b"))
	s.WriteModel("pipe/vae/model.safetensors", holdingTensors("c"))
	s.WriteModel("stray.safetensors", holdingTensors("text_encoder.x.lora_A.weight"))
	s.Run("ztfs convert pipe out/ --exclude b; ztfs diff pipe/vae out/vae; ! ztfs cat out unet/b.bin")
	s.Run("ztfs convert pipe blended/ --blend pipe")
	s.Fails(1, "ztfs convert pipe none/ --exclude d", "no tensor of any component")
	s.Fails(1, "ztfs convert pipe none/ --lora stray.safetensors", "no component of the pipeline")
}
