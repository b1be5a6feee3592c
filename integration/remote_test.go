package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/integration/internal/remotetest"
	"ztfs/internal/modeltest"
)

const (
	onHub = "hf://" + remotetest.Repository
	inS3  = "s3://" + remotetest.Bucket
)

// publish serves the files of the shell's folder "repo". $WEB is their web address.
func publish(s *harness.Shell) *remotetest.Server {
	files := map[string][]byte{}
	for name, content := range s.Tree("repo") {
		files[name] = []byte(content)
	}
	server := remotetest.New(s.T, files)
	s.Env = append(append(s.Env, server.Env()...), "WEB="+strings.TrimSuffix(server.Web(""), "/"))
	return server
}

// layers returns a model of count tensors of the given size.
func layers(count int, size int64) *model.Container {
	c := &model.Container{}
	for i := range count {
		c.Tensors = append(c.Tensors, modeltest.Random(fmt.Sprintf("layer.%d", i), convert.Float32, size/256, 64))
	}
	return c
}

func containerOf(tensors ...*model.Tensor) *model.Container {
	return &model.Container{Tensors: tensors}
}

func fetchedBy(s *harness.Shell, dir string) int64 {
	var status struct {
		Models []struct {
			Fetched *int64 `json:"fetched_bytes"`
		}
	}
	s.JSON("ztfs status --json "+dir, &status)
	require.NotNil(s.T, status.Models[0].Fetched)
	return *status.Models[0].Fetched
}

func TestEveryCommandReadsRemoteSources(t *testing.T) {
	s := withoutFUSE(t, "repo/model.safetensors")
	server := publish(s)
	for _, source := range []string{"$WEB/model.safetensors", onHub, inS3 + "/model.safetensors"} {
		for _, command := range []string{
			"ls %s", "cat %s .rank/1-of-2/.as/float16/embed.bin", "stats %s", "show %s layer.bias", "meta get %s format", "meta ls %s",
			"diff repo %s", "verify --json %s", "info %s | grep embed",
			"convert %s out.gguf >/dev/null; cat out.gguf; rm out.gguf", "extract %s out >/dev/null; cat out/*.bin; rm -r out",
		} {
			want := s.Run("ztfs " + fmt.Sprintf(command, "repo")).Stdout
			assert.True(t, want == s.Run("ztfs "+fmt.Sprintf(command, source+" --disk-cache-size 0")).Stdout, "%s of %s", command, source)
		}
	}
	assert.NoDirExists(t, server.Home()+"/ztfs")
}

func TestRemoteSourcesAreNeverWritten(t *testing.T) {
	s := withSample(t, "repo/model.safetensors")
	server := publish(s)
	s.Fails(1, "ztfs meta set "+onHub+" key value", "never writes", "--output")
	s.Fails(1, "ztfs extract repo "+inS3+"/new", "writes only local files")
	s.Fails(1, "ztfs mount --create "+inS3+"/new.safetensors mnt", "writes only local files")
	s.Fails(2, "ztfs mount repo mnt --output "+inS3+"/new.safetensors", "local path")
	assert.Contains(t, s.Run("ztfs mount --rw "+onHub+" mnt").Stderr, "mounted read-only")
	s.Daemon("mnt")
	s.Fails(1, "touch mnt/x.bin", "Read-only")
	for _, request := range server.Requests() {
		assert.Contains(t, []string{http.MethodGet, http.MethodHead}, request.Method)
	}
}

func TestRemoteFoldersShardsAndSplits(t *testing.T) {
	s := withoutFUSE(t, "m.safetensors")
	s.Run("ztfs convert m.safetensors repo/ --max-shard-size 9000; mkdir repo/gguf; ztfs convert m.safetensors repo/gguf/m.gguf --max-shard-size 9000")
	s.Write("repo/config.json", []byte(`{"model_type": "mine"}`))
	s.Write("repo/pytorch_model.bin", []byte("PK\x03\x04 the same again"))
	s.Write("repo/docs/a b.md", []byte("text"))
	server := publish(s)
	for i, source := range []string{onHub, inS3} {
		result := s.Run(fmt.Sprintf("ztfs convert %s out%d/", source, i))
		assert.Contains(t, result.Stderr, "pytorch_model.bin")
		assert.Equal(t, []string{"config.json", "docs/a b.md", "model.safetensors"}, namesIn(s, fmt.Sprint("out", i)))
		s.Run(fmt.Sprintf("ztfs diff repo out%d", i))
	}
	for _, request := range server.Requests() {
		assert.NotContains(t, []string{".bin", ".gguf"}, path.Ext(request.Path), "other copies are not fetched")
	}
	// The signature is good for the whole folder, and needed for each shard.
	s.Run("ztfs diff repo/model.safetensors.index.json '" + server.Signed("model.safetensors.index.json") + "'")
	for _, source := range []string{"$WEB/gguf/" + namesIn(s, "repo/gguf")[1], onHub + "/gguf", inS3 + "/gguf/"} {
		s.Run("ztfs diff repo/gguf " + source)
	}
	s.Fails(1, "ztfs ls $WEB/", "cannot list a folder")
}

