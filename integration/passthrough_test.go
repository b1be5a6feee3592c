package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const exported = "mnt/.export/model.safetensors"

// kernelHasPassthrough looks for the function that registers a backing file, which came with Linux 6.9.
var kernelHasPassthrough = sync.OnceValue(func() bool {
	symbols, _ := os.ReadFile("/proc/kallsyms")
	return bytes.Contains(symbols, []byte(" fuse_backing_open"))
})

// withPassthrough returns a shell with the sample in the folder m, as model.safetensors beside vocab.txt.
func withPassthrough(t *testing.T) *harness.Shell {
	needProc(t)
	needRoot(t)
	if !kernelHasPassthrough() {
		harness.Unavailable(t, "this kernel has no FUSE passthrough")
	}
	s := withSample(t, "m/model.safetensors")
	s.Write("m/vocab.txt", []byte(strings.Repeat("word\n", 40_000)))
	s.Run("touch -d yesterday m/*")
	return s
}

// bypasses reads a file for the first time, and reports whether its bytes went round the daemon.
func bypasses(s *harness.Shell, daemon *os.Process, name string, want []byte) bool {
	s.T.Helper()
	written := func() (count int) {
		_, err := fmt.Sscanf(string(s.Read(fmt.Sprintf("/proc/%d/io", daemon.Pid))), "rchar: %d\nwchar: %d", new(int), &count)
		require.NoError(s.T, err)
		return count
	}
	before := written()
	require.True(s.T, string(want) == string(s.Read(name)), "%s reads wrongly", name)
	mapped, err := readMapped(s.Path(name))
	require.NoError(s.T, err)
	require.True(s.T, string(want) == string(mapped), "%s maps wrongly", name)
	return written()-before < len(want)/2
}

func openFile(s *harness.Shell, name string) *os.File {
	s.T.Helper()
	file, err := os.Open(s.Path(name))
	require.NoError(s.T, err)
	s.T.Cleanup(func() { file.Close() })
	return file
}

func TestWholeFilesBypassTheDaemon(t *testing.T) {
	s := withPassthrough(t)
	s.Run("ztfs convert m/model.safetensors m.gguf")
	// Another writer's spelling, with the data unaligned.
	s.Write("spaced.safetensors", []byte(sized(`{"w": {"dtype": "U8", "shape": [99999], "data_offsets": [0, 99999]} }`)+strings.Repeat("w", 99999)))
	s.Run("ztfs cat m .npy/layer.weight.npy > w.npy")
	for _, c := range [][3]string{
		{"m", ".export/model.safetensors", "m/model.safetensors"},
		{"m --ro", ".only/*/.export/model.safetensors", "m/model.safetensors"},
		{"m --rw --preload", ".export/vocab.txt", "m/vocab.txt"},
		{"m", "__files__/vocab.txt", "m/vocab.txt"},
		{"m.gguf", ".export/model.gguf", "m.gguf"},
		{"spaced.safetensors", ".export/model.safetensors", "spaced.safetensors"},
		{"w.npy", ".npy/w.npy", "w.npy"},
	} {
		for flag, want := range map[string]bool{"": true, "--no-passthrough": false} {
			assert.Equal(t, want, bypasses(s, s.Mount(c[0]+" "+flag, "mnt"), "mnt/"+c[1], s.Read(c[2])), "%s %s", c, flag)
			s.Run("ztfs umount mnt")
		}
	}
}

func TestEditsNeverReachASourceThatIsPassedThrough(t *testing.T) {
	s := withPassthrough(t)
	before := s.Tree("m")
	s.Mount("m --rw", "mnt")
	old, vocabulary := openFile(s, exported), openFile(s, "mnt/__files__/vocab.txt")
	require.NoError(t, withMapping(old, 4096, unix.PROT_READ, func(mapping []byte) error {
		assert.ErrorIs(t, unix.Mprotect(mapping, unix.PROT_READ|unix.PROT_WRITE), syscall.EACCES)
		return nil
	}))
	s.Fails(1, "cp m/vocab.txt "+exported, "Read-only")
	s.Run("printf edit | tee mnt/__files__/vocab.txt | dd of=mnt/layer.bias.bin conv=notrunc")

	assert.Contains(t, string(s.Read(exported)), "edit")
	for file, want := range map[*os.File]string{old: before["model.safetensors"], vocabulary: "edit"} {
		got, err := io.ReadAll(file)
		require.NoError(t, errors.Join(err, file.Close()))
		assert.True(t, want == string(got), file.Name())
	}
	s.Run("ztfs umount --discard mnt")
	assert.Equal(t, before, s.Tree("m"))
}

func TestPassthroughChecksTheSourceAtEveryOpen(t *testing.T) {
	for name, source := range map[string]string{exported: "m/model.safetensors", "mnt/__files__/vocab.txt": "m/vocab.txt"} {
		for _, flag := range []string{"", " --no-passthrough"} {
			t.Run(source+flag, func(t *testing.T) {
				s := withPassthrough(t)
				s.Mount("m"+flag, "mnt")
				file, got := openFile(s, name), make([]byte, 4)
				s.Run("printf edit | dd of=" + source + " bs=1 seek=150000 conv=notrunc")
				if _, err := file.ReadAt(got, 150_000); flag == "" {
					assert.NoError(t, err)
					assert.Equal(t, "edit", string(got))
				} else {
					assert.ErrorIs(t, err, syscall.EIO)
				}
				s.Fails(1, "cat "+name, "Input/output error")
				require.NoError(t, file.Close())
				s.Fails(1, "cat "+name, "Input/output error")
				assert.Contains(t, s.Log(), "changed by another program")
			})
		}
	}
}

