package integration

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
)

func TestUsedFolderKeepsWhatTheNewModelDoesNotBring(t *testing.T) {
	s := withFolder(harness.New(t))
	s.Run("ztfs convert src out/; cd out; echo 1 >generation_config.json; echo 2 >adapter_config.json; echo 3 >pytorch_model.bin")
	assert.Contains(t, s.Run("ztfs convert src/model.safetensors out/ --force").Stderr, "model.files/: adapter_config.json")
	assert.Equal(t, []string{
		"config.json", "generation_config.json", "model.files/adapter_config.json", "model.safetensors", "tokenizer.json",
	}, namesIn(s, "out"))

	s.Run("echo 4 >out/adapter_config.json; ztfs convert src out/ --force --format zt")
	assert.Equal(t, []string{
		"config.json", "model.files/adapter_config.json", "model.files/adapter_config.json.1",
		"model.files/generation_config.json", "model.zt", "tokenizer.json",
	}, namesIn(s, "out"))
}

func TestSourceInsideTheUsedFolderSurvives(t *testing.T) {
	s := withoutFUSE(t, "dir/tuned.gguf")
	s.Run("cp dir/tuned.gguf copy; ztfs convert dir/tuned.gguf dir/ --force; cmp copy dir/tuned.gguf")
	s.Run("cp dir/model.safetensors copy; ztfs convert dir/model.safetensors dir/ --force --format zt")
	s.Run("cmp copy dir/model.files/model.safetensors")
}

func TestDestNamedAsAShardLeavesItsSiblings(t *testing.T) {
	s := withoutFUSE(t, "m.safetensors")
	s.Run("ztfs convert m.safetensors out/ --max-shard-size 100kB")
	before := namesIn(s, "out")
	const convert = "ztfs convert m.safetensors out/model-00001-of-00002.safetensors --force --max-shard-size "
	s.Fails(1, convert+"1kB", "named as a shard")
	s.Run(convert + "5GB")
	assert.Equal(t, before, namesIn(s, "out"))
}

func TestLinkedFoldersAreNotWrittenThrough(t *testing.T) {
	s := withFolder(harness.New(t))
	s.Run("mkdir src/sub other out; echo new >src/sub/x; echo old >other/x; ln -s ../other out/sub; ln -s src link")
	s.Fails(1, "ztfs convert src out/ --force", "out/sub is a link")
	s.Fails(1, "ztfs convert src link/ --force --dtype float16", "link to the source")
	assert.Equal(t, "old\n", string(s.Read("other/x")))
}

func TestReplacingTheSourceByNameGuardsWhatIsNotShown(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.Fails(1, "echo signature >>m.gguf; ztfs convert m.gguf m.gguf --force", "--allow left-out")
	s.Run("ztfs convert m.gguf m.gguf --force --allow left-out")
}

func TestExtractMovesEarlierTensorsAside(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.Run("ztfs extract m.gguf deep/x; ztfs extract m.gguf deep/x --force --include embed; ztfs pack deep/x one.gguf")
	assert.Equal(t, []string{"embed"}, tensorNames(s, "one.gguf"))
	assert.True(t, s.Exists("deep/x/model.files/layer.bias.bin"))

	withFolder(s).Run("mkdir deep/x/__files__; echo old >deep/x/__files__/chat_template.jinja; ztfs extract src deep/x --force")
	assert.Equal(t, []string{"config.json", "tokenizer.json"}, namesIn(s, "deep/x/__files__"))
}

func TestRemovedFileIsNotLeftInTheFolder(t *testing.T) {
	for dest, kept := range map[string]bool{"src": false, "copy": true} {
		s := withFolder(harness.NewWithFUSE(t))
		s.Run("echo private >src/notes; cp -r src copy")
		s.Mount("src --force --output "+dest+"/", "mnt")
		s.Run("rm mnt/__files__/notes; ztfs umount mnt; test ! -e " + dest + "/notes")
		assert.Equal(t, kept, s.Exists(dest+"/model.files/notes"))
	}
}

func TestAnotherOutputHasItsOwnFormat(t *testing.T) {
	s := withSample(t, "m.safetensors")
	for dest, file := range map[string]string{"a.safetensors": "a.safetensors", "b/": "b/model.zt"} {
		s.Mount("m.safetensors --output out/ --format zt", "mnt")
		s.Run("ztfs umount mnt --output " + dest)
		assert.Equal(t, strings.HasSuffix(file, ".zt"), strings.Contains(string(s.Read(file)[:8]), "ZT"), file)
	}
}

