package integration

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
	"ztfs/integration/internal/remotetest"
)

const (
	sharded   = " --max-shard-size 70000"
	indexFile = "model.safetensors.index.json"
)

// destination is the folder $OUT, on disk or in S3. The shell's folder "repo" has a model of eight shards' worth.
type destination struct {
	*harness.Shell
	server *remotetest.Server
	files  func() map[string]string
	put    func(name, content string)
}

func newDestination(t *testing.T, isBucket bool, tensorSize int64) *destination {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel("repo/model.safetensors", layers(8, tensorSize))
	s.Write("repo/config.json", []byte(`{"name": "new"}`))
	s.Write("repo/docs/a b.md", []byte("text"))
	d := &destination{Shell: s, server: publish(s)}
	if isBucket {
		s.Env = append(s.Env, "OUT="+inS3+"/out/")
		d.files = func() map[string]string { return d.server.Files("out/") }
		d.put = func(name, content string) { d.server.Put("out/"+name, []byte(content)) }
	} else {
		s.Env = append(s.Env, "OUT=out/")
		require.NoError(t, os.Mkdir(s.Path("out"), 0o700))
		d.files = func() map[string]string { return s.Tree("out") }
		d.put = func(name, content string) { s.Write("out/"+name, []byte(content)) }
	}
	return d
}

func eachDestination(t *testing.T, test func(d *destination)) {
	t.Parallel()
	for name, isBucket := range map[string]bool{"disk": false, "s3": true} {
		t.Run(name, func(t *testing.T) { test(newDestination(t, isBucket, 64<<10)) })
	}
}

func (d *destination) names() []string { return slices.Sorted(maps.Keys(d.files())) }

// requireSame compares $OUT with what one local convert writes.
func (d *destination) requireSame(file, flags string) {
	d.T.Helper()
	d.Run("rm -rf want; mkdir want; ztfs convert repo want/" + file + flags)
	want := d.Tree("want")
	require.Equal(d.T, slices.Sorted(maps.Keys(want)), d.names())
	require.True(d.T, maps.Equal(want, d.files()), "the bytes differ")
}

func TestSharesAndResumeGiveWhatOneConvertDoes(t *testing.T) {
	for _, file := range []string{"", "m.gguf"} {
		t.Run("DEST/"+file, func(t *testing.T) {
			eachDestination(t, func(d *destination) {
				flags := " --dtype f64 --max-shard-size 140000"
				convert := "ztfs convert repo ${OUT}" + file + flags
				d.Run("printf '%s\\n' 0 0 1 3 | xargs -P 4 -I @ " + convert + " --share @-of-4")
				for _, name := range d.names() {
					assert.Contains(d.T, name, "-of-00008", "a share writes only shards")
					assert.NotEqual(d.T, "m-00001-of-00008.gguf", name)
				}
				kept := len(d.names())
				assert.Contains(d.T, d.Run(convert+" --resume").Stdout, fmt.Sprintf("%d kept", kept))
				d.requireSame(file, flags)
			})
		})
	}
}

func TestAShardCountsOnlyForItsOwnJob(t *testing.T) {
	eachDestination(t, func(d *destination) {
		const convert = "ztfs convert repo $OUT" + sharded
		d.Run(convert + " --share 0-of-2 --rename s/layer/other/")
		d.Fails(1, convert+" --share 1-of-2", "other steps", "--force")
		d.Run(convert + " --resume --share 0-of-2")

		changed := d.Read("repo/model.safetensors")
		changed[len(changed)-8*64<<10]++
		d.Write("repo/model.safetensors", changed)
		assert.Contains(d.T, d.Run(convert+" --resume").Stdout, "0 kept")
		d.requireSame("", sharded)
		d.Fails(1, convert+" --resume --dtype f64", "already holds", "--force")
	})
}

func TestNothingIsReplacedWithoutForce(t *testing.T) {
	eachDestination(t, func(d *destination) {
		const convert = "ztfs convert repo $OUT" + sharded
		d.Run(convert + " --share 0-of-2")
		d.put("model-00001-of-00008.safetensors", "mine")
		before := d.files()
		for _, flags := range []string{" --resume", " --share 0-of-2", " --share 1-of-2"} {
			d.Fails(1, convert+flags, "model-00001-of-00008", "--force")
		}
		d.Fails(1, convert, "--force")
		require.True(d.T, maps.Equal(before, d.files()))
		d.Run(convert + " --resume --force")
		d.requireSame("", sharded)
	})
}

func TestForceLeavesNoMixedModel(t *testing.T) {
	eachDestination(t, func(d *destination) {
		const convert = "ztfs convert repo $OUT" + sharded
		d.Run(convert + " --resume --rename s/layer/old/")
		d.put("generation_config.json", "{}")
		d.put("pytorch_model.bin", "old")
		d.put("notes.txt", "mine")
		d.Run(convert + " --force --share 3-of-4")
		assert.Equal(d.T, []string{
			"generation_config.json", "model-00007-of-00008.safetensors", "model-00008-of-00008.safetensors",
			"notes.txt",
		}, d.names())
		assert.Contains(d.T, d.Run(convert+" --force --resume").Stderr, "generation_config.json")
		assert.Equal(d.T, "{}", d.files()["model.files/generation_config.json"])
		assert.Equal(d.T, "mine", d.files()["notes.txt"])
		d.Run("ztfs cat repo layer.0.bin >want.bin; ztfs cat $OUT layer.0.bin | cmp - want.bin")
		d.Fails(1, "ztfs convert $OUT $OUT --force --resume --max-shard-size 200000", "source's own")
	})
}

