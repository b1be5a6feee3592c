package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
)

const someEdits = "cd mnt; printf abcd | dd of=embed.bin bs=1 seek=9 conv=notrunc; mv layer.bias.bin bias.bin; mv layer.bias.json bias.json; sed -i s/layer.bias/bias/ bias.json"

func TestShutdownKeepsChangesAndPacksNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			s := withSample(t, "old/m.safetensors")
			s.Run("cp old/m.safetensors original")
			daemon := s.Mount("--rw old/m.safetensors", "mnt")
			s.Run(someEdits)
			want := s.Tree("mnt")
			require.NoError(t, daemon.Signal(signal))
			s.AwaitExit(daemon)
			if signal == syscall.SIGKILL {
				s.Fails(1, "ztfs umount mnt", "left behind")
			}
			require.False(t, s.Mounted("mnt"))

			s.Run("mv old new; cmp new/m.safetensors original")
			s.Fails(1, "ztfs mount new/m.safetensors mnt", "ztfs commit", "--resume", "ztfs discard", "--ro")
			s.Mount("--resume new/m.safetensors", "mnt")
			require.Equal(t, want, s.Tree("mnt"))
			s.Run("ztfs umount mnt")
			assert.Equal(t, want, s.Unpacked("new/m.safetensors"))
		})
	}
}

func TestCommitRemembersTheSourceAndTheFlags(t *testing.T) {
	s := withSample(t, "m.safetensors")
	daemon := s.Mount("m.safetensors --output out.bin --format zt --compress zstd", "mnt")
	s.Run(someEdits)
	want := s.Tree("mnt")
	s.Kill(daemon)
	s.Fails(1, "ztfs umount mnt", "out.bin has pending changes")
	s.Run("ztfs commit out.bin")
	assert.Equal(t, want, s.Unpacked("out.bin"))
	assert.Contains(t, s.Run("ztfs ls out.bin").Stdout, "zstd")
	assert.Contains(t, s.Run("ztfs commit out.bin").Stderr, "no pending changes")
}

func TestLeftoversOfAChangedSource(t *testing.T) {
	s := withSample(t, "m.safetensors")
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Run(someEdits)
	want := s.Tree("mnt")
	s.Kill(daemon)
	s.Run("touch -d tomorrow m.safetensors")
	s.Fails(1, "ztfs commit m.safetensors", "has changed", "--output")
	s.Fails(1, "ztfs commit m.safetensors --output out.safetensors --force", "embed.bin", "--allow changed-source")
	s.Run("cp -a m.safetensors.staging saved; ztfs commit m.safetensors --output out.safetensors --allow changed-source")
	assert.Equal(t, want, s.Unpacked("out.safetensors"))

	s.Run("mv saved m.safetensors.staging; rm m.safetensors; ztfs discard m.safetensors")
	assert.False(t, s.Exists("m.safetensors.staging"))
}

func TestAbortedConnectionPacksNothing(t *testing.T) {
	s := withSample(t, "m.safetensors")
	needRoot(t)
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Try("cp m.safetensors original; exec 7<>mnt/embed.bin; printf half >&7; umount -f mnt")
	s.AwaitExit(daemon)
	s.Run("cmp m.safetensors original")
	assert.Contains(t, s.Run("ztfs status m.safetensors").Stdout, "changed: embed.bin")
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this needs root")
	}
}

func TestKillWhileWritingKeepsWhatWasSynced(t *testing.T) {
	s := withSample(t, "m.safetensors")
	const block = 1000
	for round := range 4 {
		before := s.Unpacked("m.safetensors")["embed.bin"]
		daemon := s.Mount("--rw m.safetensors", "mnt")
		file, err := os.OpenFile(s.Path("mnt/embed.bin"), os.O_WRONLY, 0)
		require.NoError(t, err)
		fill, synced := bytes.Repeat([]byte{byte(round)}, block), 0
		for ; synced+block <= len(before); synced += block {
			if synced == 3*block {
				time.AfterFunc(time.Duration(round)*3*time.Millisecond, func() { _ = daemon.Kill() })
			}
			if _, err := file.Write(fill); err != nil || file.Sync() != nil {
				break
			}
		}
		file.Close()
		s.AwaitExit(daemon)
		s.Fails(1, "ztfs umount mnt", "ztfs commit")
		s.Run("ztfs commit m.safetensors --allow incomplete")

		after, untouched := s.Unpacked("m.safetensors")["embed.bin"], min(synced+block, len(before))
		require.Equal(t, string(bytes.Repeat(fill[:1], synced)), after[:synced])
		require.Equal(t, before[untouched:], after[untouched:])
	}
}

