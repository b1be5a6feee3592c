package integration

import (
	"bytes"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"ztfs/integration/internal/harness"
)

// onSmallDisk returns a shell with the sample as original.safetensors, and as disk/m.safetensors on a disk of 1 MiB.
func onSmallDisk(t *testing.T) *harness.Shell {
	s := withSample(t, "original.safetensors")
	needRoot(t)
	s.Run("mkdir disk; mount -t tmpfs -o size=1m tmpfs disk; cp original.safetensors disk/m.safetensors")
	t.Cleanup(func() { assert.NoError(t, exec.Command("umount", "-l", s.Path("disk")).Run()) })
	return s
}

// fillThroughMapping is told of no error, whatever becomes of its bytes.
func fillThroughMapping(s *harness.Shell, name string, value byte) {
	file, err := os.OpenFile(s.Path(name), os.O_RDWR, 0)
	require.NoError(s.T, err)
	defer file.Close()
	info, err := file.Stat()
	require.NoError(s.T, err)
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(s.T, err)
	copy(mapping, bytes.Repeat([]byte{value}, len(mapping)))
	_ = unix.Msync(mapping, unix.MS_SYNC)
	require.NoError(s.T, unix.Munmap(mapping))
}

func TestRefusedWriteThroughAMappingStopsEveryPack(t *testing.T) {
	for name, room := range map[string]string{"some room": "100K", "no room for a staging folder": "0"} {
		t.Run(name, func(t *testing.T) {
			s := onSmallDisk(t)
			daemon := s.Mount("--rw disk/m.safetensors", "mnt")
			s.Run("cat /dev/zero >disk/filler || truncate -s -" + room + " disk/filler")
			fillThroughMapping(s, "mnt/embed.bin", 7)
			s.Fails(1, "rm disk/filler; ztfs umount mnt", "embed.bin", "incomplete")
			s.Fails(1, "ztfs umount mnt --output out.zt", "incomplete")
			s.Run(plainUmount("mnt"))
			s.AwaitExit(daemon)
			assert.Regexp(t, "the last pack failed.*\n.*incomplete", s.Run("ztfs status disk/m.safetensors").Stdout)
			if room != "0" {
				s.Fails(1, "ztfs commit disk/m.safetensors", "--allow incomplete")
			}
			s.Run("cmp disk/m.safetensors original.safetensors")

			s.Mount("--rw --resume disk/m.safetensors", "mnt")
			fillThroughMapping(s, "mnt/embed.bin", 7)
			s.Run("ztfs umount mnt")
			assert.Empty(t, bytes.Trim([]byte(s.Unpacked("disk/m.safetensors")["embed.bin"]), "\x07"))
		})
	}
}

func TestWriterCutOffByALazyForcedUnmountPacksNothing(t *testing.T) {
	s := withSample(t, "m.safetensors")
	needRoot(t)
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Try("cp m.safetensors original; exec 7<>mnt/embed.bin; printf half >&7; umount -f -l mnt; ztfs status m.safetensors")
	s.AwaitExit(daemon)
	s.Run("cmp m.safetensors original")
	assert.Contains(t, s.Run("ztfs status m.safetensors").Stdout, "may be half written")
}

func TestUnsyncedWritesThatVanishedAreNotPacked(t *testing.T) {
	s := withSample(t, "m.safetensors")
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Run("printf kept | dd of=mnt/layer.bias.bin conv=notrunc,fsync; ls m.safetensors.staging/data >synced")
	want := s.Tree("mnt")
	s.Run("printf lost | dd of=mnt/embed.bin conv=notrunc")
	s.Kill(daemon)
	if bytes.Count(s.Read("m.safetensors.staging/journal"), []byte(`"op":"synced"`)) > 3 {
		t.Skip("the machine stalled until ztfs had synced by itself")
	}
	// The disk dropped out, and came back with the journal but without the data.
	s.Run(plainUmount("mnt") + "; cd m.safetensors.staging/data; head -c 4 /dev/zero >$(ls | grep -vFf ../../synced)")
	assert.Contains(t, s.Run("ztfs commit m.safetensors").Stderr, "left out")
	assert.Equal(t, want, s.Unpacked("m.safetensors"))
}

