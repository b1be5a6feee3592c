package integration

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
	"ztfs/integration/internal/remotetest"
)

const largeRemote = "$WEB/model.safetensors"

// withLargeRemote serves a model whose last tensors lie beyond what opening it fetches. They are also in "want".
func withLargeRemote(t *testing.T) (*harness.Shell, *remotetest.Server) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	s.WriteModel("repo/model.safetensors", layers(4, 1<<20))
	s.Run("ztfs extract repo want")
	// A test that waited for this would pass its deadline.
	s.Env = append(s.Env, "ZTFS_NETWORK_TIMEOUT=1h")
	return s, publish(s)
}

// stall starts a command, and returns once the server has seen a request.
func stall(s *harness.Shell, server *remotetest.Server, script string) *exec.Cmd {
	before, command := len(server.Requests()), s.Command("exec "+script)
	require.NoError(s.T, command.Start())
	s.Await("the command waits for the network", func() bool { return len(server.Requests()) > before })
	return command
}

func interrupt(s *harness.Shell, command *exec.Cmd) {
	require.NoError(s.T, command.Process.Signal(os.Interrupt))
	require.Error(s.T, command.Wait())
	require.Equal(s.T, syscall.SIGINT, command.ProcessState.Sys().(syscall.WaitStatus).Signal(), command.Args)
}

func TestCtrlCAndUnmountWorkWhileTheNetworkIsAway(t *testing.T) {
	s, server := withLargeRemote(t)
	daemon := s.Mount(largeRemote, "mnt")
	server.Fail(remotetest.Silence())
	interrupt(s, stall(s, server, "cat mnt/layer.3.bin"))
	if os.Geteuid() == 0 { // dd handles the signal, as Python does. Only root is sure to see where it waits.
		interrupt(s, stall(s, server, "dd if=mnt/layer.2.bin of=/dev/null"))
		interrupt(s, stall(s, server, "dd if=mnt/layer.1.bin of=/dev/null bs=1M iflag=direct"))
	}
	s.Run("ls -l mnt; ztfs status mnt; ztfs umount mnt")
	s.AwaitExit(daemon)
}

func TestCtrlCEndsCommandsWhileTheNetworkIsAway(t *testing.T) {
	s, server := withLargeRemote(t)
	server.Fail(remotetest.Silence())
	for _, command := range []string{"ls " + onHub, "mount " + onHub + " mnt", "mount -f " + inS3 + " mnt"} {
		interrupt(s, stall(s, server, "ztfs "+command))
	}
	assert.False(t, s.Mounted("mnt"))

	server.Fail(nil)
	s.Run("ztfs ls " + onHub)
	stalled := make(chan struct{}, 1000)
	server.Fail(remotetest.Silence().If(func(r *http.Request) bool {
		if r.Host == server.StorageHost() {
			stalled <- struct{}{}
		}
		return r.Host == server.StorageHost()
	}))
	convert := stall(s, server, "ztfs convert "+onHub+" out.gguf")
	<-stalled
	interrupt(s, convert)
	assert.Equal(t, "repo\nwant\n", s.Run("ls -A | grep -vx mnt").Stdout)
}

func TestAMountHealsWhenTheNetworkComesBack(t *testing.T) {
	s, server := withLargeRemote(t)
	s.Mount(largeRemote, "patient")
	s.Env = append(s.Env, "ZTFS_NETWORK_TIMEOUT=300ms")
	s.Mount(largeRemote, "hasty")
	server.Fail(remotetest.HangUp())
	waiting := stall(s, server, "cmp want/layer.3.bin patient/layer.3.bin")
	s.Fails(1, "cat hasty/.as/float16/layer.2.bin", "Input/output error")
	s.Fails(75, "ztfs ls "+largeRemote, "check the address and the network")
	assert.Contains(t, s.Log(), "check the address and the network")
	server.Fail(nil)
	require.NoError(t, waiting.Wait())
	s.Run("ztfs cat repo .as/float16/layer.2.bin | cmp - hasty/.as/float16/layer.2.bin")
}