func TestAnAddressSignedForOneFile(t *testing.T) {
	s := withSample(t, "repo/model.safetensors")
	server := publish(s)
	server.Fail(remotetest.Status(http.StatusForbidden).If(func(r *http.Request) bool { return path.Base(r.URL.Path) != "model.safetensors" }))
	source := "'" + server.Signed("model.safetensors") + "'"
	s.Run("ztfs info " + source + "; ztfs meta ls " + source + "; ztfs convert --dequant " + source + " out/")
	s.Mount(source, "mnt")
	s.Run("cp -r mnt/.export copy; ztfs diff repo copy/model.safetensors")
}

func TestADeniedConfigIsNotGuessed(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel("repo/model.safetensors", containerOf(
		modeltest.Random("l.weight", convert.Float8E4M3FN, 192, 192), modeltest.Random("l.weight_scale_inv", convert.Float32, 2, 2)))
	s.WriteModel("base.safetensors", containerOf(modeltest.Random("l.weight", convert.Float32, 4, 4)))
	s.WriteModel("repo/adapter.safetensors", containerOf(
		modeltest.Random("l.lora_A.weight", convert.Float32, 1, 4), modeltest.Random("l.lora_B.weight", convert.Float32, 4, 1)))
	publish(s).Fail(remotetest.Status(http.StatusForbidden).If(func(r *http.Request) bool { return path.Ext(r.URL.Path) == ".json" }))
	s.Fails(1, "ztfs convert $WEB/model.safetensors out.safetensors --dequant", "config.json", "whole folder")
	s.Fails(1, "ztfs convert base.safetensors out.safetensors --lora $WEB/adapter.safetensors", "adapter_config.json")
}