func TestKillWhilePackingLeavesWholeFiles(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	large := harness.Sample()
	large.Tensors = append(large.Tensors, modeltest.Random("large", convert.Uint8, 24<<20))
	s.WriteModel("original.safetensors", large)
	s.Run("cp original.safetensors edited.safetensors; ztfs mount --rw edited.safetensors mnt; (" + someEdits + "); ztfs umount mnt")

	for round, sign := range []string{"packing.lock", ".ztfs-*.new", ".ztfs-*.new", "plan.json*", "plan.json"} {
		s.Run("cp original.safetensors m.safetensors")
		daemon := s.Mount("--rw m.safetensors", "mnt")
		s.Run(someEdits)
		umount := s.Command("ztfs umount mnt")
		require.NoError(t, umount.Start())
		for s.Exists("m.safetensors.staging") {
			if found, _ := filepath.Glob(s.Path("m.safetensors.staging/" + sign)); len(found) > 0 {
				break
			}
		}
		time.Sleep(time.Duration(round%2) * time.Millisecond)
		s.Kill(daemon)
		_ = umount.Wait() // It fails if the kill came in time.

		s.Run("cmp m.safetensors original.safetensors || cmp m.safetensors edited.safetensors")
		s.Run("ztfs commit m.safetensors; cmp m.safetensors edited.safetensors")
		require.False(t, s.Exists("m.safetensors.staging"))
	}
}

func TestFullDiskLosesNothing(t *testing.T) {
	s := onSmallDisk(t)
	s.Mount("--rw disk/m.safetensors", "mnt")
	s.Run(someEdits + "; sync embed.bin")
	want := s.Tree("mnt")

	s.Fails(1, "cat /dev/zero >mnt/huge.bin", "No space left")
	s.Run("rm mnt/huge.bin; sync mnt")
	s.Fails(1, "cat /dev/zero >disk/filler", "No space left")
	require.Equal(t, want, s.Tree("mnt"))
	s.Fails(1, "ztfs umount mnt", "no space left", "--output")
	s.Run("umount mnt")
	s.Fails(1, "ztfs commit disk/m.safetensors", "no space left", "still staged")
	s.Run("cmp disk/m.safetensors original.safetensors; cp -a disk saved")

	s.Run("ztfs commit disk/m.safetensors --output elsewhere.safetensors; cmp disk/m.safetensors original.safetensors")
	assert.Equal(t, want, s.Unpacked("elsewhere.safetensors"))

	// Compression hides how much room is needed, so this one fills the disk part way.
	s.Run("cp -a saved/m.safetensors.staging disk/; truncate -s -100K disk/filler")
	s.Fails(1, "ztfs commit disk/m.safetensors --output disk/z.zt --compress zstd", "no space left")
	assert.Equal(t, "filler\nm.safetensors\nm.safetensors.staging\n", s.Run("ls -A disk").Stdout)
	s.Run("rm disk/filler; ztfs commit disk/m.safetensors")
	assert.Equal(t, want, s.Unpacked("disk/m.safetensors"))
}

func TestMountWhoseFolderWasRemovedLeavesTheNextWriterAlone(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--rw m.safetensors", "first")
	s.Run("printf AAAA | dd of=first/embed.bin conv=notrunc; rm -r m.safetensors.staging")
	s.Mount("--rw m.safetensors", "second")
	s.Run("printf BBBB | dd of=second/embed.bin conv=notrunc")
	s.Fails(1, "printf XX | dd of=first/embed.bin conv=notrunc", "Input/output error")
	s.Fails(1, "ztfs umount first", "moved or removed")
	s.Run("ztfs umount --discard first; ztfs umount second")
	assert.Equal(t, "BBBB", s.Unpacked("m.safetensors")["embed.bin"][:4])
}

func TestAdviceForASourceThatWasWrittenToWorks(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--rw m.safetensors", "mnt")
	s.Fails(1, "rm mnt/embed.bin; touch -d tomorrow m.safetensors; ztfs umount mnt", "plain `umount`", "--output")
	s.Run(plainUmount("mnt") + "; ztfs commit m.safetensors --output out.zt")
	assert.ElementsMatch(t, []string{"layer.weight", "layer.bias"}, tensorNames(s, "out.zt"))
}

func TestNewContainerIsResumedByItsName(t *testing.T) {
	s := withSample(t, "m.safetensors")
	daemon := s.Mount("--create new.gguf", "mnt")
	s.Run("ztfs extract m.safetensors files; cp files/embed.bin mnt/")
	s.Kill(daemon)
	s.Run(plainUmount("mnt"))
	assert.Contains(t, s.Run("ztfs status").Stdout, "new.gguf has pending changes")
	s.Fails(1, "ztfs mount --create new.gguf mnt", "left behind")
	s.Fails(1, "ztfs commit new.gguf", "embed.bin has no sidecar", "--resume")
	s.Mount("--resume new.gguf", "mnt")
	s.Run("cp files/embed.json mnt/; ztfs umount mnt")
	assert.Equal(t, s.Tree("files")["embed.bin"], s.Unpacked("new.gguf")["embed.bin"])
}
