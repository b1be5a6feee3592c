package integration

import (
	"encoding/hex"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"ztfs/integration/internal/harness"
)

func tensorNames(s *harness.Shell, source string) (names []string) {
	var listing struct{ Tensors []struct{ Name string } }
	s.JSON("ztfs ls --json "+source, &listing)
	for _, t := range listing.Tensors {
		names = append(names, t.Name)
	}
	return names
}

func TestUmountListsEveryProblemAndStaysMounted(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run("cp m.safetensors original")
	s.Mount("--rw m.safetensors", "mnt")
	s.Run("cd mnt; echo >>embed.bin; echo x >orphan.bin; cp layer.bias.json ghost.json; touch notes.txt .hidden x.swp; sed -i s/layer.weight/w/ layer.weight.json")
	s.Fails(1, "ztfs umount mnt", "embed.bin: its size is 262145", "orphan.bin has no sidecar", "ghost.json has no data", "notes.txt", "mv its files", "stays mounted")
	assert.True(t, s.Mounted("mnt"))
	s.Run("ztfs umount --discard mnt; cmp m.safetensors original")
	assert.False(t, s.Exists("m.safetensors.staging"))
}

func TestRemovingEveryTensorMustBeAllowed(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--rw m.safetensors", "mnt")
	s.Fails(1, "rm -r mnt/*; ztfs umount --force mnt", "--allow empty")
	s.Run("ztfs umount --allow empty mnt")
	assert.Empty(t, tensorNames(s, "m.safetensors"))
}

func TestPackKeepsModeOwnerAndSymlink(t *testing.T) {
	s := withSample(t, "store/m.safetensors")
	s.Run("chmod 640 store/m.safetensors; ln -s store/m.safetensors link")
	if os.Geteuid() == 0 {
		s.Run("chown 12:34 store/m.safetensors")
	}
	const describe = "stat -c '%N %a %u %g' link store/m.safetensors"
	before := s.Run(describe)
	s.Mount("link", "mnt")
	s.Run("head -c 256 /dev/zero >mnt/.staging/layer.bias.bin")
	assert.Equal(t, "700\n", s.Run("stat -c %a store/m.safetensors.staging").Stdout)
	assert.Contains(t, s.Run("ztfs umount mnt").Stderr, "taken to be float32 of shape [64]")
	assert.Equal(t, before, s.Run(describe))
	assert.Equal(t, string(make([]byte, 256)), s.Unpacked("link")["layer.bias.bin"])
}

func TestOutputLeavesTheSourceAlone(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run("cp m.safetensors original")
	s.Mount("m.safetensors --output unedited.tsar", "mnt")
	s.Run("ztfs umount mnt; ztfs diff m.safetensors unedited.tsar")
	s.Mount("m.safetensors --output edited.gguf --dtype f16 --allow overflow", "mnt")
	s.Run("rm mnt/embed.bin; ztfs umount mnt; cmp m.safetensors original")
	assert.Regexp(t, `layer.weight +float16 .*\nlayer.bias +float32`, s.Run("ztfs ls edited.gguf").Stdout, "GGUF's vectors stay wide")
}

func TestAPackWidensWhatLlamaCppNeedsWide(t *testing.T) {
	s := withSample(t, "m.gguf")
	s.Run("ztfs meta set m.gguf general.architecture llama")
	s.Mount("m.gguf", "from")
	s.Mount("--create new.gguf", "to")
	s.Run("cp -r from/.as/float16/. to/; ztfs umount to")
	listed := s.Run("ztfs ls new.gguf").Stdout
	assert.Regexp(t, `layer.weight +float16 `, listed)
	assert.Regexp(t, `layer.bias +float32 `, listed)

	s.Mount("--rw new.gguf", "to")
	s.Run("cp from/.as/bfloat16/layer.bias.* to/; ztfs umount to")
	assert.Regexp(t, `layer.bias +float32 `, s.Run("ztfs ls new.gguf").Stdout, "in a pack over the source too")
}

func TestSecondWriterIsRefused(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--rw m.safetensors", "first")
	s.Mount("--rw m.safetensors", "second")
	s.Run("rm first/embed.bin; cat second/embed.bin")
	s.Fails(1, "rm second/layer.bias.bin", "busy")
	s.Fails(1, "ztfs mount --rw m.safetensors third", "pending changes in the mount at "+s.Path("first"))
	s.Fails(1, "ztfs meta set m.safetensors key value", "pending changes")
	s.Fails(1, "ztfs commit m.safetensors", "pending changes in the mount")
	assert.Contains(t, s.Run("ztfs mount m.safetensors third; ztfs umount third").Stderr, "mounted read-only")
	assert.Contains(t, s.Run("ztfs ls m.safetensors").Stderr, "pending changes")

	// The second mount goes on showing the old model, so its changes must not be packed over the new one.
	s.Run("ztfs umount first; rm second/layer.bias.bin")
	s.Fails(1, "ztfs umount second", "has changed since it was mounted", "--output")
	s.Run("ztfs umount second --output other.safetensors")
	assert.Equal(t, []string{"layer.weight", "layer.bias"}, tensorNames(s, "m.safetensors"))
	assert.Equal(t, []string{"embed", "layer.weight"}, tensorNames(s, "other.safetensors"))
}

func TestCacheBlobIsMountedReadOnly(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run(fmt.Sprintf("mkdir blobs snapshot; mv m.safetensors blobs/%064x; ln -s ../blobs/%064[1]x snapshot/model.safetensors", 7))
	assert.Regexp(t, "read-only: .*Hugging Face.*--output", s.Run("ztfs mount --rw snapshot mnt").Stderr)
	s.Fails(1, "rm mnt/embed.bin", "Read-only")
	s.Run("ztfs umount mnt")
	s.Fails(1, "ztfs meta set snapshot key value", "Hugging Face")
}