func TestResumedChangesFollowTheirNewOutput(t *testing.T) {
	s := withSample(t, "m.safetensors")
	source := s.Read("m.safetensors")
	for _, round := range [][2]string{{"--rw", "printf edit 1<>mnt/embed.bin"}, {"--resume --output out.zt", "rm mnt/layer.bias.bin"}} {
		daemon := s.Mount("m.safetensors "+round[0], "mnt")
		s.Run(round[1])
		require.NoError(t, daemon.Signal(syscall.SIGTERM))
		s.AwaitExit(daemon)
	}
	s.Run("ztfs commit m.safetensors; ztfs commit out.zt")
	assert.Equal(t, source, s.Read("m.safetensors"))
	assert.Equal(t, []string{"embed", "layer.weight"}, tensorNames(s, "out.zt"))
	assert.Equal(t, "edit", s.Run("ztfs cat out.zt embed.bin").Stdout[:4])
}

func TestOverwriteAtEqualSizeAndTimeIsNoticed(t *testing.T) {
	s := withSample(t, "m.safetensors")
	const overwrite = "cp -p m.safetensors was; printf other | dd of=m.safetensors bs=1 seek=%d conv=notrunc; touch -r was m.safetensors"
	s.Mount("--rw m.safetensors", "mnt")
	s.Run("chmod 600 m.safetensors; ln m.safetensors second; rm second; touch -a m.safetensors")
	s.Run("printf edit 1<>mnt/embed.bin; ztfs umount mnt")

	s.Mount("--rw m.safetensors", "mnt")
	s.Run("printf more 1<>mnt/embed.bin; " + fmt.Sprintf(overwrite, 100_001))
	s.Fails(1, "ztfs umount mnt", "has changed")
	s.Run("ztfs umount --discard mnt")

	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Run("printf more 1<>mnt/embed.bin")
	require.NoError(t, daemon.Signal(syscall.SIGTERM))
	s.AwaitExit(daemon)
	s.Fails(1, fmt.Sprintf(overwrite, 1000)+"; ztfs commit m.safetensors", "has changed")
}

func TestAllowIsRememberedWithTheChanges(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Fails(2, "ztfs mount --allow everything m.safetensors mnt", "changed-source")
	daemon := s.Mount("--rw --allow overflow,empty m.safetensors", "mnt")
	s.Fails(1, "rm mnt/*.bin; ztfs commit mnt", "is a mount", "ztfs umount")
	require.NoError(t, daemon.Signal(syscall.SIGTERM))
	s.AwaitExit(daemon)
	s.Run("ztfs commit m.safetensors")
	assert.Empty(t, tensorNames(s, "m.safetensors"))
}

func TestCommitOfAMountPointSaysWhereTheChangesAre(t *testing.T) {
	s := withSample(t, "m.safetensors")
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Run("printf more 1<>mnt/embed.bin")
	s.Fails(1, "ztfs commit mnt/.staging", "lies in a mount", "ztfs umount")
	require.NoError(t, daemon.Signal(syscall.SIGTERM))
	s.AwaitExit(daemon)
	s.Fails(1, "ztfs commit mnt", "no longer mounted", "m.safetensors")
	s.Fails(1, "ztfs discard mnt", "no longer mounted", "m.safetensors")
	s.Run("ztfs commit m.safetensors && ztfs commit mnt")
}

func TestALibraryDoesNotReplaceTheWorkingDirectory(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run("mkdir -p run/a run/b out && cp m.safetensors run/a/ && cp m.safetensors run/b/")
	s.Fails(1, "cd out && ztfs convert ../run ./", "working directory", "out/models/")
	s.Run("cd out && ztfs convert ../run models/ && ztfs diff ../m.safetensors models/b")
}

func TestPatchNeedsRoomForTheHolesThatItFills(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can mount a small disk")
	}
	s := harness.NewWithFUSE(t)
	s.Run("mkdir disk; mount -t tmpfs -o size=5m none disk")
	t.Cleanup(func() { s.Run("umount -l disk") })
	header := fmt.Sprintf(`{"t":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]}}`, 2*mib)
	forged{head: sized(header), hole: 2 * mib}.write(s, "disk/m.safetensors")
	before := s.Read("disk/m.safetensors")
	s.Mount("--rw --in-place disk/m.safetensors", "mnt")
	s.Fails(1, "yes | head -c 2M 1<>mnt/t.bin; ztfs umount mnt", "no space")
	s.Run("ztfs umount --discard mnt")
	assert.Equal(t, before, s.Read("disk/m.safetensors"))
}
