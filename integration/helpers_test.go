package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUmountHelperWaitsAndReports(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run(`ln -s "$(command -v ztfs)" umount.fuse.ztfs`)
	s.Mount("--rw m.safetensors", "mnt")
	assert.Contains(t, s.Run("rm mnt/embed.bin; ./umount.fuse.ztfs mnt -n -t fuse.ztfs; test ! -e m.safetensors.staging").Stdout, "removed: embed")

	s.Mount("--rw m.safetensors", "mnt")
	s.Fails(1, "exec 7<mnt/layer.bias.bin; ./umount.fuse.ztfs mnt", "busy")
	s.Fails(1, "echo x >mnt/orphan.bin; ./umount.fuse.ztfs mnt", "orphan.bin has no sidecar", "still staged")
	assert.False(t, s.Mounted("mnt"), "like any umount, it unmounts whatever is staged")

	s.Kill(s.Mount("--resume m.safetensors", "mnt"))
	assert.Contains(t, s.Run("./umount.fuse.ztfs mnt").Stderr, "left behind")
	assert.False(t, s.Mounted("mnt"))
}

func TestUmountHelperLeavesALazyUnmountToUmount(t *testing.T) {
	s := withSample(t, "m.safetensors")
	needRoot(t)
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Run(`ln -s "$(command -v ztfs)" umount.fuse.ztfs; exec 7<>mnt/embed.bin; ./umount.fuse.ztfs mnt -l; printf late >&7`)
	s.AwaitExit(daemon)
	assert.Equal(t, "late", s.Unpacked("m.safetensors")["embed.bin"][:4])
}

func TestMountHelperTakesTheOptionsOfAnFstabLine(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run(`ln -s "$(command -v ztfs)" mount.ztfs
		./mount.ztfs m.safetensors mnt -o defaults,noatime,nosuid,nodev,noexec,sync,user,_netdev,comment=x,X-mount.mkdir,edit,in_place`)
	s.Daemon("mnt")
	assert.Regexp(t, `\bsync\b.*\bnoexec\b`, s.Run(`grep " $PWD/mnt " /proc/mounts`).Stdout)
	s.Fails(2, "./mount.ztfs m.safetensors mnt -o remount,ro", "cannot be remounted")
	s.Fails(1, "rm mnt/embed.bin; ztfs umount mnt", "cannot be patched in place")
	s.Run("ztfs umount --discard mnt; ./mount.ztfs m.safetensors mnt -s -o ro,unheard_of")
	s.Daemon("mnt")
	s.Fails(1, "touch mnt/new", "Read-only")
}

func TestStatusOfAllMountsIsBriefAndSaysWhatThePackWouldDo(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--rw m.safetensors", "mnt")
	s.Run("mkdir mnt/__files__; echo x >mnt/__files__/notes")
	assert.Regexp(t, "the pack would warn: .*m.safetensors.files/", s.Run("ztfs status mnt").Stdout)

	const files = 200
	s.Run(fmt.Sprintf("for i in $(seq %d); do echo >mnt/orphan$i.bin; done", files))
	full := s.Run("ztfs status mnt").Stdout
	assert.Equal(t, files, strings.Count(full, "changed: orphan"))
	assert.Contains(t, full, "the pack would fail")

	// Other tests' mounts are listed too.
	_, own, found := strings.Cut(s.Run("ztfs status").Stdout, s.Path("m.safetensors")+" on ")
	require.True(t, found)
	own, _, _ = strings.Cut(own, "\n/")
	assert.Contains(t, own, "196 more")
	assert.Less(t, strings.Count(own, "\n"), 20, own)
}