func TestAnUnversionedFileMustBeAllowed(t *testing.T) {
	s := withoutFUSE(t, "repo/model.safetensors")
	content := s.Read("repo/model.safetensors")
	publish(s).Fail(remotetest.Answer(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	s.Fails(1, "ztfs ls $WEB/model.safetensors", "neither an ETag nor a time", "--allow unversioned")
	s.Run("ztfs ls $WEB/model.safetensors --allow unversioned")
}

func TestARankOfAComputedTensorFetchesItsShare(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel("repo/model.safetensors", layers(1, 16<<20))
	server := publish(s)
	for _, view := range []string{".as/float16/.rank/0-of-8", ".as/float16/.as/float64/.rank/3-of-8"} {
		before := server.Sent()
		s.Run("ztfs cat --disk-cache-size 0 $WEB/model.safetensors " + view + "/layer.0.bin >got")
		s.Run("ztfs cat repo " + view + "/layer.0.bin | cmp - got")
		assert.InDelta(t, 2<<20, server.Sent()-before, 512<<10, view)
	}
}

func TestEditsAreNotPackedWithAChangedRemoteConfig(t *testing.T) {
	s := withSample(t, "base.safetensors")
	s.WriteModel("repo/adapter_model.safetensors", containerOf(
		modeltest.Random("layer.lora_A.weight", convert.Float32, 2, 32), modeltest.Random("layer.lora_B.weight", convert.Float32, 64, 2)))
	s.Write("repo/adapter_config.json", []byte(`{"peft_type": "LORA", "r": 2, "lora_alpha": 4}`))
	server := publish(s)
	daemon := s.Mount("base.safetensors --lora $WEB/adapter_model.safetensors --output out.safetensors", "mnt")
	s.Run(editBias)
	s.Kill(daemon)
	s.Try("ztfs umount mnt")
	server.Put("adapter_config.json", []byte(`{"peft_type": "LORA", "r": 2, "lora_alpha": 8}`))
	s.Fails(1, "ztfs commit out.safetensors", "has changed", "--allow changed-source")
}

func TestAnIndexTakesAFewRequests(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel("repo/m.safetensors", layers(100, 36<<10))
	s.Run("cd repo; for f in gguf zt tsar ftz; do ztfs convert m.safetensors m.$f; done; ztfs convert m.safetensors m1.zt --format zt1")
	server := publish(s)
	for _, name := range namesIn(s, "repo") {
		requests, sent := len(server.Requests()), server.Sent()
		assert.Equal(t, s.Run("ztfs ls repo/"+name).Stdout, s.Run("ztfs ls $WEB/"+name).Stdout)
		assert.LessOrEqual(t, len(server.Requests())-requests, 6, name)
		assert.Less(t, server.Sent()-sent, int64(200<<10), name)
		s.Run("ztfs diff repo/" + name + " $WEB/" + name)
	}
}

func TestStepsTakeRemoteSources(t *testing.T) {
	s := withoutFUSE(t, "repo/model.safetensors")
	s.Run("mkdir repo/other; ztfs convert repo/model.safetensors repo/other/m.gguf --dtype bfloat16 --allow overflow")
	s.WriteModel("repo/adapter/adapter_model.safetensors", &model.Container{Tensors: []*model.Tensor{
		modeltest.Random("base_model.model.layer.lora_A.weight", convert.Float32, 2, 32),
		modeltest.Random("base_model.model.layer.lora_B.weight", convert.Float32, 64, 2),
	}})
	s.Write("repo/adapter/adapter_config.json", []byte(`{"peft_type": "LORA", "r": 2, "lora_alpha": 6, "target_modules": ["layer"]}`))
	publish(s)
	for _, arguments := range []string{
		"@/model.safetensors --include 'layer.*' --exclude '*.bias' --rename s/layer/l/ --dtype f64",
		"@/other/m.gguf --dequant",
		"repo/model.safetensors --lora 0.5:@/adapter/adapter_model.safetensors",
		"@/model.safetensors --lora @/adapter/adapter_model.safetensors --blend 0.25:@/other/m.gguf",
	} {
		s.Run("ztfs convert --force " + strings.ReplaceAll(arguments, "@", "repo") + " want.safetensors")
		for _, root := range []string{"$WEB", onHub, inS3} {
			s.Run("ztfs convert --force " + strings.ReplaceAll(arguments, "@", root) + " got.safetensors; cmp want.safetensors got.safetensors")
		}
	}
}

func TestRemoteMountServesParallelReadersAndKeepsTheirBlocks(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	s.WriteModel("repo/model.safetensors", layers(8, 4<<20))
	server := publish(s)
	s.Run("ztfs extract repo want")
	const compare = "ls want/*.bin | xargs -n 1 basename | xargs -P 8 -I @ cmp want/@ mnt/@"

	s.Mount(onHub, "mnt")
	assert.Less(t, fetchedBy(s, "mnt"), int64(100<<10))
	s.Run("cmp want/layer.3.bin mnt/layer.3.bin")
	assert.InDelta(t, 4<<20, fetchedBy(s, "mnt"), 100<<10)
	s.Run(compare)
	assert.Equal(t, server.Sent(), fetchedBy(s, "mnt"))
	s.Run("ztfs umount mnt")

	s.Mount(onHub, "mnt")
	s.Run(compare)
	assert.Zero(t, fetchedBy(s, "mnt"))

	var cache struct {
		Bytes int64
		Files []struct{ Address string }
	}
	s.JSON("ztfs cache --json", &cache)
	assert.InDelta(t, 32<<20, cache.Bytes, 1<<20)
	assert.Equal(t, onHub+"/model.safetensors", cache.Files[0].Address)
	s.Run("ztfs cache clear; cmp repo/model.safetensors mnt/.export/model.safetensors; ztfs umount mnt; ztfs cache clear")
	s.JSON("ztfs cache --json", &cache)
	assert.Empty(t, cache.Files)
}

const editBias = "head -c 4 /dev/zero | dd of=mnt/layer.bias.bin conv=notrunc,fsync"

func TestEditsOfARemoteSourceOutliveACrashAndANewCommit(t *testing.T) {
	s := withSample(t, "repo/model.safetensors")
	server := publish(s)
	s.Mount("repo --output want.safetensors", "mnt")
	s.Run(editBias + "; ztfs umount mnt")

	daemon := s.Mount(onHub+" --output out.safetensors --disk-cache-size 0", "mnt")
	s.Run(editBias)
	s.Kill(daemon)
	s.Try("ztfs umount mnt")
	s.Kill(s.Mount("--resume "+onHub+" --output out.safetensors --disk-cache-size 0", "mnt"))
	s.Try("ztfs umount mnt")
	server.Put("model.safetensors", []byte("a new version"))
	s.Run("ztfs commit out.safetensors; cmp want.safetensors out.safetensors")
}

func TestEditsAreResumedWithNewSignatures(t *testing.T) {
	s := withSample(t, "repo/model.safetensors")
	server := publish(s)
	signed := func() string {
		server.ExpireURLs()
		return fmt.Sprintf("'%s' --blend '0.5:%[1]s' --output out.safetensors", server.Signed("model.safetensors"))
	}
	daemon := s.Mount(signed(), "mnt")
	s.Run(editBias)
	want := s.Read("mnt/layer.bias.bin")
	s.Kill(daemon)
	s.Try("ztfs umount mnt")
	s.Fails(1, "ztfs commit out.safetensors", "access is denied", "signed address")
	s.Fails(1, "ztfs mount --resume "+strings.Replace(signed(), "0.5:", "0.7:", 1)+" mnt", "were not made with --blend 0.7:")
	s.Mount("--resume "+signed(), "mnt")
	s.Run("ztfs umount mnt")
	assert.Equal(t, string(want), s.Run("ztfs cat out.safetensors layer.bias.bin").Stdout)
}

func TestEditsAreNotPackedOverAChangedRemoteFile(t *testing.T) {
	for name, arguments := range map[string]string{"source": "$WEB/model.safetensors", "blended": "repo --blend $WEB/model.safetensors"} {
		t.Run(name, func(t *testing.T) {
			s := withSample(t, "repo/model.safetensors")
			server := publish(s)
			daemon := s.Mount(arguments+" --output out.safetensors", "mnt")
			s.Run("head -c 4 /dev/zero | dd of=mnt/embed.bin conv=notrunc,fsync")
			s.Kill(daemon)
			s.Try("ztfs umount mnt")
			changed := s.Read("repo/model.safetensors")
			changed[len(changed)-1]++
			server.Put("model.safetensors", changed)
			s.Fails(1, "ztfs commit out.safetensors", "has changed", "--allow changed-source")
		})
	}
}

func TestSecretsOfRemoteSourcesAreNeitherShownNorStored(t *testing.T) {
	s := withSample(t, "repo/model.safetensors")
	server := publish(s)
	signed := strings.Replace(server.Signed("model.safetensors"), "//", "//me:"+remotetest.Secret+"@", 1)
	s.Env = append(s.Env, "SIGNED="+signed)
	var said []string
	run := func(script string) harness.Result {
		result := s.Try(script)
		said = append(said, result.Stdout, result.Stderr)
		return result
	}
	for _, source := range []string{"$SIGNED", onHub, inS3} {
		mounted := run("ztfs mount " + source + " mnt --blend=0.5:$SIGNED --output out.zt; " + editBias)
		require.Zero(t, mounted.Status, mounted.Stderr)
		daemon := s.Daemon("mnt")
		run("ztfs status; ztfs status --json; cat /proc/mounts mnt/*.json; ztfs cache")
		said = append(said, string(s.Read(fmt.Sprintf("/proc/%d/cmdline", daemon.Pid))))
		assert.Contains(t, said[len(said)-1], "/model.safetensors")
		for _, command := range []string{"ls --json", "info", "info --json", "verify", "meta get", "ls repo", "commit", "status", "umount", "pack", "ls --cache-size"} {
			run("ztfs " + command + " " + source)
		}
		server.Fail(remotetest.Answer(func(w http.ResponseWriter, r *http.Request) {
			remotetest.S3Error(w, http.StatusForbidden, "AccessDenied", r.URL.RawQuery+" "+r.Header.Get("Authorization"))
		}))
		assert.NotZero(t, run("ztfs cache clear; cat mnt/embed.bin >/dev/null").Status)
		assert.NotZero(t, run("ztfs ls "+source).Status)
		assert.NotZero(t, run("ztfs umount mnt").Status)
		server.Fail(nil)
		assert.Empty(t, s.Try("grep -r -D skip -l "+remotetest.Secret+" out.zt.staging $ZTFS_STATE_DIR $XDG_CACHE_HOME").Stdout)
		s.Run("ztfs discard out.zt")
	}
	assert.Contains(t, s.Log(), "access is denied")
	for _, text := range said {
		assert.NotContains(t, text, remotetest.Secret)
	}
}

func TestAWebPageInAModelsPlace(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	require.NoError(t, os.Mkdir(s.Path("repo"), 0o700))
	publish(s).Put("model.gguf", []byte("<!doctype html><title>Log in</title>"))
	s.Fails(1, "ztfs ls $WEB/model.gguf", "model.gguf", "web page", "the file itself")
}
