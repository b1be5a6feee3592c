package integration

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
)

// writeHoles makes a safetensors file of bfloat16 matrices that take no room on disk.
func writeHoles(s *harness.Shell, name string, shapes map[string][2]int64) {
	var entries []string
	var end int64
	for tensor, shape := range shapes {
		start := end
		end += 2 * shape[0] * shape[1]
		entries = append(entries, fmt.Sprintf(`%q: {"dtype": "BF16", "shape": [%d, %d], "data_offsets": [%d, %d]}`,
			tensor, shape[0], shape[1], start, end))
	}
	header := "{" + strings.Join(entries, ",") + "}"
	s.Write(name, append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	require.NoError(s.T, os.Truncate(s.Path(name), int64(8+len(header))+end))
}

// withSlowMerge returns a shell in which merging lora.safetensors into m.safetensors would take many minutes.
func withSlowMerge(t *testing.T) *harness.Shell {
	const side, rank = 20_000, 10_000
	s := harness.NewWithFUSE(t)
	writeHoles(s, "m.safetensors", map[string][2]int64{"big.weight": {side, side}, "small": {1, 2}})
	writeHoles(s, "lora.safetensors", map[string][2]int64{"big.lora_A.weight": {rank, side}, "big.lora_B.weight": {side, rank}})
	return s
}

func TestKilledReaderHoldsUpNeitherItselfNorThePack(t *testing.T) {
	s := harness.NewWithFUSE(t)
	s.Write("m.mtx", []byte("%%MatrixMarket matrix coordinate real general\n2000000 2000000 1\n2 2 5\n"))
	s.Mount("--rw m.mtx", "mnt")
	s.Write("mnt/matrix@values.bin", []byte("\x00\x00\x00\x00\x00\x00\x1c\x40"))
	s.Fails(137, "timeout -s KILL 0.3 cat mnt/.dense/.slice/1:/.png/matrix.png")
	s.Run("ztfs umount mnt")
	assert.Contains(t, string(s.Read("m.mtx")), "2 2 7")
}

func TestReaderThatWaitsForAPreloadCanBeKilled(t *testing.T) {
	s := withSlowMerge(t)
	s.Mount("--preload-size 1GiB --lora lora.safetensors m.safetensors", "mnt")
	s.Fails(137, "cat mnt/big.weight.bin >/dev/null & sleep 0.3; kill -9 $!; wait $!")
}

func TestShutdownStopsAPackAndKeepsTheChanges(t *testing.T) {
	s := withSlowMerge(t)
	daemon := s.Mount("--lora lora.safetensors --output new.safetensors m.safetensors", "mnt")
	s.Write("mnt/small.bin", []byte("edit"))
	s.Run(plainUmount("mnt"))
	s.Await("the pack has begun", func() bool { return s.Try("ls new.safetensors.staging/.ztfs-*").Status == 0 })
	require.NoError(t, daemon.Signal(syscall.SIGTERM))
	s.AwaitExit(daemon)
	assert.Regexp(t, `(?s)changed: small.bin.*stopped by a signal`, s.Run("ztfs status new.safetensors").Stdout)
	assert.False(t, s.Exists("new.safetensors"))
}

func TestMountAndItsBindMountAreUnmountedInTurn(t *testing.T) {
	s := withSample(t, "m.safetensors")
	needRoot(t)
	s.Mount("--rw m.safetensors", "mnt")
	t.Cleanup(func() { _ = syscall.Unmount(s.Path("b"), 0) })
	result := s.Run("mkdir b; mount --bind mnt b; rm mnt/embed.*; ztfs umount mnt && rm b/layer.bias.* && ztfs umount b")
	assert.Contains(t, result.Stderr, "ztfs umount "+s.Path("b"))
	assert.Regexp(t, "removed: embed, layer.bias", result.Stdout)
}

func TestRunSaysWhyAnUneditedModelWasNotWritten(t *testing.T) {
	s := harness.NewWithFUSE(t)
	s.Write("m.mtx", []byte("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n"))
	s.Fails(1, "ztfs run m.mtx mnt --output new.gguf -- true", "matrix")
}