func TestAShareFetchesOnlyItsShards(t *testing.T) {
	d := newDestination(t, true, 2<<20)
	for flags, shardSize := range map[string]string{"": "2MiB", "--dtype f64": "4MiB"} {
		before := d.server.Sent()
		d.Run("ztfs convert " + inS3 + "/model.safetensors $OUT --force --share 1-of-4 --max-shard-size " +
			shardSize + " " + flags)
		assert.InDelta(t, 4<<20, d.server.Sent()-before, 200<<10, flags)
	}
	assert.NoDirExists(t, d.server.Home()+"/ztfs", "nothing is kept on disk")
	d.Fails(2, "ztfs convert repo $OUT --share 1-of-4", "--max-shard-size")
	d.Fails(2, "ztfs convert repo $OUT --share 4-of-4"+sharded, "count from 0")
}

func TestDamagedShardsAreNotLeftToBeResumed(t *testing.T) {
	eachDestination(t, func(d *destination) {
		damaged := d.Read("repo/model.safetensors")
		damaged[len(damaged)/2] ^= 1
		d.server.Fail(remotetest.Answer(func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(damaged))
		}).If(func(r *http.Request) bool { return r.Host == d.server.StorageHost() }))
		d.Fails(1, "ztfs convert "+onHub+"/model.safetensors $OUT --resume"+sharded, "digest")
		require.Empty(d.T, d.files())
	})
}

func isPart(r *http.Request) bool { return r.URL.Query().Has("partNumber") }

func isComplete(r *http.Request) bool {
	return r.Method == http.MethodPost && r.URL.Query().Has("uploadId")
}

func TestAnUploadIsRetriedByPart(t *testing.T) {
	d := newDestination(t, true, 2<<20)
	lostAnswer := remotetest.HangUp().After(0)
	for _, c := range []struct {
		file  string
		fault remotetest.Fault
	}{
		{"m.safetensors", remotetest.Status(http.StatusServiceUnavailable).Times(1).If(isPart)},
		{"m.gguf", remotetest.HangUp().Times(2).If(isPart)},
		{"m.zt", lostAnswer.Times(1).If(isComplete)},
	} {
		d.server.Fail(c.fault)
		d.Run("ztfs convert repo/model.safetensors " + c.file + "; ztfs convert repo/model.safetensors ${OUT}" + c.file)
		require.True(t, string(d.Read(c.file)) == d.files()[c.file], c.file)
		d.Fails(1, "ztfs convert repo/model.safetensors ${OUT}"+c.file, "already holds", "--force")
	}
	assert.Len(t, slices.DeleteFunc(d.server.Requests(), func(r remotetest.Request) bool {
		return !strings.Contains(r.Query, "partNumber")
	}), 3*4+3)
}

func TestAFailedUploadIsAbortedAndExplained(t *testing.T) {
	d := newDestination(t, true, 2<<20)
	d.Env = append(d.Env, "ZTFS_NETWORK_TIMEOUT=2s")
	const convert = "ztfs convert repo/model.safetensors ${OUT}m.safetensors"
	d.put("m.safetensors", "old")
	requireUntouched := func() {
		require.Zero(t, d.server.Uploads())
		require.Equal(t, map[string]string{"m.safetensors": "old"}, d.files())
	}
	d.server.Fail(remotetest.Status(http.StatusForbidden).If(isPart))
	d.Fails(1, convert+" --force", "m.safetensors", "the write is refused", "s3:PutObject")
	requireUntouched()
	d.server.Fail(remotetest.HangUp().If(isPart))
	d.Fails(75, convert+" --force", "check the address and the network")
	requireUntouched()
	d.Fails(1, "ztfs convert repo s3://absent/out/", "no such bucket", "make the bucket")
	d.Fails(1, "ztfs convert repo "+onHub+"/m.gguf", "not to hf://")

	d.server.Fail(func(w http.ResponseWriter, r *http.Request, sound http.Handler) {
		if isComplete(r) {
			d.put("late.gguf", "theirs")
		}
		sound.ServeHTTP(w, r)
	})
	d.Fails(1, "ztfs convert repo/model.safetensors ${OUT}late.gguf", "meanwhile", "--force")
	require.Equal(t, "theirs", d.files()["late.gguf"])
	require.Zero(t, d.server.Uploads())
}

func TestAnInterruptedUploadIsResumed(t *testing.T) {
	d := newDestination(t, true, 2<<20)
	const flags = " --max-shard-size 6MiB"
	var stalled atomic.Bool
	d.server.Fail(remotetest.Answer(func(_ http.ResponseWriter, r *http.Request) {
		stalled.Store(true)
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice that the client has gone.
		<-r.Context().Done()
	}).If(func(r *http.Request) bool { return isPart(r) && strings.Contains(path.Base(r.URL.Path), "-00002-") }))
	start := func(more string) *exec.Cmd {
		stalled.Store(false)
		command := stall(d.Shell, d.server, "ztfs convert repo $OUT"+flags+more)
		d.Await("the other shards are finished", func() bool { return stalled.Load() && len(d.files()) == 2 })
		return command
	}
	interrupt(d.Shell, start(""))
	require.Zero(t, d.server.Uploads())

	killed := start(" --resume")
	require.NoError(t, killed.Process.Kill())
	require.Error(t, killed.Wait())
	require.Equal(t, 1, d.server.Uploads())
	require.NotContains(t, d.files(), indexFile)

	d.server.Fail(nil)
	d.Fails(1, "ztfs convert repo $OUT"+flags, "--resume")
	assert.Contains(t, d.Run("ztfs convert repo $OUT --resume"+flags).Stdout, "2 kept")
	d.requireSame("", flags)
	require.Zero(t, d.server.Uploads())
}
