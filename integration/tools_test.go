package integration

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each script runs on a mount and on a plain copy of its files. The two must
// agree at once, and the container must agree with them after the pack.
func TestToolsWorkAsOnPlainFiles(t *testing.T) {
	for name, script := range map[string]string{
		"cp":       "cp ../new/layer.bias.* ../new/extra.* .",
		"cp-a":     "cp -a ../new/. .",
		"rsync":    "rsync -a ../new/ .",
		"dd":       "printf abcd | dd of=embed.bin bs=1 seek=70001 conv=notrunc",
		"mv":       `mv embed.bin e2.bin; sed 's/"embed"/"e2"/' embed.json >e2.json; rm embed.json`,
		"rm":       "rm embed.bin embed.json",
		"sed":      "sed -i 's/64, 32/32, 64/' layer.weight.json; sed -i s/pt/np/ __metadata__.json",
		"vim":      "mv layer.weight.json layer.weight.json~; sed 's/64, 32/2048/' layer.weight.json~ >layer.weight.json; rm layer.weight.json~",
		"truncate": "truncate -s 100 embed.bin; truncate -s 262144 embed.bin; head -c 256 /dev/zero >>layer.bias.bin; truncate -s 256 layer.bias.bin",
		"swap":     "cp layer.bias.bin a.tmp; dd if=/dev/zero of=a.tmp bs=8 count=1 conv=notrunc; mv a.tmp layer.bias.bin",
	} {
		t.Run(name, func(t *testing.T) {
			s := withSample(t, "m.safetensors")
			if name == "rsync" {
				s.Need("rsync")
			}
			s.Write("new/layer.bias.bin", []byte("12345678"))
			s.Write("new/layer.bias.json", []byte(sidecar("layer.bias", 8)))
			s.Write("new/extra.bin", []byte("123"))
			s.Write("new/extra.json", []byte(sidecar("extra", 3)))
			s.Run("ztfs extract m.safetensors plain; cp m.safetensors original")
			s.Mount("--rw m.safetensors", "mnt")
			s.Run("(cd plain; " + script + "); cd mnt; " + script)

			want := s.Tree("plain")
			require.Equal(t, want, s.Tree("mnt"))
			s.Run("cmp m.safetensors original; ztfs umount mnt")
			require.Equal(t, want, s.Unpacked("m.safetensors"))
			assert.False(t, s.Exists("m.safetensors.staging"))
		})
	}
}

func sidecar(name string, size int) string {
	return fmt.Sprintf("{\n  \"name\": %q,\n  \"dtype\": \"uint8\",\n  \"shape\": [%d],\n  \"nbytes\": %[2]d\n}\n", name, size)
}

func TestSharedMappingWritesAfterClose(t *testing.T) {
	s := withSample(t, "m.gguf")
	want := s.Unpacked("m.gguf")
	s.Mount("--rw m.gguf", "mnt")
	file, err := os.OpenFile(s.Path("mnt/embed.bin"), os.O_RDWR, 0)
	require.NoError(t, err)
	mapping, err := syscall.Mmap(int(file.Fd()), 0, len(want["embed.bin"]), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	require.Equal(t, want["embed.bin"], string(mapping))
	require.False(t, s.Exists("m.gguf.staging"), "reading stages nothing")

	copy(mapping[100000:], "edit")
	want["embed.bin"] = string(mapping)
	require.NoError(t, syscall.Munmap(mapping))
	assert.Equal(t, want["embed.bin"], string(s.Read("mnt/.slice/:/embed.bin")))
	s.Run("ztfs umount mnt")
	assert.Equal(t, want, s.Unpacked("m.gguf"))
}

func TestOnlyStagingTakesWritesByDefault(t *testing.T) {
	s := withSample(t, "m.safetensors")
	original := s.Unpacked("m.safetensors")
	s.Mount("m.safetensors", "mnt")
	require.Equal(t, original, s.Tree("mnt"), "this also fills the kernel's cache")
	refused := []string{"true >>mnt/layer.bias.bin", "rm mnt/layer.bias.bin", "touch mnt/x", "mv mnt/embed.bin mnt/x", "touch mnt/.as/float32/x"}
	for _, script := range refused {
		assert.Contains(t, s.Try(script).Stderr, "Read-only file system", script)
	}

	edited := maps.Clone(original)
	for _, size := range []int{8, 5, 5} {
		edited["layer.bias.bin"], edited["layer.bias.json"] = rand.Text()[:size], sidecar("layer.bias", size)
		s.Write("mnt/.staging/layer.bias.bin", []byte(edited["layer.bias.bin"]))
		s.Write("mnt/.staging/layer.bias.json", []byte(edited["layer.bias.json"]))
		require.Equal(t, edited, s.Tree("mnt"))
		require.Equal(t, edited, s.Tree("mnt/.dense"))
	}
	assert.Equal(t, "layer.bias.bin\nlayer.bias.json\n", s.Run("ls mnt/.staging").Stdout)
	assert.Contains(t, s.Try(refused[0]).Stderr, "Read-only file system")
	assert.Contains(t, s.Run("ztfs status mnt").Stdout, "changed: layer.bias.bin")

	s.Run("rm mnt/.staging/*")
	require.Equal(t, original, s.Tree("mnt"))
	before := s.Run("stat -c '%i %y' m.safetensors")
	assert.Contains(t, s.Run("ztfs umount mnt").Stdout, "nothing changed")
	assert.Equal(t, before, s.Run("stat -c '%i %y' m.safetensors"))
}

func TestReadOnlyMountHasNoStaging(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--ro m.safetensors", "mnt")
	assert.False(t, s.Exists("mnt/.staging"))
	s.Fails(1, "touch mnt/x", "Read-only")
}

func TestRenameStagesNoDataAndCanBeTakenBack(t *testing.T) {
	s := withSample(t, "m.safetensors")
	original := s.Unpacked("m.safetensors")
	s.Mount("--rw m.safetensors", "mnt")
	s.Run("mv mnt/embed.bin mnt/a%2Fb.bin; rm mnt/.staging/a%2Fb.bin")
	require.Equal(t, original, s.Tree("mnt"))

	s.Run("mv mnt/embed.bin mnt/a%2Fb.bin; rm mnt/layer.bias.bin")
	assert.Empty(t, s.Tree("m.safetensors.staging/data"))
	assert.Contains(t, s.Run("ztfs umount mnt").Stdout, "1 added, 0 replaced, 2 removed, 2 in all")
	assert.Equal(t, []string{"a/b", "layer.weight"}, tensorNames(s, "m.safetensors"))
	assert.Equal(t, original["embed.bin"], s.Unpacked("m.safetensors")["a%2Fb.bin"])
}

func TestViewCanBeCopiedOverItsOwnSource(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run("ztfs extract --dtype float64 m.safetensors want")
	s.Mount("--rw m.safetensors", "mnt")
	s.Run("cp -r mnt/.as/float64/. mnt/; ztfs umount mnt")
	assert.Equal(t, s.Tree("want"), s.Unpacked("m.safetensors"))
}

func TestConvertByCopyingBetweenMounts(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("m.safetensors", "from")
	s.Mount("--create out.zt --compress zstd", "to")
	s.Run("cp -r from/.as/float16/. to/")
	assert.False(t, s.Exists("out.zt"))
	assert.Contains(t, s.Run("ztfs umount to").Stdout, "3 added")
	assert.Equal(t, s.Tree("from/.as/float16"), s.Unpacked("out.zt"))
	s.Fails(1, "ztfs mount --create out.zt to", "exists", "--force")
}