// writeSharded saves the sample model as a folder of three shards, with a config.json.
func writeSharded(s *harness.Shell, dir string) {
	index := `{"weight_map": {`
	for i, tensor := range harness.Sample().Tensors {
		shard := harness.Sample()
		shard.Tensors = shard.Tensors[i : i+1]
		name := fmt.Sprintf("model-%05d-of-00003.safetensors", i+1)
		s.WriteModel(dir+"/"+name, shard)
		index += fmt.Sprintf("%q: %q,", tensor.Name, name)
	}
	s.Write(dir+"/model.safetensors.index.json", []byte(index[:len(index)-1]+"}}"))
	s.Write(dir+"/config.json", []byte("{}"))
}

func TestFolderRewritesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	writeSharded(s, "model")
	const describe = "stat -c '%i %y' model/model-0000[12]*"
	before := s.Run(describe)
	s.Mount("model", "mnt")
	s.Run("cd mnt/.staging; head -c 256 /dev/zero >layer.bias.bin; echo '[]' >__files__/config.json; echo hello >__files__/README.md")
	want := s.Tree("mnt")
	require.Equal(t, "[]\n", want["__files__/config.json"])
	s.Fails(1, "ztfs mount --rw model/model.safetensors.index.json other", "pending changes")

	s.Run("ztfs umount mnt")
	assert.Equal(t, want, s.Unpacked("model"))
	assert.Equal(t, before, s.Run(describe))
	assert.Len(t, s.Tree("model"), 6)
}

func TestPlainUmountPacksAndCommandsWaitForIt(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--rw m.safetensors", "mnt")
	assert.Contains(t, s.Run("rm mnt/embed.bin; "+plainUmount("mnt")+"; ztfs status mnt").Stdout, "the last pack succeeded")
	assert.Equal(t, []string{"layer.weight", "layer.bias"}, tensorNames(s, "m.safetensors"))

	s.Mount("--rw m.safetensors", "mnt")
	s.Run("touch mnt/stray; " + plainUmount("mnt"))
	assert.Regexp(t, `(?s)left behind.*changed: stray.*the last pack failed.*stray is not NAME.bin`, s.Run("ztfs status mnt").Stdout)
	assert.Contains(t, s.Run("ztfs status").Stdout, "changed: stray")
}

func TestStatusTellsOfThePackThatItWaitedFor(t *testing.T) {
	s := withSample(t, "m.safetensors")
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Run("rm mnt/embed.bin")
	require.NoError(t, daemon.Signal(syscall.SIGSTOP))
	status := s.Run(fmt.Sprintf("%s; (sleep 0.5; kill -CONT %d) & ztfs status m.safetensors", lazyUnmount("mnt"), daemon.Pid))
	assert.Contains(t, status.Stdout, "the last pack succeeded")
}

// lazyUnmount asks the daemon nothing.
func lazyUnmount(dir string) string {
	if os.Geteuid() == 0 {
		return "umount --no-canonicalize --internal-only --lazy $PWD/" + dir
	}
	return "fusermount3 -uz " + dir
}

func plainUmount(dir string) string {
	if os.Geteuid() == 0 {
		return "umount " + dir
	}
	return "fusermount3 -u " + dir
}

func TestEmptyContainerDoesNotReplaceAModelUnasked(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--create --force m.safetensors", "mnt")
	s.Fails(1, "ztfs umount mnt", "without tensors", "--allow empty")
	s.Run(plainUmount("mnt"))
	assert.Len(t, tensorNames(s, "m.safetensors"), 3)
}

func TestPackKeepsTheACL(t *testing.T) {
	s := withoutFUSE(t, "m.safetensors")
	// The owner and user 1234 may read and write; the group and others may not.
	acl, err := hex.DecodeString("02000000" + "01000600ffffffff" + "02000600d2040000" + "04000000ffffffff" + "10000600ffffffff" + "20000000ffffffff")
	require.NoError(t, err)
	if err := unix.Setxattr(s.Path("m.safetensors"), "system.posix_acl_access", acl, 0); err != nil {
		t.Skip("this filesystem has no ACLs: ", err)
	}
	s.Run("ztfs meta set m.safetensors key value")
	kept := make([]byte, len(acl))
	_, err = unix.Getxattr(s.Path("m.safetensors"), "system.posix_acl_access", kept)
	require.NoError(t, err)
	assert.Equal(t, acl, kept)
}

func TestCopyingATensorOverItselfRewritesNothing(t *testing.T) {
	for _, name := range []string{"m.safetensors", "m.gguf", "m.zt", "m.tsar"} {
		t.Run(name, func(t *testing.T) {
			s := withSample(t, name)
			before := s.Run("ztfs extract " + name + " x > /dev/null; stat -c '%i %y' " + name).Stdout
			for _, copying := range []string{"cp x/embed.bin mnt/", "cp x/* mnt/.staging/", "rm mnt/embed.*; cp x/embed.* mnt/"} {
				s.Mount("--rw "+name, "mnt")
				assert.Contains(t, s.Run(copying+"; ztfs umount mnt").Stdout, "nothing changed", copying)
			}
			assert.Equal(t, before, s.Run("stat -c '%i %y' "+name).Stdout)

			s.Mount("--rw "+name, "mnt")
			report := s.Run("printf edit | dd of=x/embed.bin bs=1 seek=262140; cp x/* mnt/; ztfs umount mnt").Stdout
			assert.Contains(t, report, "0 added, 1 replaced")
		})
	}
}