func TestChangesAreRescuedFromAReadOnlyDisk(t *testing.T) {
	s := onSmallDisk(t)
	daemon := s.Mount("--rw disk/m.safetensors", "mnt")
	s.Run(someEdits)
	want := s.Tree("mnt")
	require.NoError(t, daemon.Signal(syscall.SIGTERM))
	s.AwaitExit(daemon)
	s.Run("mount -o remount,ro disk; ztfs ls disk/m.safetensors")

	assert.Contains(t, s.Run("ztfs status disk/m.safetensors").Stdout, "changed: embed.bin")
	s.Fails(1, "ztfs commit disk/m.safetensors", "--output")
	s.Fails(1, "ztfs discard disk/m.safetensors", "read-only")
	s.Run("ztfs commit disk/m.safetensors --output out.safetensors")
	assert.Equal(t, want, s.Unpacked("out.safetensors"))
	s.Mount("--resume disk/m.safetensors", "mnt")
	require.Equal(t, want, s.Tree("mnt"))
	s.Run("ztfs umount mnt --output folder/")
	assert.Equal(t, want, s.Unpacked("folder"))
}

func TestUmountReachesTheDaemonOfThePresentMount(t *testing.T) {
	s := withSample(t, "older.safetensors")
	needRoot(t)
	s.Run("cp older.safetensors newer.safetensors; cp older.safetensors original")
	older := s.Mount("--rw older.safetensors", "parent/mnt")
	held, err := os.OpenFile(s.Path("parent/mnt/embed.bin"), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer held.Close()
	_, err = held.WriteString("keep")
	require.NoError(t, err)
	s.Run("umount -l parent/mnt")

	require.NotEqual(t, older.Pid, s.Mount("--rw newer.safetensors", "parent/mnt").Pid)
	s.Run("rm parent/mnt/embed.bin; mv parent renamed; ztfs umount --discard renamed/mnt; cmp newer.safetensors original")
	require.NoError(t, held.Close())
	s.AwaitExit(older)
	assert.Equal(t, "keep", s.Unpacked("older.safetensors")["embed.bin"][:4])
}

func TestMovingAndCopyingBetweenTheRootAndStagingLosesNothing(t *testing.T) {
	s := withSample(t, "m.tsar")
	s.Mount("--rw m.tsar", "mnt")
	s.Run("cd mnt; printf abcd | dd of=embed.bin conv=notrunc; mkdir -p __files__/sub; echo notes >__files__/sub/notes")
	want := s.Tree("mnt")
	for _, script := range []string{
		"mv layer.bias.bin .staging/", "mv embed.bin .staging/", "mv .staging/embed.bin .", "mv *.json .staging/",
		"cp embed.bin .staging/", "cp .staging/embed.bin .", "cp layer.weight.bin .staging/", "cp -r .staging/. .",
		"mv __files__/sub/notes .staging/__files__/sub/", "mv __files__ .staging/", "mv .staging/__files__ .",
	} {
		s.Try("cd mnt; " + script) // It may refuse.
		require.Equal(t, want, s.Tree("mnt"), script)
	}
}

func TestViewsAreCopiedAgainByRsyncAfterEachEdit(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Need("rsync")
	s.Mount("--rw m.safetensors", "mnt")
	for _, edit := range []string{"printf abcd", "printf efgh", "rm mnt/.staging/layer.bias.bin"} {
		s.Run(edit + " | dd of=mnt/layer.bias.bin conv=notrunc")
		for _, view := range []string{".export", ".npy", ".as/float16"} {
			s.Run("mkdir -p copy/.as; rsync -a mnt/" + view + "/ copy/" + view)
			require.Equal(t, s.Tree("mnt/"+view), s.Tree("copy/"+view), "%s after %s", view, edit)
		}
	}
}