func TestReplacedSourceIsPassedThroughAsItWas(t *testing.T) {
	s := withPassthrough(t)
	want, daemon := s.Read("m/model.safetensors"), s.Mount("m/model.safetensors", "mnt")
	s.Run("mv m/vocab.txt m/model.safetensors")
	assert.True(t, bypasses(s, daemon, exported, want))
}

func TestSourceIsLockedWhileItIsOpenOrMapped(t *testing.T) {
	s := withPassthrough(t)
	daemon, source := s.Mount("m", "mnt"), openFile(s, "m/model.safetensors")
	lock := func() bool { return unix.Flock(int(source.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }
	file := openFile(s, exported)
	assert.False(t, lock())
	require.NoError(t, withMapping(file, 4096, unix.PROT_READ, func([]byte) error {
		require.NoError(t, file.Close())
		s.Run("cat " + exported + " > /dev/null; sleep 0.1")
		assert.False(t, lock())
		return nil
	}))
	s.Await("the mount unlocks its source", lock)
	assert.False(t, bypasses(s, daemon, exported, s.Read("m/model.safetensors")), "a file that is being patched")
}

func TestReadersComeAndGoWhileAFileIsPassedThrough(t *testing.T) {
	s := withPassthrough(t)
	s.Mount("m --preload", "mnt")
	var readers sync.WaitGroup
	for i := range 8 {
		name := []string{exported, "mnt/embed.bin"}[i%2]
		want := s.Read(name)
		readers.Go(func() {
			for range 50 {
				got, err := readMapped(s.Path(name))
				assert.NoError(t, err)
				assert.True(t, string(want) == string(got), name)
			}
		})
	}
	readers.Wait()
}

func TestPreloadServesWhatFitsFromMemory(t *testing.T) {
	s := withPassthrough(t)
	s.WriteModel("big.safetensors", &model.Container{Tensors: []*model.Tensor{
		modeltest.Random("a", convert.BFloat16, 1283, 1025), modeltest.Random("b", convert.BFloat16, 512, 256),
	}})
	s.Run("ztfs convert big.safetensors big.zt --compress zstd")
	want := s.Unpacked("big.safetensors")
	a, b := []byte(want["a.bin"]), []byte(want["b.bin"])
	daemon := s.Mount("big.zt --preload-size 6MiB", "mnt")
	assert.True(t, bypasses(s, daemon, "mnt/.as/float32/a.bin", widen(a)))
	assert.False(t, bypasses(s, daemon, "mnt/a.bin", a))
	assert.Regexp(t, `"a.bin" .* does not fit .* --preload-size`, s.Log())
	assert.True(t, bypasses(s, daemon, "mnt/b.bin", b))

	// An edit outdates the copy, whose memory then serves the next.
	s.Run("head -c 262144 /dev/zero > mnt/.staging/b.bin; ls -l mnt/.as/float32/")
	assert.Equal(t, make([]byte, len(b)), s.Read("mnt/b.bin"))
	assert.True(t, bypasses(s, daemon, "mnt/.as/float32/b.bin", make([]byte, 2*len(b))))
	assert.True(t, bypasses(s, daemon, "mnt/.slice/:/a.bin", a))

	s.Run("touch big.zt")
	s.Fails(1, "cat mnt/.slice/:/a.bin", "Input/output error")
}

func TestDamagedFileIsNotPreloaded(t *testing.T) {
	s := withPassthrough(t)
	c := harness.Sample()
	c.Tensors[0] = model.NewTensor("embed", convert.Uint8, []int64{1 << 20}, mmapio.Zeros(1<<20))
	s.WriteModel("zeros.safetensors", c)
	s.Run("ztfs convert zeros.safetensors m.zt --compress zstd")
	const frameMagic = "\x28\xb5\x2f\xfd"
	s.Write("m.zt", []byte(strings.Replace(string(s.Read("m.zt")), frameMagic, "oops", 1)))
	s.Mount("m.zt --preload", "mnt")
	s.Fails(1, "cat mnt/embed.bin", "Input/output error")
	assert.Contains(t, s.Log(), `"embed.bin" cannot be preloaded`)
	assert.Len(t, s.Read("mnt/layer.weight.bin"), 8192)
}

func TestSourcesOnStackedFilesystems(t *testing.T) {
	s := withPassthrough(t)
	want := s.Read("m/model.safetensors")
	s.Mount("m", "inner")
	assert.False(t, bypasses(s, s.Mount("inner/.export", "mnt"), exported, want))
	s.Run("ztfs umount mnt; mkdir empty layers")

	if said := s.Try("mount -t overlay none layers -o lowerdir=m:empty").Stderr; said != "" {
		t.Skip(said)
	}
	defer s.Run("umount -l layers")
	assert.True(t, bypasses(s, s.Mount("layers --ro", "mnt"), exported, want))
}

func TestWithoutPassthroughPreloadSaysSoAndServesAsUsual(t *testing.T) {
	s := inSharedFolder(t)
	s.Need("unshare")
	const session = "ztfs mount -q --preload %s m.safetensors mnt; cmp m.safetensors " + exported +
		"; ztfs cat m.safetensors embed.bin | cmp - mnt/embed.bin; ztfs umount mnt"
	assert.Contains(t, s.Run(fmt.Sprintf(session, "--no-passthrough")).Stderr, "--preload does nothing")
	// The root of a user namespace may mount, but lacks the privilege.
	if said := s.Try("unshare -Urm true").Stderr; said != "" {
		t.Skip(said)
	}
	assert.Contains(t, s.Run("unshare -Urm sh -ec '"+fmt.Sprintf(session, "")+"'").Stderr, "--preload does nothing")
}