func TestALostNetworkIsNotTakenForDamage(t *testing.T) {
	s, server := withLargeRemote(t)
	s.Env = append(s.Env, "ZTFS_NETWORK_TIMEOUT=300ms")
	pastTheIndex := func(r *http.Request) bool { return !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") }
	server.Fail(remotetest.HangUp().If(pastTheIndex))
	for _, command := range []string{"verify", "verify --json", "stats"} {
		result := s.Try("ztfs " + command + " " + largeRemote)
		assert.Equal(t, 75, result.Status, command)
		assert.Empty(t, result.Stdout, command)
		assert.Contains(t, result.Stderr, "check the address and the network", command)
		assert.NotContains(t, result.Stderr, "damaged", command)
	}
}

func TestARefusalInMidReadIsNeitherDamageNorPassing(t *testing.T) {
	s, server := withLargeRemote(t)
	pastTheIndex := func(r *http.Request) bool { return !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") }
	for status, cause := range map[int]string{http.StatusForbidden: "access is denied", http.StatusNotFound: "no such file"} {
		server.Fail(remotetest.Status(status).If(pastTheIndex))
		result := s.Try("ztfs verify " + largeRemote)
		assert.Equal(t, 1, result.Status)
		assert.Contains(t, result.Stderr, cause)
		assert.NotContains(t, result.Stderr, "damaged")
	}
}

func TestEditsAreKeptWhileTheNetworkIsAway(t *testing.T) {
	s, server := withLargeRemote(t)
	s.Env = append(s.Env, "ZTFS_NETWORK_TIMEOUT=1s")
	s.Mount(largeRemote+" --output out.safetensors", "mnt")
	s.Run("cp want/layer.0.bin mnt/layer.1.bin")
	server.Fail(remotetest.HangUp())
	s.Fails(75, "ztfs umount mnt", "network", "ztfs commit")
	server.Fail(nil)
	s.Run("ztfs commit out.safetensors; ztfs cat out.safetensors layer.1.bin | cmp - want/layer.0.bin")
	s.Run("ztfs cat out.safetensors layer.3.bin | cmp - want/layer.3.bin")
}

func TestAMountFailsOnceItsRemoteFileChanges(t *testing.T) {
	s, server := withLargeRemote(t)
	s.Mount(largeRemote, "mnt")
	server.Put("model.safetensors", make([]byte, len(s.Read("repo/model.safetensors"))))
	s.Fails(1, "cat mnt/layer.3.bin")
	assert.Contains(t, s.Log(), "has changed on the server")
}

func TestAFullCacheDiskStopsNoRead(t *testing.T) {
	s, _ := withLargeRemote(t)
	needRoot(t)
	s.Run("mkdir disk; mount -t tmpfs -o size=1m tmpfs disk")
	t.Cleanup(func() { assert.NoError(t, exec.Command("umount", "-l", s.Path("disk")).Run()) })
	for range 2 {
		said := s.Run("ztfs diff repo " + largeRemote + " --cache-dir disk").Stderr
		assert.Contains(t, said, "the cache's disk is full")
		assert.Contains(t, said, "--disk-cache-size")
	}
	s.Run("ztfs cache clear --cache-dir disk; head -c 900000 /dev/zero >disk/room")
}

func TestTheCacheLeavesRoomForTheOutput(t *testing.T) {
	s, _ := withLargeRemote(t)
	needRoot(t)
	s.Run("mkdir disk; mount -t tmpfs -o size=5m tmpfs disk")
	t.Cleanup(func() { assert.NoError(t, exec.Command("umount", "-l", s.Path("disk")).Run()) })
	const cached = largeRemote + " --cache-dir disk --disk-cache-size 1GiB "
	s.Run("ztfs convert " + cached + "disk/out.safetensors; rm disk/out.safetensors")
	s.Run("ztfs verify " + cached + "; ztfs convert " + cached + "disk/out.safetensors")
}

func TestProcessesShareACacheAndCrash(t *testing.T) {
	s, server := withLargeRemote(t)
	const compare = "ztfs diff repo " + largeRemote + " --disk-cache-size 3MiB"
	var commands []*exec.Cmd
	for range 8 {
		commands = append(commands, stall(s, server, compare))
		if len(commands)%2 == 0 {
			_ = commands[len(commands)-2].Process.Kill() // It may have ended by itself.
		}
	}
	for i, command := range commands {
		if err := command.Wait(); i%2 == 1 {
			require.NoError(t, err)
		}
	}
	s.Run(compare + "; ztfs diff repo " + largeRemote)
	// A power cut may lose any sector.
	s.Run("for f in $XDG_CACHE_HOME/ztfs/*/*-0; do dd if=/dev/zero of=$f bs=512 seek=5000 count=1 conv=notrunc; done")
	before := server.Sent()
	s.Run("ztfs diff repo " + largeRemote)
	assert.InDelta(t, 4096, server.Sent()-before, 1, "only the torn page is fetched again")
}
